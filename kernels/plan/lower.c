/* Walks a pipeline's steps for one set of dimensions, and builds the plan and the layout. */
#include <inttypes.h>

#include "common/limits.h"
#include "kernels/ops/op.h"

enum {
    GUARD_BYTES = 4096
};

typedef struct {
    kq_builder build;
    const kq_pipeline *pipeline;
    kq_view *values;
    kq_scope given; /* the job's dimensions, before any padding */
    bool is_observed;
} lowering;

static void add_port(kq_ports *ports, const char *name, kq_view x)
{
    size_t size = kq_tensor_bytes(x.dtype, &x.shape);
    ports->ports = g_renew(kq_port, ports->ports, ports->count + 1);
    ports->ports[ports->count++] = (kq_port){name, x.dtype, x.shape, ports->size, size};
    ports->size += size;
}

static kq_view place(lowering *self, const kq_symbol *value, kq_space space, kq_shape shape)
{
    kq_allocation block = {space, kq_tensor_bytes(value->dtype, &shape), value->offset};
    return kq_view_of_block(kq_new_block(&self->build, block), value->dtype, shape);
}

static kq_view place_weight(lowering *self, const kq_symbol *value)
{
    kq_view x = place(self, value, KQ_SPACE_WEIGHTS, value->shape);
    if (!json_is_true(json_object_get(value->spec, "channels_last")) || x.shape.rank < 2)
        return x;
    int last = x.shape.rank - 1;
    return kq_move_axis(kq_view_of_block(x.block, x.dtype, kq_move_axis(x, 1, last).shape), last,
                        1);
}

static bool declare_input(lowering *self, const kq_symbol *value, kq_view *planned)
{
    kq_builder *build = &self->build;
    kq_ports *ports = &build->plan->layout->inputs;
    const json_t *declared = json_object_get(value->spec, "shape");
    kq_shape shape;
    kq_shape padded;
    if (!kq_expression_shape(declared, &self->given, &shape, build->err) ||
        !kq_expression_shape(declared, &build->scope, &padded, build->err))
        return kq_fail_in(build->err, "inputs: \"%s\"", value->name);
    *planned = place(self, value, KQ_SPACE_INPUTS, shape);
    build->plan->inputs[ports->count] = planned->block;
    add_port(ports, value->name, *planned);
    for (int axis = 0; axis < shape.rank; axis++)
        *planned = kq_resize(build, *planned, axis, padded.dims[axis]);
    return true;
}

static bool declare_expressions(lowering *self, const kq_symbol *value, kq_view *planned)
{
    kq_builder *build = &self->build;
    const json_t *values = json_object_get(value->spec, "values");
    int64_t count = kq_shape_count(&value->shape);
    int64_t numbers[KQ_MAX_KNOWN];
    for (int64_t i = 0; i < count; i++) {
        const json_t *text = json_is_array(values) ? json_array_get(values, i) : values;
        if (!kq_expression_value(text, &build->scope, &numbers[i], build->err))
            return kq_fail_in(build->err, "constants: \"%s\"", value->name);
    }
    *planned = kq_reshape(build, kq_list(build, numbers, count), value->shape);
    return true;
}

static bool declare(lowering *self, const kq_symbol *value, kq_view *planned)
{
    kq_plan *plan = self->build.plan;
    switch (value->origin) {
    case KQ_FROM_INPUT:
        return declare_input(self, value, planned);
    case KQ_FROM_DIMS:
        return declare_expressions(self, value, planned);
    case KQ_FROM_STATE:
        *planned = place(self, value, KQ_SPACE_SCRATCH, value->shape);
        plan->states[plan->layout->state.count] = planned->block;
        add_port(&plan->layout->state, value->name, *planned);
        break;
    case KQ_FROM_WEIGHTS:
        *planned = place_weight(self, value);
        break;
    case KQ_FROM_CONSTANTS:
        *planned = place(self, value, KQ_SPACE_CONSTANTS, value->shape);
        break;
    case KQ_FROM_STEP:
        break;
    }
    return true;
}

/* Lengthens each block that the last node writes, and fills the new part just before that node. */
static void add_guards(kq_builder *build, GArray *guards)
{
    GPtrArray *nodes = build->plan->nodes;
    kq_node *node = g_ptr_array_steal_index(nodes, nodes->len - 1);
    for (int i = 0; i < node->operand_count; i++) {
        const kq_view *output = &node->operands[i].view;
        if (!node->operands[i].written)
            continue;
        kq_view guard = kq_view_of_block(output->block, KQ_UINT8, (kq_shape){1, {GUARD_BYTES}});
        guard.first = (int64_t)kq_tensor_bytes(output->dtype, &output->shape);
        kq_plan_block(build->plan, output->block)->size += GUARD_BYTES;
        kq_assign(build, guard, kq_scalar(KQ_UINT8, KQ_GUARD_BYTE));
        g_array_append_val(guards, guard);
    }
    g_ptr_array_add(nodes, node);
}

static void look_at_step(lowering *self, const kq_step *step)
{
    kq_builder *build = &self->build;
    const GPtrArray *nodes = build->plan->nodes;
    g_autoptr(GArray) views = g_array_new(false, false, sizeof(kq_view));
    if (!step->body && kq_node_is_users_code(nodes->pdata[nodes->len - 1]))
        add_guards(build, views);
    size_t output_count = 0;
    for (size_t i = 0; i < step->output_count; i++) {
        if (step->outputs[i] == KQ_OMITTED)
            continue;
        kq_view output = kq_dense(build, self->values[step->outputs[i]]);
        g_array_insert_val(views, output_count, output);
        output_count++;
    }
    kq_node *node = kq_new_node(build, KQ_NODE_LOOK, (kq_shape){0});
    node->look.output_count = output_count;
    for (size_t i = 0; i < views->len; i++)
        kq_node_add_operand(node, g_array_index(views, kq_view, i), false);
}

