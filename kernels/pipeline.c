#include "kernels/pipeline.h"

#include <inttypes.h>

#include "common/limits.h"
#include "kernels/math/state_digest.h"
#include "kernels/plan/plan.h"

static bool check_types(const kq_pipeline *pipeline, kq_error *err)
{
    kq_plan *plan = kq_plan_new(pipeline, &pipeline->largest.dims, err);
    bool ok = plan != NULL;
    kq_plan_free(plan);
    return ok;
}

kq_pipeline *kq_pipeline_parse(kq_bytes definition, kq_error *err)
{
    if (definition.size > KQ_MAX_DEFINITION_BYTES) {
        kq_error_set(err, KQ_ERR_TOO_LARGE, "expected a definition of at most %zu bytes, got %zu",
                     KQ_MAX_DEFINITION_BYTES, definition.size);
        return NULL;
    }
    kq_pipeline *pipeline = g_new0(kq_pipeline, 1);
    pipeline->values = g_array_new(false, false, sizeof(kq_symbol));
    pipeline->names = g_hash_table_new(g_str_hash, g_str_equal);
    pipeline->signature.version = kq_content_id_of(definition);
    pipeline->root = kq_json_parse(definition, err);
    if (pipeline->root && kq_graph_read(pipeline, err) && check_types(pipeline, err))
        return pipeline;
    kq_pipeline_free(pipeline);
    return NULL;
}

void kq_pipeline_free(kq_pipeline *pipeline)
{
    if (!pipeline)
        return;
    for (size_t i = 0; i < pipeline->signature.input_count; i++)
        g_free((void *)pipeline->inputs[i].fallback.data);
    kq_steps_free(pipeline->steps, pipeline->step_count);
    kq_buffer_free(&pipeline->constants);
    g_hash_table_unref(pipeline->names);
    g_array_unref(pipeline->values);
    json_decref(pipeline->root);
    g_free(pipeline);
}

const kq_signature *kq_pipeline_signature(const kq_pipeline *pipeline)
{
    return &pipeline->signature;
}

const kq_dims *kq_pipeline_largest(const kq_pipeline *pipeline)
{
    return &pipeline->largest.dims;
}

static bool refuse_shape(const kq_symbol *input, const kq_shape *shape, const kq_shape *expected,
                         kq_error *err)
{
    char declared[256] = "";
    json_dumpb(json_object_get(input->spec, "shape"), declared, sizeof declared - 1, 0);
    return kq_fail(err, KQ_ERR_INVALID, "input \"%s\": expected shape %s%s%s, got %s", input->name,
                   declared, expected ? ", here " : "",
                   expected ? kq_shape_text(expected).text : "", kq_shape_text(shape).text);
}

/* Takes each dimension from the first axis that names it. */
static bool find_dims(const kq_pipeline *pipeline, const kq_input_form *form, const kq_shape *shape,
                      bool *found, kq_dims *dims, kq_error *err)
{
    const kq_symbol *input = kq_graph_value(pipeline, form->value);
    if (form->is_fixed ? !kq_shape_equal(shape, &input->shape) : shape->rank != input->shape.rank)
        return refuse_shape(input, shape, NULL, err);
    for (int axis = 0; axis < shape->rank; axis++) {
        int dim = form->dims[axis];
        if (dim < 0 || found[dim])
            continue;
        uint32_t most = pipeline->largest.dims.values[dim];
        if (shape->dims[axis] < 0 || shape->dims[axis] > most)
            return kq_fail(err, KQ_ERR_INVALID,
                           "input \"%s\": expected %s to be at most %" PRIu32 ", got shape %s",
                           input->name, pipeline->largest.names[dim], most,
                           kq_shape_text(shape).text);
        dims->values[dim] = (uint32_t)shape->dims[axis];
        found[dim] = true;
    }
    return true;
}

