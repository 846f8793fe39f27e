#include "client/convert.h"

#include <glib.h>
#include <stdarg.h>

#include "common/limits.h"
#include "common/pack.h"
#include "common/record.h"
#include "common/status.h"

/* The public enumerations repeat ours, so that kernq.h stands alone. */
G_STATIC_ASSERT((int)KERNQ_IO == (int)KQ_ERR_IO);
G_STATIC_ASSERT((int)KERNQ_FLOAT64 + 1 == (int)KQ_DTYPE_COUNT);
G_STATIC_ASSERT((int)KERNQ_ERASED == (int)KQ_ERASED);
G_STATIC_ASSERT(KERNQ_MAX_RANK == KQ_MAX_RANK);

const char *kernq_version(void)
{
    return KERNQ_VERSION;
}

const char *kernq_code_name(kernq_code code)
{
    switch (code) {
    case KERNQ_NO_BROKER:
        return "no_broker";
    case KERNQ_TIMEOUT:
        return "timeout";
    case KERNQ_CLOSED:
        return "closed";
    default:
        return kq_code_name((kq_code)code);
    }
}

const char *kernq_status_name(kernq_status status)
{
    return kq_status_name(status <= KERNQ_ERASED ? (kq_status)status : KQ_UNKNOWN);
}

const kernq_tensor *kernq_result_output(const kernq_result *result, const char *name)
{
    for (size_t i = 0; i < result->output_count; i++)
        if (g_str_equal(result->outputs[i].name, name))
            return &result->outputs[i].tensor;
    return NULL;
}

bool kq_client_fail(kernq_error *out, kernq_code code, const char *format, ...)
{
    if (!out)
        return false;
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);

    kq_error valid;
    kq_error_set(&valid, KQ_OK, "%s", message);
    *out = (kernq_error){.code = code, .job = -1};
    g_strlcpy(out->message, valid.message, sizeof out->message);
    return false;
}

static kernq_code export_code(kq_code code)
{
    return code == KQ_OK || code > KQ_ERR_IO ? KERNQ_IO : (kernq_code)code;
}

bool kq_client_export_error(kernq_error *out, const kq_error *err)
{
    return kq_client_fail(out, export_code(err->code), "%s", err->message);
}

kq_code kq_client_import_code(kernq_code code)
{
    return code > KERNQ_IO ? KQ_ERR_UNAVAILABLE : (kq_code)code;
}

typedef struct {
    kq_bytes code;
    kq_bytes message;
    bool retryable;
    kq_optional job;
} wire_refusal;

static const kq_field refusal_fields[] = {
    KQ_FIELD(wire_refusal, code, KQ_STRING, .required = true),
    KQ_FIELD(wire_refusal, message, KQ_STRING, .required = true),
    KQ_FIELD(wire_refusal, retryable, KQ_FLAG),
    KQ_FIELD(wire_refusal, job, KQ_OPTIONAL, .max = PTRDIFF_MAX),
};

bool kq_client_read_refusal(const kq_value *refusal, kernq_error *out)
{
    kq_error err;
    wire_refusal wire = {0};
    if (!kq_record_pick_map(KQ_SCHEMA(refusal_fields), refusal, &wire, &err))
        return kq_client_fail(out, KERNQ_IO, "the broker's refusal: %s", err.message);
    g_autofree char *code = kq_bytes_to_string(wire.code);
    kq_client_fail(out, export_code(kq_code_from_name(code)), "%.*s", KQ_TEXT(wire.message));
    if (wire.job.given)
        out->job = (ptrdiff_t)wire.job.value;
    return wire.retryable;
}

kernq_tensor kq_client_export_tensor(const kq_tensor *tensor)
{
    kernq_tensor out = {.dtype = (kernq_dtype)tensor->dtype,
                        .rank = tensor->shape.rank,
                        .data = tensor->data.data,
                        .size_bytes = tensor->data.size};
    memcpy(out.shape, tensor->shape.dims, out.rank * sizeof out.shape[0]);
    return out;
}

kq_tensor kq_client_import_tensor(const kernq_tensor *tensor)
{
    kq_tensor out = {.dtype = (kq_dtype)tensor->dtype,
                     .shape.rank = tensor->rank,
                     .data = {tensor->data, tensor->size_bytes}};
    memcpy(out.shape.dims, tensor->shape, tensor->rank * sizeof tensor->shape[0]);
    return out;
}