static bool lower_step(lowering *self, size_t index)
{
    self->build.step = index;
    kq_op_call call = {&self->build, &self->pipeline->steps[index], self->values};
    if (self->is_observed && index == 0)
        kq_new_node(&self->build, KQ_NODE_LOOK, (kq_shape){0})->look.is_first = true;
    if (!kq_op_lower(&call))
        return kq_fail_in_step(self->pipeline, index, self->build.err);
    if (self->is_observed)
        look_at_step(self, call.step);
    return true;
}

static void check_finite(lowering *self, kq_view x, const char *role, const char *name)
{
    if (self->pipeline->requires_finite && kq_dtype_kind(x.dtype) == 'f')
        kq_require(&self->build, kq_unary(&self->build, KQ_IsFinite, x),
                   g_strdup_printf("%s \"%s\" holds NaN or Inf", role, name));
}

static bool connect_state(lowering *self, size_t index)
{
    kq_builder *build = &self->build;
    const kq_port *port = &build->plan->layout->state.ports[index];
    kq_view next = self->values[self->pipeline->states[index].next];
    if (next.dtype != port->dtype || !kq_shape_equal(&next.shape, &port->shape))
        return kq_refuse(build, "state: \"%s\": next: expected %s %s, got %s %s", port->name,
                         kq_dtype_name(port->dtype), kq_shape_text(&port->shape).text,
                         kq_dtype_name(next.dtype), kq_shape_text(&next.shape).text);
    build->plan->next_states[index] = kq_dense(build, next).block;
    check_finite(self, next, "the next state", port->name);
    return true;
}

static void connect_output(lowering *self, size_t index)
{
    kq_builder *build = &self->build;
    int value = self->pipeline->outputs[index];
    const char *name = kq_graph_value(self->pipeline, value)->name;
    kq_view x = kq_dense(build, self->values[value]);
    if (kq_plan_block(build->plan, x.block)->space != KQ_SPACE_SCRATCH)
        x = kq_copy(build, x);
    kq_plan_block(build->plan, x.block)->space = KQ_SPACE_OUTPUTS;
    build->plan->outputs[index] = x.block;
    add_port(&build->plan->layout->outputs, name, x);
    check_finite(self, x, "output", name);
}

static bool check_size(const kq_ports *ports, const char *what, kq_error *err)
{
    return ports->size <= KQ_MAX_JOB_BYTES ||
           kq_fail(err, KQ_ERR_TOO_LARGE, "%s: expected at most %zu bytes for a job, got %zu", what,
                   KQ_MAX_JOB_BYTES, ports->size);
}

static bool lower(lowering *self)
{
    const kq_pipeline *pipeline = self->pipeline;
    const kq_layout *layout = self->build.plan->layout;
    kq_error *err = self->build.err;
    for (int i = 0; i < (int)pipeline->values->len; i++)
        if (!declare(self, kq_graph_value(pipeline, i), &self->values[i]) || self->build.failed)
            return false;
    for (size_t i = 0; i < pipeline->step_count; i++)
        if (!lower_step(self, i))
            return false;
    for (size_t i = 0; i < layout->state.count; i++)
        if (!connect_state(self, i))
            return false;
    for (size_t i = 0; i < pipeline->output_count; i++)
        connect_output(self, i);
    return !self->build.failed && check_size(&layout->inputs, "inputs", err) &&
           check_size(&layout->outputs, "outputs", err) && check_size(&layout->state, "state", err);
}

static void name_dims(const kq_scope *scope, kq_error *err)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < scope->count; i++)
        g_string_append_printf(text, "%s %s=%" PRIu32, i ? "," : "with", scope->names[i],
                               scope->dims.values[i]);
    if (text->len)
        kq_error_prefix(err, "%s", text->str);
}

static kq_plan *make_plan(const kq_pipeline *pipeline, const kq_dims *dims, bool is_observed,
                          kq_error *err)
{
    kq_plan *plan = g_new(kq_plan, 1);
    *plan = (kq_plan){.pipeline = pipeline,
                      .layout = g_new0(kq_layout, 1),
                      .blocks = g_array_new(false, false, sizeof(kq_allocation)),
                      .nodes = g_ptr_array_new_with_free_func(kq_node_free),
                      .failures = g_ptr_array_new_with_free_func(g_free)};
    lowering self = {.build = {.plan = plan, .scope = pipeline->largest, .err = err},
                     .pipeline = pipeline,
                     .values = g_new0(kq_view, pipeline->values->len),
                     .given = pipeline->largest,
                     .is_observed = is_observed};
    self.given.dims = *dims;
    self.build.scope.dims = kq_pipeline_padded(pipeline, dims);
    if (!lower(&self)) {
        name_dims(&self.given, err);
        g_clear_pointer(&plan, kq_plan_free);
    }
    g_free(self.values);
    kq_knowledge_free(self.build.knowledge);
    return plan;
}

kq_plan *kq_plan_new(const kq_pipeline *pipeline, const kq_dims *dims, kq_error *err)
{
    return make_plan(pipeline, dims, false, err);
}

kq_plan *kq_plan_new_observed(const kq_pipeline *pipeline, const kq_dims *dims, kq_error *err)
{
    return make_plan(pipeline, dims, true, err);
}
