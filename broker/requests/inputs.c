#include "broker/requests/inputs.h"

#include <math.h>

#include "broker/core/catalog.h"
#include "broker/core/jobs.h"
#include "broker/requests/scope.h"

/* One value of the map: a tensor, a plain number, or another job's output. */
typedef struct {
    kq_tensor tensor;
    uint64_t element; /* holds a plain number's data */
    kq_link link;     /* if link.job is set */
} given;

typedef struct {
    uint64_t job;
    kq_bytes output;
} reference;

static const kq_field reference_fields[] = {
    KQ_FIELD(reference, job, KQ_UINT, .required = true, .min = 1),
    KQ_FIELD(reference, output, KQ_STRING, .required = true, .max = KQ_MAX_LABEL_BYTES),
};

static bool is_reference(const kq_value *value)
{
    return value->type == MSGPACK_OBJECT_MAP && value->via.map.size <= 2 &&
           (kq_value_find(value, "job") || kq_value_find(value, "output"));
}

static const kq_port *find_port(const kq_ports *ports, kq_bytes name)
{
    for (size_t i = 0; i < ports->count; i++)
        if (kq_bytes_is(name, ports->ports[i].name))
            return &ports->ports[i];
    return NULL;
}

static bool read_reference(const kq_call *call, const kq_value *value, given *got, kq_error *err)
{
    kq_core *core = call->core;
    reference source = {0};
    kq_event event;
    if (!kq_record_read_map(KQ_SCHEMA(reference_fields), value, &source, err))
        return false;
    if (!kq_scope_check_job(call, source.job, err) ||
        !kq_job_read_acceptance(core, source.job, &event, err))
        return false;
    const kq_form *form = kq_form_of_event(core, &event.accepted, err);
    if (!form)
        return false;
    const kq_port *port = find_port(&form->layout->outputs, source.output);
    if (!port)
        return kq_fail(err, KQ_ERR_INVALID, "job %" PRIu64 " has no output \"%.*s\"", source.job,
                       KQ_TEXT(source.output));
    got->tensor = (kq_tensor){port->dtype, port->shape, {0}};
    got->link = (kq_link){.job = source.job, .from = port->offset, .size = port->size};
    return true;
}

static bool read_given(const kq_call *call, const kq_value *value, kq_dtype dtype, given *got,
                       kq_error *err)
{
    kq_number number;
    got->link.job = 0;
    if (value->type != MSGPACK_OBJECT_MAP) {
        got->tensor = (kq_tensor){dtype, {0}, {&got->element, kq_dtype_size(dtype)}};
        return kq_value_number(value, &number)
                   ? kq_number_store(number, dtype, &got->element, err)
                   : kq_value_refuse(value, "a tensor or a number", err);
    }
    if (!(is_reference(value) ? read_reference(call, value, got, err)
                              : kq_value_tensor(value, &got->tensor, err)))
        return false;
    return got->tensor.dtype == dtype ||
           kq_fail(err, KQ_ERR_INVALID, "dtype: expected %s, got %s", kq_dtype_name(dtype),
                   kq_dtype_name(got->tensor.dtype));
}

/* Sets values[i] to the map's value for names[i], or to NULL. */
static bool match_names(const kq_value *map, const char **names, size_t count,
                        const kq_value **values, kq_error *err)
{
    memset(values, 0, count * sizeof *values);
    if (map && map->type != MSGPACK_OBJECT_MAP)
        return kq_value_refuse(map, "a map of name to tensor", err);
    for (size_t entry = 0; map && entry < map->via.map.size; entry++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[entry];
        if (pair->key.type != MSGPACK_OBJECT_STR)
            return kq_value_refuse(&pair->key, "a string as a name", err);
        kq_bytes name = kq_value_bytes(&pair->key);
        size_t i = 0;
        while (i < count && !kq_bytes_is(name, names[i]))
            i++;
        if (i < count && !values[i]) {
            values[i] = &pair->val;
            continue;
        }
        names[count] = NULL;
        g_autofree char *known = g_strjoinv(", ", (char **)names);
        name.size = MIN(name.size, KQ_MAX_LABEL_BYTES);
        return kq_fail(err, KQ_ERR_INVALID, "\"%.*s\" %s; expected: %s", KQ_TEXT(name),
                       i < count ? "comes twice" : "is unknown", known);
    }
    return true;
}

