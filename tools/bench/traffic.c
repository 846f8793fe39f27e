#include "tools/bench/traffic.h"

#include <inttypes.h>
#include <math.h>

#include "client/convert.h"
#include "kernels/format/graph.h"

enum {
    MOST_DISTINCT_JOBS = 1 << 26,
    PALETTE_SIZE = 1 << 18,
    SAFE_INDEX = 99, /* wider integers are often indexes, such as tokens */
};

static void choose_range(kq_traffic_input *input, kq_dtype dtype)
{
    bool is_float = kq_dtype_kind(dtype) == 'f';
    input->low = is_float ? -1 : 0;
    input->high = is_float || dtype == KQ_BOOL ? 1 : dtype == KQ_UINT8 ? UINT8_MAX : SAFE_INDEX;
}

void kq_traffic_init(kq_traffic *traffic, const kq_pipeline *pipeline)
{
    const kq_dims *largest = kq_pipeline_largest(pipeline);
    *traffic = (kq_traffic){pipeline, .least = *largest, .most = *largest, .salt = kq_random_id()};
    for (size_t i = 0; i < pipeline->signature.input_count; i++) {
        traffic->inputs[i].is_sent = !pipeline->inputs[i].fallback.data;
        choose_range(&traffic->inputs[i], pipeline->inputs[i].dtype);
    }
}

void kq_traffic_clear(kq_traffic *traffic)
{
    for (size_t i = 0; i < KQ_MAX_PORTS; i++)
        g_clear_pointer(&traffic->inputs[i].pool, g_free);
}

static bool parse_number(const char *text, double *number)
{
    char *end;
    *number = g_ascii_strtod(text, &end);
    return end != text && !*end && isfinite(*number);
}

static bool parse_setting(const char *setting, kq_bytes *name, double *low, double *high,
                          kq_error *err)
{
    const char *equals = strchr(setting, '=');
    g_auto(GStrv) ends = g_strsplit(equals ? equals + 1 : "", "..", 2);
    if (!equals || !ends[0] || !parse_number(ends[0], low) ||
        !parse_number(ends[ends[1] != NULL], high) || *low > *high)
        return kq_fail(err, KQ_ERR_INVALID, "expected NAME=VALUE or NAME=LOW..HIGH, got \"%s\"",
                       setting);
    *name = (kq_bytes){setting, equals - setting};
    return true;
}

bool kq_traffic_set_dim(kq_traffic *traffic, const char *setting, kq_error *err)
{
    const kq_scope *largest = &traffic->pipeline->largest;
    kq_bytes name;
    double low;
    double high;
    if (!parse_setting(setting, &name, &low, &high, err))
        return false;
    int dim = kq_scope_find(largest, name);
    if (dim < 0)
        return kq_fail(err, KQ_ERR_INVALID, "there is no dimension \"%.*s\"", KQ_TEXT(name));
    if (low < 0 || high > largest->dims.values[dim] || low != floor(low) || high != floor(high))
        return kq_fail(err, KQ_ERR_INVALID, "expected whole numbers up to %" PRIu32 ", got \"%s\"",
                       largest->dims.values[dim], setting);
    traffic->least.values[dim] = (uint32_t)low;
    traffic->most.values[dim] = (uint32_t)high;
    return true;
}

bool kq_traffic_set_values(kq_traffic *traffic, const char *setting, kq_error *err)
{
    const kq_signature *signature = kq_pipeline_signature(traffic->pipeline);
    kq_bytes name;
    kq_traffic_input input = {.is_sent = true};
    if (!parse_setting(setting, &name, &input.low, &input.high, err))
        return false;
    for (size_t i = 0; i < signature->input_count; i++) {
        if (kq_bytes_is(name, signature->inputs[i].name)) {
            traffic->inputs[i] = input;
            return true;
        }
    }
    return kq_fail(err, KQ_ERR_INVALID, "there is no input \"%.*s\"", KQ_TEXT(name));
}

bool kq_traffic_shape(kq_traffic *traffic, size_t *job_bytes, kq_error *err)
{
    kq_layout *layout = kq_pipeline_layout(traffic->pipeline, &traffic->most, err);
    if (!layout)
        return false;
    for (size_t i = 0; i < layout->inputs.count; i++) {
        const kq_port *port = &layout->inputs.ports[i];
        kq_tensor tensor = {port->dtype, port->shape, {NULL, port->size}};
        traffic->inputs[i].largest =
            (kernq_input){.name = port->name, .tensor = kq_client_export_tensor(&tensor)};
        traffic->inputs[i].element_bytes = kq_dtype_size(port->dtype);
    }
    *job_bytes = layout->inputs.size;
    traffic->has_fixed_dims = memcmp(&traffic->least, &traffic->most, sizeof(kq_dims)) == 0;
    kq_layout_free(layout);
    return true;
}

