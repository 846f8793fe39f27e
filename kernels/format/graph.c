/* Reads a definition's JSON into values and steps. */
#include "kernels/format/graph.h"

#include "common/limits.h"
#include "common/spelling.h"
#include "kernels/format/steps.h"

#define MAX_LITERAL_BYTES (16 * KQ_MIB) /* of all constants, and of all defaults */

typedef bool entry_reader(kq_pipeline *pipeline, const char *name, const json_t *spec,
                          kq_error *err);

/* Only inputs may have shapes that vary. */
static bool read_type(const kq_pipeline *pipeline, kq_symbol *value, const char *const *fields,
                      kq_error *err)
{
    static const kq_scope no_dims;
    const kq_scope *scope = value->origin == KQ_FROM_INPUT ? &pipeline->largest : &no_dims;
    if (!kq_json_fields(value->spec, fields, err))
        return false;
    if (kq_expression_type(value->spec, scope, &value->dtype, &value->shape, err))
        return true;
    if (kq_expression_type(value->spec, &pipeline->largest, &value->dtype, &value->shape, err))
        kq_json_mismatch(json_object_get(value->spec, "shape"), "a fixed shape", err);
    return false;
}

static bool read_dim(kq_pipeline *pipeline, const char *name, const json_t *spec, kq_error *err)
{
    kq_scope *scope = &pipeline->largest;
    int64_t most;
    if (!kq_check_name(name, err) || !kq_json_integer(spec, 1, KQ_MAX_ELEMENTS, &most, err))
        return false;
    if (g_ascii_isdigit(*name) || strpbrk(name, ".-"))
        return kq_fail(err, KQ_ERR_INVALID, "expected a name that can stand in an expression");
    scope->names[scope->count] = name;
    scope->dims.values[scope->count++] = (uint32_t)most;
    return true;
}

static bool read_pad(kq_pipeline *pipeline, const char *name, const json_t *spec, kq_error *err)
{
    int dim = kq_scope_find(&pipeline->largest, kq_text(name));
    int64_t multiple;
    if (dim < 0)
        return kq_fail(err, KQ_ERR_INVALID, "there is no such dimension");
    if (!kq_json_integer(spec, 1, KQ_MAX_ELEMENTS, &multiple, err))
        return false;
    pipeline->multiples.values[dim] = (uint32_t)multiple;
    uint32_t most = pipeline->largest.dims.values[dim];
    return most % multiple == 0 ||
           kq_fail(err, KQ_ERR_INVALID, "expected a divisor of its maximum, %u, got %u", most,
                   (unsigned)multiple);
}

static bool check_literal_bytes(size_t size, kq_error *err)
{
    return size <= MAX_LITERAL_BYTES ||
           kq_fail(err, KQ_ERR_TOO_LARGE, "expected at most %zu bytes in all, got %zu",
                   MAX_LITERAL_BYTES, size);
}

static bool read_default(kq_pipeline *pipeline, size_t index, const kq_symbol *value, kq_error *err)
{
    const json_t *values = json_object_get(value->spec, "default");
    if (!values)
        return true;
    if (!pipeline->input_forms[index].is_fixed)
        return kq_fail(err, KQ_ERR_INVALID, "only an input of fixed shape can have one");
    size_t size = kq_tensor_bytes(value->dtype, &value->shape);
    size_t total = size;
    for (size_t i = 0; i < index; i++)
        total += pipeline->inputs[i].fallback.size;
    if (!check_literal_bytes(total, err))
        return false;
    void *elements = g_malloc(size + 1);
    pipeline->inputs[index].fallback = (kq_bytes){elements, size};
    return kq_json_elements(values, value->dtype, kq_shape_count(&value->shape), elements, err);
}

/* Only the commands that read sound files act on it. */
static bool check_sample_rate(const json_t *rate, kq_error *err)
{
    return !rate || kq_json_integer(rate, 1, INT32_MAX, &(int64_t){0}, err) ||
           kq_fail_in(err, "sample_rate");
}