static bool check_varying_shapes(const kq_pipeline *pipeline, const kq_shape *const *shapes,
                                 const kq_dims *dims, kq_error *err)
{
    kq_scope scope = pipeline->largest;
    scope.dims = *dims;
    for (size_t i = 0; i < pipeline->signature.input_count; i++) {
        if (pipeline->input_forms[i].is_fixed || !shapes[i])
            continue;
        const kq_symbol *input = kq_graph_value(pipeline, pipeline->input_forms[i].value);
        kq_shape expected;
        if (!kq_expression_shape(json_object_get(input->spec, "shape"), &scope, &expected, err))
            return kq_fail_in(err, "input \"%s\"", input->name);
        if (!kq_shape_equal(shapes[i], &expected))
            return refuse_shape(input, shapes[i], &expected, err);
    }
    return true;
}

bool kq_pipeline_bind(const kq_pipeline *pipeline, const kq_shape *const *shapes, kq_dims *dims,
                      kq_error *err)
{
    bool found[KQ_MAX_DIMS] = {0};
    *dims = (kq_dims){0};
    for (size_t i = 0; i < pipeline->signature.input_count; i++) {
        if (!shapes[i] && !pipeline->inputs[i].fallback.data)
            return kq_fail(err, KQ_ERR_INVALID, "input \"%s\" is missing and has no default",
                           pipeline->inputs[i].name);
        if (shapes[i] &&
            !find_dims(pipeline, &pipeline->input_forms[i], shapes[i], found, dims, err))
            return false;
    }
    return pipeline->largest.count == 0 || check_varying_shapes(pipeline, shapes, dims, err);
}

kq_dims kq_pipeline_padded(const kq_pipeline *pipeline, const kq_dims *dims)
{
    kq_dims padded = *dims;
    for (size_t i = 0; i < pipeline->largest.count; i++)
        if (pipeline->multiples.values[i])
            padded.values[i] = kq_round_up(dims->values[i], pipeline->multiples.values[i]);
    return padded;
}

static void copy_corner(const kq_shape *from, const kq_shape *to, int axis, size_t element_bytes,
                        const char *source, char *target)
{
    size_t source_stride = element_bytes;
    size_t target_stride = element_bytes;
    for (int inner = axis + 1; inner < from->rank; inner++) {
        source_stride *= from->dims[inner];
        target_stride *= to->dims[inner];
    }
    int64_t count = MIN(from->dims[axis], to->dims[axis]);
    if (axis == from->rank - 1)
        memcpy(target, source, count * element_bytes);
    for (int64_t i = 0; axis < from->rank - 1 && i < count; i++)
        copy_corner(from, to, axis + 1, element_bytes, source + i * source_stride,
                    target + i * target_stride);
}

void kq_port_pad(const kq_port *port, const kq_tensor *tensor, void *padded)
{
    memset(padded, 0, port->size);
    if (tensor->data.size && port->size)
        copy_corner(&tensor->shape, &port->shape, 0, kq_dtype_size(port->dtype), tensor->data.data,
                    padded);
}

kq_layout *kq_pipeline_layout(const kq_pipeline *pipeline, const kq_dims *dims, kq_error *err)
{
    kq_plan *plan = kq_plan_new(pipeline, dims, err);
    kq_layout *layout = plan ? g_steal_pointer(&plan->layout) : NULL;
    kq_plan_free(plan);
    return layout;
}

uint64_t kq_state_digest(kq_bytes state)
{
    const char *bytes = state.data;
    size_t whole = state.size / sizeof(kq_u64);
    kq_u64 sum = 0;
    for (size_t i = 0; i < whole; i++) {
        kq_u64 word;
        memcpy(&word, bytes + i * sizeof word, sizeof word);
        sum += kq_state_term(word, i);
    }
    if (state.size % sizeof sum) {
        kq_u64 word = 0;
        memcpy(&word, bytes + whole * sizeof word, state.size % sizeof word);
        sum += kq_state_term(word, whole);
    }
    return kq_state_seal(sum, state.size);
}
