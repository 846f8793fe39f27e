#include "kernels/format/steps.h"

#include "kernels/ops/op.h"

enum {
    MAX_STEP_PORTS = 1024
};

int kq_graph_last(const kq_pipeline *pipeline)
{
    return (int)pipeline->values->len - 1;
}

bool kq_graph_define(kq_pipeline *pipeline, kq_symbol value, kq_error *err)
{
    if (!*value.name || strlen(value.name) > KQ_MAX_VALUE_NAME_BYTES)
        return kq_fail(err, KQ_ERR_INVALID, "expected a name of 1 to %d bytes, got %zu",
                       KQ_MAX_VALUE_NAME_BYTES, strlen(value.name));
    g_array_append_val(pipeline->values, value);
    void *number = GUINT_TO_POINTER(pipeline->values->len);
    return g_hash_table_insert(pipeline->names, (char *)value.name, number) ||
           kq_fail(err, KQ_ERR_INVALID, "\"%s\" is already defined", value.name);
}

bool kq_graph_use(kq_pipeline *pipeline, const json_t *name, int *index, kq_error *err)
{
    if (!json_is_string(name))
        return kq_json_expected(name, "a tensor's name", err);
    *index = GPOINTER_TO_INT(g_hash_table_lookup(pipeline->names, json_string_value(name))) - 1;
    if (*index < 0)
        return kq_json_expected(name, "an input, weight, constant, state or earlier output", err);
    g_array_index(pipeline->values, kq_symbol, *index).uses++;
    return true;
}

static bool is_omitted(const json_t *name)
{
    return json_is_string(name) && json_string_length(name) == 0;
}

static bool read_step_inputs(kq_pipeline *pipeline, kq_step *step, const json_t *list,
                             kq_error *err)
{
    const kq_op *op = step->op;
    size_t most = op->variadic ? MAX_STEP_PORTS : op->inputs + op->optional_inputs;
    if ((list || op->inputs) && !kq_json_list(list, op->inputs, most, err))
        return false;
    step->input_count = json_array_size(list);
    step->inputs = g_new(int, step->input_count);
    for (size_t i = 0; i < step->input_count; i++) {
        const json_t *name = json_array_get(list, i);
        if (i >= op->inputs && !op->variadic && is_omitted(name))
            step->inputs[i] = KQ_OMITTED;
        else if (!kq_graph_use(pipeline, name, &step->inputs[i], err))
            return false;
    }
    return true;
}

static bool read_step_outputs(kq_pipeline *pipeline, kq_step *step, const json_t *list,
                              kq_error *err)
{
    if (!kq_json_list(list, 1, 1 + step->op->optional_outputs, err))
        return false;
    step->output_count = json_array_size(list);
    step->outputs = g_new(int, step->output_count);
    for (size_t i = 0; i < step->output_count; i++) {
        const json_t *name = json_array_get(list, i);
        step->outputs[i] = KQ_OMITTED;
        if (i > 0 && is_omitted(name))
            continue;
        if (!json_is_string(name))
            return kq_json_expected(name, "a name", err);
        kq_symbol value = {.name = json_string_value(name), .origin = KQ_FROM_STEP, .maker = step};
        if (!kq_graph_define(pipeline, value, err))
            return false;
        step->outputs[i] = kq_graph_last(pipeline);
    }
    return true;
}

static bool read_list(kq_pipeline *pipeline, const json_t *list, bool is_inner, kq_step **steps,
                      size_t *count, kq_error *err);

static bool read_carried(kq_pipeline *pipeline, const kq_step *step, kq_error *err)
{
    const json_t *list = json_object_get(step->attrs, "carry");
    if (!kq_json_list(list, step->input_count, step->input_count, err))
        return false;
    for (size_t i = 0; i < step->input_count; i++) {
        const json_t *name = json_array_get(list, i);
        if (!json_is_string(name))
            return kq_json_expected(name, "a name", err);
        kq_symbol value = {.name = json_string_value(name), .origin = KQ_FROM_STEP};
        if (!kq_graph_define(pipeline, value, err))
            return false;
        step->body->carried[i] = kq_graph_last(pipeline);
    }
    return true;
}

static bool read_next(kq_pipeline *pipeline, const kq_step *step, kq_error *err)
{
    const json_t *list = json_object_get(step->attrs, "next");
    bool ok = kq_json_list(list, step->input_count, step->input_count, err);
    for (size_t i = 0; ok && i < step->input_count; i++)
        ok = kq_graph_use(pipeline, json_array_get(list, i), &step->body->next[i], err);
    return ok;
}