static bool read_input(kq_pipeline *pipeline, const char *name, const json_t *spec, kq_error *err)
{
    kq_symbol value = {.name = name, .origin = KQ_FROM_INPUT, .spec = spec};
    if (!kq_check_name(name, err) ||
        !read_type(pipeline, &value, KQ_FIELDS("dtype", "shape", "default", "sample_rate"), err) ||
        !check_sample_rate(json_object_get(spec, "sample_rate"), err) ||
        !kq_graph_define(pipeline, value, err))
        return false;
    size_t index = pipeline->signature.input_count++;
    kq_input_form *form = &pipeline->input_forms[index];
    *form = (kq_input_form){.value = kq_graph_last(pipeline), .is_fixed = true};
    for (int axis = 0; axis < value.shape.rank; axis++) {
        const char *text = json_string_value(json_array_get(json_object_get(spec, "shape"), axis));
        form->dims[axis] = kq_scope_find(&pipeline->largest, kq_text(text));
        form->is_fixed &= !text;
    }
    pipeline->inputs[index] = (kq_input){.name = name, .dtype = value.dtype};
    return read_default(pipeline, index, &value, err) || kq_fail_in(err, "default");
}

static bool read_weight(kq_pipeline *pipeline, const char *name, const json_t *spec, kq_error *err)
{
    kq_symbol value = {.name = name, .origin = KQ_FROM_WEIGHTS, .spec = spec};
    if (!read_type(pipeline, &value, KQ_FIELDS("dtype", "shape", "offset", "channels_last"), err))
        return false;
    int64_t room = pipeline->signature.weights_bytes - kq_tensor_bytes(value.dtype, &value.shape);
    int64_t offset;
    if (!kq_json_integer(json_object_get(spec, "offset"), 0, room, &offset, err))
        return kq_fail_in(err, "offset");
    if (offset % KQ_WEIGHT_ALIGNMENT)
        return kq_fail(err, KQ_ERR_INVALID, "offset: expected a multiple of %d",
                       KQ_WEIGHT_ALIGNMENT);
    value.offset = offset;
    return kq_graph_define(pipeline, value, err);
}

static bool holds_expressions(const kq_symbol *value, const json_t *values)
{
    if (value->dtype != KQ_INT64 || kq_shape_count(&value->shape) > KQ_MAX_KNOWN)
        return false;
    if (!json_is_array(values))
        return json_is_string(values);
    size_t index;
    json_t *element;
    json_array_foreach (values, index, element)
        if (json_is_string(element))
            return json_array_size(values) == (size_t)kq_shape_count(&value->shape);
    return false;
}

static bool read_constant(kq_pipeline *pipeline, const char *name, const json_t *spec,
                          kq_error *err)
{
    kq_symbol value = {.name = name, .origin = KQ_FROM_CONSTANTS, .spec = spec};
    if (!read_type(pipeline, &value, KQ_FIELDS("dtype", "shape", "values"), err))
        return false;
    const json_t *values = json_object_get(spec, "values");
    if (holds_expressions(&value, values)) {
        value.origin = KQ_FROM_DIMS;
        return kq_graph_define(pipeline, value, err);
    }
    size_t size = kq_tensor_bytes(value.dtype, &value.shape);
    value.offset = kq_align_weights(&pipeline->constants);
    if (!check_literal_bytes(value.offset + size, err))
        return false;
    void *elements = kq_buffer_extend(&pipeline->constants, size);
    if (!kq_json_elements(values, value.dtype, kq_shape_count(&value.shape), elements, err))
        return kq_fail_in(err, "values");
    return kq_graph_define(pipeline, value, err);
}

static bool read_init(kq_pipeline *pipeline, const kq_symbol *state, int *index, kq_error *err)
{
    const json_t *name = json_object_get(state->spec, "init");
    *index = KQ_OMITTED;
    if (!name)
        return true;
    if (!kq_graph_use(pipeline, name, index, err))
        return false;
    const kq_symbol *init = kq_graph_value(pipeline, *index);
    if (json_object_get(init->spec, "channels_last"))
        return kq_json_expected(name, "a weight that no Conv step uses", err);
    if (init->origin != KQ_FROM_WEIGHTS && init->origin != KQ_FROM_CONSTANTS)
        return kq_json_expected(name, "a weight or a fixed constant", err);
    if (init->dtype == state->dtype && kq_shape_equal(&init->shape, &state->shape))
        return true;
    return kq_fail(err, KQ_ERR_INVALID, "expected %s %s, got %s %s", kq_dtype_name(state->dtype),
                   kq_shape_text(&state->shape).text, kq_dtype_name(init->dtype),
                   kq_shape_text(&init->shape).text);
}