static bool read_all(const kq_call *call, const kq_input *declared, size_t count,
                     const kq_value *map, given *all, const kq_shape **shapes, kq_error *err)
{
    const char *names[KQ_MAX_PORTS + 1];
    const kq_value *values[KQ_MAX_PORTS];
    for (size_t i = 0; i < count; i++)
        names[i] = declared[i].name;
    if (!match_names(map, names, count, values, err))
        return kq_fail_in(err, "inputs");
    for (size_t i = 0; i < count; i++) {
        const kq_input *input = &declared[i];
        if (values[i] && values[i]->type != MSGPACK_OBJECT_NIL) {
            if (!read_given(call, values[i], input->dtype, &all[i], err))
                return kq_fail_in(err, "input \"%s\"", input->name);
            shapes[i] = &all[i].tensor.shape;
        } else if (input->fallback.data) {
            all[i] = (given){.tensor.data = input->fallback};
            shapes[i] = NULL;
        } else {
            return kq_fail(err, KQ_ERR_INVALID, "input \"%s\" is missing", input->name);
        }
    }
    return true;
}

static bool check_size(const char *what, size_t size, kq_error *err)
{
    return size <= KQ_MAX_JOB_BYTES ||
           kq_fail(err, KQ_ERR_TOO_LARGE, "the job's %s would have %zu bytes; the limit is %zu",
                   what, size, KQ_MAX_JOB_BYTES);
}

static void pack_inputs(kq_call *call, const given *all, size_t count, kq_inputs *inputs)
{
    const kq_ports *ports = &inputs->form->layout->inputs;
    inputs->links = (kq_bytes){0};
    if (count == 1 && !all[0].link.job && all[0].tensor.data.data != &all[0].element) {
        inputs->packed = all[0].tensor.data;
        return;
    }
    size_t link_count = 0;
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        link_count += all[i].link.job != 0;
        size += all[i].tensor.data.size;
    }
    uint8_t *packed = kq_call_allocate(call, size);
    kq_link *link = kq_call_allocate(call, link_count * sizeof *link);
    inputs->packed = (kq_bytes){packed, size};
    if (link_count)
        inputs->links = (kq_bytes){link, link_count * sizeof *link};
    for (size_t i = 0; i < count; i++) {
        if (all[i].link.job) {
            *link = all[i].link;
            link++->to = ports->ports[i].offset;
        } else if (all[i].tensor.data.size) {
            packed = mempcpy(packed, all[i].tensor.data.data, all[i].tensor.data.size);
        }
    }
}

static bool has_link(const given *all, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (all[i].link.job)
            return true;
    return false;
}

/* Jobs that are padded here share a form, and so a batch. The others are padded as they run. */
static void pad_inputs(kq_call *call, const kq_ports *ports, given *all, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const kq_port *port = &ports->ports[i];
        kq_tensor *tensor = &all[i].tensor;
        if (tensor->shape.rank == 0 || kq_shape_equal(&tensor->shape, &port->shape))
            continue;
        void *padded = kq_call_allocate(call, port->size);
        kq_port_pad(port, tensor, padded);
        tensor->data = (kq_bytes){padded, port->size};
    }
}

bool kq_inputs_read(kq_call *call, kq_version *version, const kq_value *map, kq_inputs *inputs,
                    kq_error *err)
{
    given all[KQ_MAX_PORTS];
    const kq_shape *shapes[KQ_MAX_PORTS];
    size_t count = version->signature->input_count;
    kq_dims dims;
    if (!read_all(call, version->signature->inputs, count, map, all, shapes, err) ||
        !kq_pipeline_bind(version->pipeline, shapes, &dims, err))
        return false;
    if (version->signature->dim_count && !has_link(all, count))
        dims = kq_pipeline_padded(version->pipeline, &dims);
    inputs->form = kq_form_get(call->core, version, &dims, err);
    if (!inputs->form)
        return false;
    const kq_layout *layout = inputs->form->layout;
    if (!check_size("inputs", layout->inputs.size, err) ||
        !check_size("outputs", layout->outputs.size, err) ||
        !check_size("state", layout->state.size, err))
        return false;
    if (version->signature->dim_count)
        pad_inputs(call, &layout->inputs, all, count);
    pack_inputs(call, all, count, inputs);
    return true;
}

