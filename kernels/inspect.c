#include "kernels/inspect.h"

#include "common/clock.h"
#include "kernels/backend.h"
#include "kernels/ops/op.h"

size_t kq_pipeline_step_count(const kq_pipeline *pipeline)
{
    return pipeline->step_count;
}

const char *kq_pipeline_step_op(const kq_pipeline *pipeline, size_t step)
{
    return pipeline->steps[step].op->name;
}

static bool is_no_kernel(const kq_step *step, void *unused G_GNUC_UNUSED)
{
    return step->op->needs != KQ_NEEDS_GPU;
}

bool kq_pipeline_has_kernels(const kq_pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->step_count; i++)
        if (!kq_step_all(&pipeline->steps[i], is_no_kernel, NULL))
            return true;
    return false;
}

void *kq_pipeline_initial_state(const kq_pipeline *pipeline, kq_bytes weights)
{
    char *packed = g_malloc0(pipeline->signature.state_bytes);
    size_t offset = 0;
    for (size_t i = 0; i < pipeline->state_count; i++) {
        const kq_state_form *form = &pipeline->states[i];
        const kq_symbol *state = kq_graph_value(pipeline, form->value);
        size_t size = kq_tensor_bytes(state->dtype, &state->shape);
        if (form->init != KQ_OMITTED) {
            const kq_symbol *init = kq_graph_value(pipeline, form->init);
            const char *base =
                init->origin == KQ_FROM_WEIGHTS ? weights.data : pipeline->constants.data;
            g_assert(base);
            memcpy(packed + offset, base + init->offset, size);
        }
        offset += size;
    }
    return packed;
}

static bool is_intact(kq_bytes guard)
{
    for (size_t i = 0; i < guard.size; i++)
        if (((const uint8_t *)guard.data)[i] != KQ_GUARD_BYTE)
            return false;
    return true;
}

static void end_step(const kq_program *program, const kq_node *node, const void *const *operands,
                     kq_sight sight)
{
    const kq_pipeline *pipeline = program->plan->pipeline;
    const kq_step *step = &pipeline->steps[node->step];
    g_autofree kq_tensor *tensors = g_new0(kq_tensor, node->operand_count);
    g_autofree const char **names = g_new(const char *, step->output_count);
    for (int i = 0; i < node->operand_count; i++) {
        const kq_view *view = &node->operands[i].view;
        size_t size = kq_tensor_bytes(view->dtype, &view->shape);
        tensors[i] = (kq_tensor){view->dtype, view->shape, {operands[i], size}};
    }
    for (size_t i = 0; i < step->output_count; i++) {
        if (step->outputs[i] == KQ_OMITTED)
            continue;
        const char *name = kq_graph_value(pipeline, step->outputs[i])->name;
        size_t guard = node->look.output_count + i;
        if (guard < (size_t)node->operand_count && !is_intact(tensors[guard].data))
            sight.overrun = name;
        names[sight.count++] = name;
    }
    sight.names = names;
    sight.tensors = tensors;
    program->observer->end(&sight, program->observer->data);
}

void kq_program_look(kq_program *program, const kq_node *node, const void *const *operands,
                     int64_t idle_since_us, bool has_failed)
{
    size_t next = node->look.is_first ? 0 : node->step + 1;
    if (!node->look.is_first)
        end_step(program, node, operands,
                 (kq_sight){.step = node->step,
                            .elapsed_us = idle_since_us - program->step_began_us,
                            .has_failed = has_failed});
    if (next < program->plan->pipeline->step_count)
        program->observer->begin(next, program->observer->data);
    program->step_began_us = kq_clock_us();
}