static bool read_state(kq_pipeline *pipeline, const char *name, const json_t *spec, kq_error *err)
{
    kq_symbol value = {.name = name, .origin = KQ_FROM_STATE, .spec = spec};
    if (!kq_check_name(name, err) ||
        !read_type(pipeline, &value, KQ_FIELDS("dtype", "shape", "next", "init"), err) ||
        !kq_graph_define(pipeline, value, err))
        return false;
    if (kq_shape_count(&value.shape) == 0)
        return kq_json_expected(json_object_get(spec, "shape"), "at least one element", err);
    kq_state_form *form = &pipeline->states[pipeline->state_count++];
    form->value = kq_graph_last(pipeline);

    kq_signature *signature = &pipeline->signature;
    g_autofree char *text = g_strjoin(" ", name, kq_dtype_name(value.dtype),
                                      kq_shape_text(&value.shape).text, (char *)NULL);
    signature->state_layout = kq_digest_seeded(kq_text(text), signature->state_layout);
    signature->state_bytes += kq_tensor_bytes(value.dtype, &value.shape);
    return read_init(pipeline, &value, &form->init, err) || kq_fail_in(err, "init");
}

static bool read_section(kq_pipeline *pipeline, const json_t *parent, const char *field,
                         size_t most, entry_reader *read_entry, kq_error *err)
{
    json_t *section = json_object_get(parent, field);
    if (section && !json_is_object(section)) {
        kq_json_mismatch(section, "an object", err);
        return kq_fail_in(err, "%s", field);
    }
    if (json_object_size(section) > most)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "%s: expected at most %zu, got %zu", field, most,
                       json_object_size(section));
    const char *name;
    json_t *spec;
    json_object_foreach (section, name, spec)
        if (!read_entry(pipeline, name, spec, err))
            return kq_fail_in(err, "%s: \"%.80s\"", field, name);
    return true;
}

static bool read_weights(kq_pipeline *pipeline, kq_error *err)
{
    kq_signature *signature = &pipeline->signature;
    const json_t *weights = json_object_get(pipeline->root, "weights");
    signature->weights_id = kq_content_id_of(kq_text(""));
    if (!weights)
        return true;
    const json_t *id = json_object_get(weights, "id");
    int64_t size;
    if (!kq_json_fields(weights, KQ_FIELDS("id", "bytes", "tensors"), err) ||
        !kq_json_integer(json_object_get(weights, "bytes"), 0, INT64_MAX, &size, err))
        return false;
    size_t length = sizeof signature->weights_id.text - 1;
    if (json_string_length(id) != length ||
        strspn(json_string_value(id), G_CSET_DIGITS "abcdef") != length)
        return kq_json_expected(id, "a content id", err);
    memcpy(signature->weights_id.text, json_string_value(id), length);
    signature->weights_bytes = size;
    return read_section(pipeline, weights, "tensors", SIZE_MAX, read_weight, err);
}

static bool read_outputs(kq_pipeline *pipeline, kq_error *err)
{
    const json_t *list = json_object_get(pipeline->root, "outputs");
    if (!kq_json_list(list, pipeline->state_count ? 0 : 1, KQ_MAX_PORTS, err))
        return false;
    pipeline->output_count = json_array_size(list);
    for (size_t i = 0; i < pipeline->output_count; i++) {
        const json_t *name = json_array_get(list, i);
        if (!kq_graph_use(pipeline, name, &pipeline->outputs[i], err) ||
            !kq_check_name(json_string_value(name), err))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (pipeline->outputs[earlier] == pipeline->outputs[i])
                return kq_fail(err, KQ_ERR_INVALID, "\"%s\" is listed twice",
                               json_string_value(name));
    }
    return true;
}

static bool read_next_states(kq_pipeline *pipeline, kq_error *err)
{
    for (size_t i = 0; i < pipeline->state_count; i++) {
        const kq_symbol *state = kq_graph_value(pipeline, pipeline->states[i].value);
        if (!kq_graph_use(pipeline, json_object_get(state->spec, "next"), &pipeline->states[i].next,
                          err))
            return kq_fail_in(err, "state: \"%s\": next", state->name);
    }
    return true;
}