static bool check_tensor(const kernq_tensor *tensor, kq_error *err)
{
    if (tensor->dtype > KERNQ_FLOAT64)
        return kq_fail(err, KQ_ERR_INVALID, "expected a kernq_dtype, got %u", tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > KERNQ_MAX_RANK)
        return kq_fail(err, KQ_ERR_INVALID, "expected a rank from 0 to %d, got %d", KERNQ_MAX_RANK,
                       tensor->rank);
    if (tensor->size_bytes > KQ_MAX_JOB_BYTES)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "expected at most %zu bytes, got %zu",
                       KQ_MAX_JOB_BYTES, tensor->size_bytes);
    if (tensor->size_bytes && !tensor->data)
        return kq_fail(err, KQ_ERR_INVALID, "expected %zu bytes, got NULL", tensor->size_bytes);
    return true;
}

static bool check_job(const kernq_job *job, kq_error *err)
{
    if ((job->input_count && !job->inputs) || (job->after_count && !job->after))
        return kq_fail(err, KQ_ERR_INVALID, "`inputs` or `after` is NULL, but its count is not 0");
    for (size_t i = 0; i < job->input_count; i++) {
        const kernq_input *input = &job->inputs[i];
        if (!input->name || input->kind > KERNQ_OUTPUT)
            return kq_fail(err, KQ_ERR_INVALID, "input %zu needs a name and a kernq_input_kind", i);
        if (input->kind == KERNQ_TENSOR && !check_tensor(&input->tensor, err))
            return kq_fail_in(err, "input %s", input->name);
    }
    return true;
}

bool kq_client_check_batch(const kernq_batch *batch, kernq_error *err)
{
    if (!batch->pipeline || !batch->jobs || batch->count == 0)
        return kq_client_fail(err, KERNQ_INVALID, "a batch needs a pipeline and at least one job");
    if (batch->count > KQ_MAX_REQUEST_JOBS)
        return kq_client_fail(err, KERNQ_TOO_LARGE, "a batch may have %d jobs, and this has %zu",
                              KQ_MAX_REQUEST_JOBS, batch->count);
    for (size_t i = 0; i < batch->count; i++) {
        kq_error cause;
        if (check_job(&batch->jobs[i], &cause))
            continue;
        kq_client_export_error(err, &cause);
        if (err)
            err->job = (ptrdiff_t)i;
        return false;
    }
    return true;
}

static void pack_input(kq_buffer *out, const kernq_input *input)
{
    kq_pack_string(out, input->name);
    if (input->kind == KERNQ_TENSOR) {
        kq_tensor tensor = kq_client_import_tensor(&input->tensor);
        kq_pack_tensor(out, &tensor);
    } else if (input->kind == KERNQ_REAL) {
        msgpack_pack_double(KQ_PACKER(out), input->real);
    } else if (input->kind == KERNQ_INTEGER) {
        kq_pack_int(out, input->integer);
    } else {
        kq_collection source = kq_begin_map(out);
        kq_pack_uint(kq_key(&source, "job"), input->job);
        kq_pack_string(kq_key(&source, "output"), input->output);
    }
}

void kq_client_pack_inputs(kq_buffer *out, const kernq_input *inputs, size_t count)
{
    kq_pack_map(out, count);
    for (size_t i = 0; i < count; i++)
        pack_input(out, &inputs[i]);
}

static void pack_label(kq_collection *map, const char *key, const char *label)
{
    if (label)
        kq_pack_string(kq_key(map, key), label);
}

static void pack_setting(kq_collection *map, const char *key, uint64_t setting)
{
    if (setting)
        kq_pack_uint(kq_key(map, key), setting);
}

void kq_client_pack_settings(kq_collection *map, const kernq_job *job)
{
    pack_label(map, "key", job->key);
    pack_label(map, "stream", job->stream);
    pack_label(map, "group", job->group);
    pack_setting(map, "delay_ms", job->delay_ms);
    pack_setting(map, "deadline_ms", job->deadline_ms);
    pack_setting(map, "timeout_ms", job->timeout_ms);
    pack_setting(map, "max_attempts", job->max_attempts);
    if (job->has_seed)
        kq_pack_uint(kq_key(map, "seed"), job->seed);
    if (job->priority)
        kq_pack_int(kq_key(map, "priority"), job->priority);
    if (job->after_count)
        kq_pack_array(kq_key(map, "after"), job->after_count);
    for (size_t i = 0; i < job->after_count; i++)
        kq_pack_uint(map->out, job->after[i]);
}

static void *allocate(msgpack_zone *zone, size_t size)
{
    void *memory = msgpack_zone_malloc(zone, size);
    if (!memory)
        g_error("out of memory");
    return memory;
}

/* The copy is aligned and terminated. */
static void *copy_bytes(msgpack_zone *zone, kq_bytes bytes)
{
    if (!bytes.data)
        return NULL;
    char *copy = allocate(zone, bytes.size + 1);
    copy[bytes.size] = '\0';
    return memcpy(copy, bytes.data, bytes.size);
}