static uint64_t draw(uint64_t number, uint64_t salt)
{
    return kq_digest_seeded((kq_bytes){&number, sizeof number}, salt);
}

static bool fill_palette(const kq_traffic_input *input, kq_dtype dtype, char *palette,
                         uint64_t salt, kq_error *err)
{
    bool is_whole = kq_dtype_kind(dtype) != 'f';
    for (size_t i = 0; i < PALETTE_SIZE; i++) {
        double share = (double)(draw(i, salt) >> 11) * 0x1p-53;
        double value = input->low + share * (input->high - input->low + is_whole);
        if (!kq_number_store(is_whole ? floor(value) : value, dtype,
                             palette + i * input->element_bytes, err))
            return false;
    }
    return true;
}

/* Converting a number to any dtype is slow, so the pool is drawn from a palette of such. */
static bool fill_pool(kq_traffic_input *input, kq_dtype dtype, uint64_t job_count, uint64_t salt,
                      kq_error *err)
{
    size_t size = input->element_bytes;
    size_t count = job_count + input->largest.tensor.size_bytes / size;
    g_autofree char *palette = g_malloc(PALETTE_SIZE * size);
    if (!fill_palette(input, dtype, palette, salt, err))
        return false;
    input->pool = g_malloc(count * size);
    for (size_t i = 0; i < count; i++)
        memcpy(input->pool + i * size, palette + draw(i, ~salt) % PALETTE_SIZE * size, size);
    return true;
}

bool kq_traffic_generate(kq_traffic *traffic, uint64_t job_count, kq_error *err)
{
    const kq_signature *signature = kq_pipeline_signature(traffic->pipeline);
    traffic->distinct_jobs = CLAMP(job_count, 1, MOST_DISTINCT_JOBS);
    for (size_t i = 0; i < signature->input_count; i++)
        if (traffic->inputs[i].is_sent &&
            !fill_pool(&traffic->inputs[i], signature->inputs[i].dtype, traffic->distinct_jobs,
                       traffic->salt + i, err))
            return kq_fail_in(err, "the values of input \"%s\"", signature->inputs[i].name);
    return true;
}

/* 32 hexadecimal digits that look random, as a UUID's do. */
static const char *write_label(char label[33], uint64_t number, uint64_t salt)
{
    uint64_t halves[] = {draw(number, salt), number};
    for (size_t digit = 0; digit < 32; digit++)
        label[digit] = "0123456789abcdef"[halves[digit / 16] >> digit % 16 * 4 & 15];
    label[32] = '\0';
    return label;
}

static kq_dims draw_dims(const kq_traffic *traffic, uint64_t number)
{
    kq_dims dims = traffic->least;
    for (size_t i = 0; !traffic->has_fixed_dims && i < traffic->pipeline->largest.count; i++)
        dims.values[i] += draw(number, traffic->salt - i) %
                          (traffic->most.values[i] - traffic->least.values[i] + 1);
    return dims;
}

/* A shape that makes no sense, or outgrows the pool, is left as it was for the broker to refuse. */
static void reshape(const kq_pipeline *pipeline, size_t input, const kq_dims *dims,
                    kernq_tensor *tensor)
{
    const kq_symbol *symbol = kq_graph_value(pipeline, pipeline->input_forms[input].value);
    kq_scope scope = pipeline->largest;
    kq_tensor shaped = {symbol->dtype};
    kq_error unused;
    scope.dims = *dims;
    if (!kq_expression_shape(json_object_get(symbol->spec, "shape"), &scope, &shaped.shape,
                             &unused))
        return;
    shaped.data = (kq_bytes){tensor->data, kq_tensor_bytes(shaped.dtype, &shaped.shape)};
    if (shaped.data.size <= tensor->size_bytes)
        *tensor = kq_client_export_tensor(&shaped);
}

void kq_traffic_make_job(const kq_traffic *traffic, uint64_t number, kq_traffic_job *made)
{
    made->dims = draw_dims(traffic, number);
    made->job = (kernq_job){.inputs = made->inputs};
    for (size_t i = 0; i < traffic->pipeline->signature.input_count; i++) {
        const kq_traffic_input *source = &traffic->inputs[i];
        if (!source->is_sent)
            continue;
        kernq_input *input = &made->inputs[made->job.input_count++];
        *input = source->largest;
        input->tensor.data = source->pool + number % traffic->distinct_jobs * source->element_bytes;
        if (!traffic->has_fixed_dims)
            reshape(traffic->pipeline, i, &made->dims, &input->tensor);
    }
    if (traffic->has_keys)
        made->job.key = write_label(made->key, number, traffic->salt);
    if (traffic->stream_count)
        made->job.stream = write_label(made->stream, number % traffic->stream_count, traffic->salt);
}