/* The names that a body defines end with it. */
static bool read_body(kq_pipeline *pipeline, kq_step *step, kq_error *err)
{
    int first = kq_graph_last(pipeline) + 1;
    kq_body *body = step->body = g_new0(kq_body, 1);
    if (step->input_count > KQ_MAX_PORTS)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "in: expected at most %d names", KQ_MAX_PORTS);
    if (!read_carried(pipeline, step, err))
        return kq_fail_in(err, "attrs: carry");
    const json_t *list = json_object_get(step->attrs, "steps");
    if (!read_list(pipeline, list, true, &body->steps, &body->step_count, err))
        return false;
    if (!read_next(pipeline, step, err))
        return kq_fail_in(err, "attrs: next");
    for (int value = first; value <= kq_graph_last(pipeline); value++)
        g_hash_table_remove(pipeline->names, kq_graph_value(pipeline, value)->name);
    return true;
}

static bool read_step(kq_pipeline *pipeline, kq_step *step, const json_t *spec, bool is_inner,
                      kq_error *err)
{
    if (!kq_json_fields(spec, KQ_FIELDS("op", "in", "out", "attrs", "name"), err))
        return false;
    const json_t *name = json_object_get(spec, "op");
    if (!json_is_string(name))
        return kq_json_expected(name, "an op's name in \"op\"", err);
    step->op = kq_op_find(json_string_value(name));
    if (!step->op)
        return kq_fail(err, KQ_ERR_INVALID, "unknown op \"%.80s\"", json_string_value(name));
    step->name = json_string_value(json_object_get(spec, "name"));
    step->attrs = json_object_get(spec, "attrs");
    if (step->attrs && !kq_json_fields(step->attrs, step->op->attrs, err))
        return kq_fail_in(err, "attrs");
    if (!read_step_inputs(pipeline, step, json_object_get(spec, "in"), err))
        return kq_fail_in(err, "in");
    if (step->op->has_body && is_inner)
        return kq_fail(err, KQ_ERR_INVALID, "one Repeat cannot stand inside another");
    if (step->op->has_body && !read_body(pipeline, step, err))
        return false;
    if (!read_step_outputs(pipeline, step, json_object_get(spec, "out"), err))
        return kq_fail_in(err, "out");
    if (step->op->needs == KQ_NEEDS_PLUGIN && !json_is_true(json_object_get(step->attrs, "batch")))
        pipeline->signature.batches = false;
    return true;
}

static bool read_list(kq_pipeline *pipeline, const json_t *list, bool is_inner, kq_step **steps,
                      size_t *count, kq_error *err)
{
    if (!kq_json_list(list, is_inner, KQ_MAX_STEPS, err))
        return kq_fail_in(err, "steps");
    *count = json_array_size(list);
    *steps = g_new0(kq_step, *count);
    for (size_t i = 0; i < *count; i++) {
        if (!read_step(pipeline, *steps + i, json_array_get(list, i), is_inner, err)) {
            kq_step_name(*steps, i, err);
            return false;
        }
    }
    return true;
}

bool kq_steps_read(kq_pipeline *pipeline, kq_error *err)
{
    const json_t *list = json_object_get(pipeline->root, "steps");
    return read_list(pipeline, list, false, &pipeline->steps, &pipeline->step_count, err);
}

void kq_steps_free(kq_step *steps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (steps[i].body)
            kq_steps_free(steps[i].body->steps, steps[i].body->step_count);
        g_free(steps[i].body);
        g_free(steps[i].inputs);
        g_free(steps[i].outputs);
    }
    g_free(steps);
}

bool kq_step_all(const kq_step *step, bool (*test)(const kq_step *step, void *data), void *data)
{
    for (size_t i = 0; step->body && i < step->body->step_count; i++)
        if (!test(&step->body->steps[i], data))
            return false;
    return test(step, data);
}

void kq_step_name(const kq_step *steps, size_t index, kq_error *err)
{
    const kq_step *step = &steps[index];
    if (!step->op)
        kq_error_prefix(err, "step %zu", index + 1);
    else if (step->name)
        kq_error_prefix(err, "step %zu (%s \"%.120s\")", index + 1, step->op->name, step->name);
    else
        kq_error_prefix(err, "step %zu (%s)", index + 1, step->op->name);
}