static uint64_t digest_of_number(kq_number number, uint64_t seed)
{
    double halves[] = {(double)number, isfinite(number) ? (double)(number - (double)number) : 0};
    return kq_digest_seeded((kq_bytes){halves, sizeof halves}, seed);
}

static bool digest_value(const kq_value *value, uint64_t *digest, kq_error *err)
{
    kq_number number;
    kq_tensor tensor;
    reference source = {0};
    if (kq_value_number(value, &number)) {
        *digest = digest_of_number(number, *digest);
    } else if (is_reference(value)) {
        if (!kq_record_read_map(KQ_SCHEMA(reference_fields), value, &source, err))
            return false;
        *digest = kq_digest_seeded(source.output, *digest + source.job);
    } else if (!kq_value_tensor(value, &tensor, err)) {
        return false;
    } else if (tensor.shape.rank == 0) {
        *digest = digest_of_number(kq_number_load(tensor.dtype, tensor.data.data), *digest);
    } else {
        kq_bytes shape = {tensor.shape.dims, tensor.shape.rank * sizeof tensor.shape.dims[0]};
        *digest = kq_digest_seeded(shape, *digest + tensor.dtype + kq_digest(tensor.data));
    }
    return true;
}

bool kq_inputs_fingerprint(const kq_value *map, uint64_t *fingerprint, kq_error *err)
{
    *fingerprint = 0;
    if (map && map->type != MSGPACK_OBJECT_MAP)
        return kq_value_refuse(map, "a map of name to tensor", err) || kq_fail_in(err, "inputs");
    for (size_t entry = 0; map && entry < map->via.map.size; entry++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[entry];
        if (pair->key.type != MSGPACK_OBJECT_STR || pair->val.type == MSGPACK_OBJECT_NIL)
            continue;
        kq_bytes name = kq_value_bytes(&pair->key);
        uint64_t digest = kq_digest(name);
        if (!digest_value(&pair->val, &digest, err))
            return kq_fail_in(err, "input \"%.*s\"", KQ_TEXT(name));
        *fingerprint += digest;
    }
    return true;
}

static bool read_state_port(const kq_call *call, const kq_port *port, const kq_value *value,
                            uint8_t *packed, kq_error *err)
{
    given got;
    if (!value || is_reference(value))
        return kq_fail(err, KQ_ERR_INVALID, "expected a tensor");
    if (!read_given(call, value, port->dtype, &got, err))
        return false;
    if (!kq_shape_equal(&got.tensor.shape, &port->shape))
        return kq_fail(err, KQ_ERR_INVALID, "shape: expected %s, got %s",
                       kq_shape_text(&port->shape).text, kq_shape_text(&got.tensor.shape).text);
    if (got.tensor.data.data)
        memcpy(packed + port->offset, got.tensor.data.data, port->size);
    return true;
}

bool kq_state_read(kq_call *call, const kq_ports *state, const kq_value *map, kq_bytes *packed,
                   kq_error *err)
{
    const char *names[KQ_MAX_PORTS + 1];
    const kq_value *values[KQ_MAX_PORTS];
    for (size_t i = 0; i < state->count; i++)
        names[i] = state->ports[i].name;
    if (!check_size("state", state->size, err) ||
        !match_names(map, names, state->count, values, err))
        return kq_fail_in(err, "state");
    uint8_t *bytes = kq_call_allocate(call, state->size);
    for (size_t i = 0; i < state->count; i++)
        if (!read_state_port(call, &state->ports[i], values[i], bytes, err))
            return kq_fail_in(err, "state \"%s\"", state->ports[i].name);
    *packed = (kq_bytes){bytes, state->size};
    return true;
}
