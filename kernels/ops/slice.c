/* Ops that take tensors apart and put them together. */
#include <inttypes.h>

#include "kernels/ops/lowerings.h"

static kq_view slice_axis(kq_view x, int axis, int64_t start, int64_t end, int64_t step)
{
    int64_t length = x.shape.dims[axis];
    if (length == 0)
        return x;
    int64_t backward = step < 0;
    step = CLAMP(step, -length, length);
    start += start < 0 ? length : 0;
    end += end < 0 ? length : 0;
    start = CLAMP(start, 0, length - backward);
    end = CLAMP(end, -backward, length - backward);
    int64_t count = (end - start + step + (backward ? 1 : -1)) / step;
    return kq_slice(x, axis, start, MAX(count, 0), step);
}

void kq_lower_slice(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_integers starts = kq_known_integers(call, 1);
    kq_integers ends = kq_known_integers(call, 2);
    kq_integers axes = kq_known_integers(call, 3);
    kq_integers steps = kq_known_integers(call, 4);
    for (; !kq_has_input(call, 3) && axes.count < starts.count; axes.count++)
        axes.at[axes.count] = axes.count;
    for (; !kq_has_input(call, 4) && steps.count < starts.count; steps.count++)
        steps.at[steps.count] = 1;
    if (ends.count != starts.count || axes.count != starts.count || steps.count != starts.count)
        kq_build_error(call->build,
                       "expected as many starts, ends, axes and steps, got %d, %d, %d and %d",
                       starts.count, ends.count, axes.count, steps.count);
    kq_axes_mask(call, &axes, x.shape.rank);
    for (int i = 0; i < starts.count && !call->build->failed; i++) {
        int axis = kq_axis(call, axes.at[i], x.shape.rank);
        if (steps.at[i] == 0)
            kq_build_error(call->build, "expected a step other than 0");
        else
            x = slice_axis(x, axis, starts.at[i], ends.at[i], steps.at[i]);
    }
    kq_set_output(call, 0, x);
}

static kq_integers split_lengths(kq_op_call *call, int64_t length)
{
    int count = (int)call->step->output_count;
    if (kq_attr_integer(call, "num_outputs", count) != count)
        kq_refuse_attr(call, "num_outputs", "the number of names in \"out\"");
    if (kq_has_input(call, 1))
        return kq_known_integers(call, 1);
    kq_integers lengths = {.count = count};
    int64_t each = (length + count - 1) / count;
    for (int i = 0; i < count; i++)
        lengths.at[i] = CLAMP(length - i * each, 0, each);
    return lengths;
}

void kq_lower_split(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    int axis = kq_axis(call, kq_attr_integer(call, "axis", 0), x.shape.rank);
    int64_t length = x.shape.dims[axis];
    kq_integers lengths = split_lengths(call, length);
    bool fits = (size_t)lengths.count == call->step->output_count;
    int64_t start = 0;
    for (int i = 0; i < lengths.count && fits; i++) {
        fits = lengths.at[i] >= 0 && lengths.at[i] <= length - start;
        kq_set_output(call, i, kq_slice(x, axis, start, lengths.at[i], 1));
        start += fits ? lengths.at[i] : 0;
    }
    if (!fits || start != length)
        kq_build_error(call->build, "expected %zu lengths that add up to %" PRId64,
                       call->step->output_count, length);
}

void kq_lower_concat(kq_op_call *call)
{
    kq_view first = kq_input_at(call, 0);
    if (!kq_attr(call, "axis"))
        kq_refuse_attr(call, "axis", "an integer");
    int axis = kq_axis(call, kq_attr_integer(call, "axis", 0), first.shape.rank);
    size_t count = call->step->input_count;
    g_autofree kq_view *parts = g_new(kq_view, count);
    for (size_t i = 0; i < count; i++) {
        parts[i] = kq_input_at(call, i);
        kq_shape rest = parts[i].shape;
        rest.dims[axis] = first.shape.dims[axis];
        if (kq_expect_dtype(call, parts[i], first.dtype) && !kq_shape_equal(&rest, &first.shape))
            kq_build_error(call->build,
                           "expected shapes that differ only on axis %d, got %s and %s", axis,
                           kq_shape_text(&first.shape).text, kq_shape_text(&parts[i].shape).text);
    }
    if (!call->build->failed)
        kq_set_output(call, 0, kq_concat(call->build, parts, count, axis));
}
