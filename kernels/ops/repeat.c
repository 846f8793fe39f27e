/* Rounds are unrolled into the plan, so they fuse, share buffers and join one CUDA Graph. */
#include "kernels/ops/lowerings.h"

static int64_t count_rounds(kq_op_call *call)
{
    int64_t most = KQ_MAX_STEPS / (int64_t)call->step->body->step_count;
    int64_t times = -1;
    kq_error problem;
    if (kq_expression_value(kq_attr(call, "times"), &call->build->scope, &times, &problem) &&
        times >= 0 && times <= most)
        return times;
    g_autofree char *expected = g_strdup_printf("0 to %d for these steps", (int)most);
    kq_refuse_attr(call, "times", expected);
    return 0;
}

static bool run_round(kq_op_call *call, kq_view *carried)
{
    const kq_body *body = call->step->body;
    kq_builder *build = call->build;
    for (size_t i = 0; i < call->step->input_count; i++)
        call->values[body->carried[i]] = carried[i];
    for (size_t i = 0; i < body->step_count; i++) {
        build->round++;
        if (!kq_op_lower(&(kq_op_call){build, &body->steps[i], call->values}))
            return kq_fail_in_step(body, i, build->err);
    }
    for (size_t i = 0; i < call->step->input_count; i++) {
        kq_view next = call->values[body->next[i]];
        if (next.dtype != carried[i].dtype || !kq_shape_equal(&next.shape, &carried[i].shape))
            return kq_refuse(build, "attrs: next: expected %s %s, got %s %s",
                             kq_dtype_name(carried[i].dtype), kq_shape_text(&carried[i].shape).text,
                             kq_dtype_name(next.dtype), kq_shape_text(&next.shape).text);
        carried[i] = next;
    }
    return true;
}

void kq_lower_repeat(kq_op_call *call)
{
    size_t count = call->step->input_count;
    g_autofree kq_view *carried = g_new(kq_view, count);
    for (size_t i = 0; i < count; i++)
        carried[i] = kq_input_at(call, i);
    if (call->step->output_count > count)
        kq_build_error(call->build, "out: expected no more names than \"in\" has");
    int64_t times = count_rounds(call);
    call->build->unrolled_steps += times * call->step->body->step_count;
    if (call->build->unrolled_steps > KQ_MAX_STEPS)
        kq_build_error(call->build, "expected at most %d repeated steps in all", KQ_MAX_STEPS);
    while (times-- > 0 && !call->build->failed && run_round(call, carried))
        continue;
    call->build->round = 0;
    for (size_t i = 0; i < count; i++)
        kq_set_output(call, i, carried[i]);
}