bool kq_client_read_outputs(const kq_value *map, msgpack_zone *zone, kernq_result *result,
                            kq_error *err)
{
    if (map->type != MSGPACK_OBJECT_MAP)
        return kq_value_refuse(map, "a map of outputs", err);
    kernq_output *outputs = allocate(zone, map->via.map.size * sizeof *outputs);
    for (size_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        kq_tensor tensor;
        if (pair->key.type != MSGPACK_OBJECT_STR)
            return kq_value_refuse(&pair->key, "an output's name", err);
        if (!kq_value_tensor(&pair->val, &tensor, err))
            return false;
        tensor.data.data = copy_bytes(zone, tensor.data);
        outputs[i].name = copy_bytes(zone, kq_value_bytes(&pair->key));
        outputs[i].tensor = kq_client_export_tensor(&tensor);
    }
    result->outputs = outputs;
    result->output_count = map->via.map.size;
    return true;
}

typedef struct {
    uint64_t id;
    kq_bytes status;
    uint64_t attempts;
    kq_bytes version;
    uint64_t seed;
    const kq_value *outputs;
    const kq_value *digest;
    kq_bytes error;
    kq_bytes reason;
} wire_result;

static const kq_field result_fields[] = {
    KQ_FIELD(wire_result, id, KQ_UINT, .required = true),
    KQ_FIELD(wire_result, status, KQ_STRING, .required = true),
    KQ_FIELD(wire_result, attempts, KQ_UINT),
    KQ_FIELD(wire_result, version, KQ_STRING),
    KQ_FIELD(wire_result, seed, KQ_UINT),
    KQ_FIELD(wire_result, outputs, KQ_ANY),
    KQ_FIELD(wire_result, digest, KQ_ANY),
    KQ_FIELD(wire_result, error, KQ_STRING),
    KQ_FIELD(wire_result, reason, KQ_STRING),
};

typedef struct {
    uint64_t id;
    uint64_t seed;
    uint64_t digest;
    kq_bytes data;
} wire_row;

static const kq_field row_fields[] = {
    KQ_FIELD(wire_row, id, KQ_UINT),
    KQ_FIELD(wire_row, seed, KQ_UINT),
    KQ_FIELD(wire_row, digest, KQ_UINT),
    KQ_FIELD(wire_row, data, KQ_BINARY),
};

static bool read_row(const kq_value *value, const kernq_result *model, kq_bytes data,
                     msgpack_zone *zone, kernq_result *result, kq_error *err)
{
    wire_row row = {.data = data};
    kq_list items = {value->via.array.ptr, value->via.array.size};
    if (!kq_record_read_row(KQ_SCHEMA(row_fields), items, &row, err))
        return false;
    kernq_output *outputs = allocate(zone, model->output_count * sizeof *outputs);
    *result = (kernq_result){.id = row.id,
                             .status = model->status,
                             .attempts = model->attempts,
                             .seed = row.seed,
                             .digest = row.digest,
                             .version = copy_bytes(zone, kq_text(model->version)),
                             .outputs = outputs,
                             .output_count = model->output_count};
    size_t offset = 0;
    for (size_t i = 0; i < model->output_count; i++) {
        size_t size = model->outputs[i].tensor.size_bytes;
        if (size > row.data.size - offset)
            return kq_fail(err, KQ_ERR_INVALID, "its data is shorter than its outputs");
        outputs[i].name = copy_bytes(zone, kq_text(model->outputs[i].name));
        outputs[i].tensor = model->outputs[i].tensor;
        outputs[i].tensor.data = copy_bytes(zone, kq_bytes_slice(row.data, offset, size));
        offset += size;
    }
    return true;
}

bool kq_client_read_result(const kq_value *value, const kernq_result *model, kq_bytes data,
                           msgpack_zone *zone, kernq_result *result, kq_error *err)
{
    if (model && value->type == MSGPACK_OBJECT_ARRAY)
        return read_row(value, model, data, zone, result, err);
    if (value->type != MSGPACK_OBJECT_MAP) {
        *result = (kernq_result){.status = KERNQ_QUEUED};
        return kq_value_uint(value, &result->id, err);
    }
    wire_result wire = {0};
    if (!kq_record_pick_map(KQ_SCHEMA(result_fields), value, &wire, err))
        return false;
    *result = (kernq_result){.id = wire.id,
                             .status = (kernq_status)kq_status_from_name(wire.status),
                             .attempts = wire.attempts,
                             .seed = wire.seed,
                             .version = copy_bytes(zone, wire.version),
                             .error = copy_bytes(zone, wire.error),
                             .reason = copy_bytes(zone, wire.reason)};
    return (!wire.digest || kq_value_digest(wire.digest, &result->digest, err)) &&
           (!wire.outputs || kq_client_read_outputs(wire.outputs, zone, result, err));
}