static bool check_dims_are_bound(const kq_pipeline *pipeline, kq_error *err)
{
    bool bound[KQ_MAX_DIMS] = {0};
    for (size_t i = 0; i < pipeline->signature.input_count; i++) {
        const kq_input_form *form = &pipeline->input_forms[i];
        for (int axis = 0; axis < kq_graph_value(pipeline, form->value)->shape.rank; axis++)
            if (form->dims[axis] >= 0)
                bound[form->dims[axis]] = true;
    }
    for (size_t dim = 0; dim < pipeline->largest.count; dim++)
        if (!bound[dim])
            return kq_fail(err, KQ_ERR_INVALID, "dims: no input has an axis that is just \"%s\"",
                           pipeline->largest.names[dim]);
    return true;
}

static bool read_flag(const json_t *root, const char *field, bool fallback, bool *flag,
                      kq_error *err)
{
    const json_t *value = json_object_get(root, field);
    *flag = value ? json_is_true(value) : fallback;
    if (!value || json_is_boolean(value))
        return true;
    kq_json_mismatch(value, "true or false", err);
    return kq_fail_in(err, "%s", field);
}

static bool read_name(kq_signature *signature, const json_t *name, kq_error *err)
{
    signature->name = json_string_value(name);
    return signature->name ? kq_check_name(signature->name, err)
                           : kq_json_expected(name, "a string", err);
}

static bool read_on_failure(kq_signature *signature, const json_t *policy, kq_error *err)
{
    signature->skips_failures = g_strcmp0(json_string_value(policy), "skip") == 0;
    if (!policy || signature->skips_failures || g_strcmp0(json_string_value(policy), "block") == 0)
        return true;
    return kq_json_expected(policy, "\"block\" or \"skip\"", err);
}

static bool read_settings(kq_pipeline *pipeline, kq_error *err)
{
    kq_signature *signature = &pipeline->signature;
    const json_t *root = pipeline->root;
    const json_t *format = json_object_get(root, "format");
    const json_t *version = json_object_get(root, "state_version");
    int64_t number = 0;
    if (format && json_integer_value(format) != KQ_DEFINITION_FORMAT)
        return kq_json_expected(format, "format 1, the only one that this kernq reads", err);
    if (!read_name(signature, json_object_get(root, "name"), err))
        return kq_fail_in(err, "name");
    if (!read_on_failure(signature, json_object_get(root, "on_failure"), err))
        return kq_fail_in(err, "on_failure");
    if (version && !kq_json_integer(version, 0, UINT32_MAX, &number, err))
        return kq_fail_in(err, "state_version");
    signature->state_version = number;
    return read_flag(root, "batch", true, &signature->batches, err) &&
           read_flag(root, "tf32", false, &pipeline->allows_tf32, err) &&
           read_flag(root, "require_finite", false, &pipeline->requires_finite, err);
}

bool kq_graph_read(kq_pipeline *pipeline, kq_error *err)
{
    const json_t *root = pipeline->root;
    const char *const *fields = KQ_FIELDS(
        "name", "dims", "inputs", "weights", "constants", "state", "steps", "outputs", "batch",
        "require_finite", "on_failure", "state_version", "sources", "format", "pad", "tf32");
    if (!kq_json_fields(root, fields, err) || !read_settings(pipeline, err) ||
        !read_section(pipeline, root, "dims", KQ_MAX_DIMS, read_dim, err) ||
        !read_section(pipeline, root, "pad", KQ_MAX_DIMS, read_pad, err) ||
        !read_section(pipeline, root, "inputs", KQ_MAX_PORTS, read_input, err) ||
        !check_dims_are_bound(pipeline, err))
        return false;
    if (!read_weights(pipeline, err))
        return kq_fail_in(err, "weights");
    if (!read_section(pipeline, root, "constants", SIZE_MAX, read_constant, err) ||
        !read_section(pipeline, root, "state", KQ_MAX_PORTS, read_state, err) ||
        !kq_steps_read(pipeline, err) || !read_next_states(pipeline, err))
        return false;
    pipeline->signature.dim_count = pipeline->largest.count;
    pipeline->signature.inputs = pipeline->inputs;
    return read_outputs(pipeline, err) || kq_fail_in(err, "outputs");
}
