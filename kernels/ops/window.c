#include "kernels/ops/layers.h"

enum {
    MOST = 1 << 24 /* of any attribute, which keeps the arithmetic far from overflow */
};

kq_integers kq_window_attr(kq_op_call *call, const char *name, int count, int64_t least)
{
    kq_integers integers = {.count = count};
    for (int i = 0; i < count; i++)
        integers.at[i] = least;
    if (!kq_attr(call, name))
        return integers;
    kq_integers given = kq_attr_integers(call, name);
    bool fits = given.count == count;
    for (int i = 0; i < given.count; i++)
        fits &= given.at[i] >= least && given.at[i] <= MOST;
    if (fits)
        return given;
    g_autofree char *expected =
        g_strdup_printf("%d integers from %d to %d", count, (int)least, MOST);
    kq_refuse_attr(call, name, expected);
    return integers;
}

bool kq_window_read(kq_op_call *call, kq_view x, const kq_view *weights, kq_window *window)
{
    int rank = x.shape.rank - 2;
    if (rank < 1 || rank > KQ_WINDOW_RANK)
        return kq_refuse(call->build, "expected an input of rank 3 to 5, got shape %s",
                         kq_shape_text(&x.shape).text);
    if (weights && (!kq_expect_rank(call, *weights, rank + 2, rank + 2) ||
                    !kq_expect_dtype(call, *weights, x.dtype)))
        return false;
    if (!weights && !kq_attr(call, "kernel_shape"))
        kq_refuse_attr(call, "kernel_shape", "a list of integers");
    kq_integers kernel = kq_window_attr(call, "kernel_shape", rank, 1);
    kq_integers strides = kq_window_attr(call, "strides", rank, 1);
    kq_integers dilations = kq_window_attr(call, "dilations", rank, 1);
    kq_integers pads = kq_window_attr(call, "pads", 2 * rank, 0);
    window->rank = rank;
    window->padding =
        kq_attr_choice(call, "auto_pad", KQ_FIELDS("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
    bool is_given = window->padding == KQ_PADS_GIVEN;
    for (int i = 0; i < rank; i++) {
        int64_t length = weights ? weights->shape.dims[i + 2] : kernel.at[i];
        if (length < 1 || (kq_attr(call, "kernel_shape") && length != kernel.at[i]))
            kq_refuse_attr(call, "kernel_shape", "that of weights with at least one element");
        window->axes[i] = (kq_window_axis){.size = x.shape.dims[i + 2],
                                           .kernel = length,
                                           .stride = strides.at[i],
                                           .dilation = dilations.at[i],
                                           .before = is_given ? pads.at[i] : 0,
                                           .after = is_given ? pads.at[i + rank] : 0};
    }
    return !call->build->failed;
}

void kq_window_share_padding(const kq_window *window, kq_window_axis *axis, int64_t total)
{
    int64_t half = (total - (total & 1)) / 2;
    axis->before = window->padding == KQ_PADS_SAME_UPPER ? half : total - half;
    axis->after = total - axis->before;
}

bool kq_window_fit(kq_op_call *call, kq_window *window, bool rounds_up)
{
    for (int i = 0; i < window->rank; i++) {
        kq_window_axis *axis = &window->axes[i];
        if (window->padding >= KQ_PADS_SAME_UPPER) {
            int64_t last_start = (axis->size - 1) / axis->stride * axis->stride;
            kq_window_share_padding(window, axis,
                                    MAX(last_start + kq_window_extent(axis) - axis->size, 0));
        }
        int64_t room = axis->before + axis->size + axis->after - kq_window_extent(axis);
        if (rounds_up && window->padding == KQ_PADS_GIVEN)
            room += axis->stride - 1;
        if (room < 0 || axis->size < 1)
            return kq_refuse(call->build, "expected room for a window on axis %d, got shape %s",
                             i + 2, kq_shape_text((kq_shape[]){kq_input_at(call, 0).shape}).text);
        axis->count = room / axis->stride + 1;
        if (rounds_up && (axis->count - 1) * axis->stride >= axis->before + axis->size)
            axis->count--;
    }
    return true;
}

kq_view kq_window_cover(kq_builder *build, const kq_window *window, kq_view x, kq_number fill)
{
    kq_shape reached = x.shape;
    for (int i = 0; i < window->rank; i++) {
        const kq_window_axis *axis = &window->axes[i];
        reached.dims[i + 2] = (axis->count - 1) * axis->stride + kq_window_extent(axis);
        int64_t skipped = CLAMP(-axis->before, 0, axis->size);
        int64_t end = CLAMP(reached.dims[i + 2] - axis->before, skipped, axis->size);
        x = kq_slice(x, i + 2, skipped, end - skipped, 1);
    }
    if (kq_shape_equal(&x.shape, &reached))
        return x;
    kq_view covered = kq_new_tensor_like(build, x.dtype, reached, x);
    kq_view inner = covered;
    for (int axis = 2; axis < reached.rank && !build->failed; axis++) {
        int64_t start = CLAMP(window->axes[axis - 2].before, 0, reached.dims[axis]);
        int64_t end = start + x.shape.dims[axis];
        kq_assign(build, kq_slice(inner, axis, 0, start, 1), kq_scalar(x.dtype, fill));
        kq_assign(build, kq_slice(inner, axis, end, reached.dims[axis] - end, 1),
                  kq_scalar(x.dtype, fill));
        inner = kq_slice(inner, axis, start, end - start, 1);
    }
    kq_assign(build, inner, x);
    return covered;
}

kq_view kq_window_unfold(kq_builder *build, const kq_window *window, kq_view covered)
{
    kq_view windows = covered;
    windows.shape.rank += window->rank;
    for (int i = 0; i < window->rank; i++) {
        const kq_window_axis *axis = &window->axes[i];
        int inner = covered.shape.rank + i;
        windows.shape.dims[inner] = axis->kernel;
        windows.strides[inner] = axis->kernel > 1 ? covered.strides[i + 2] * axis->dilation : 0;
        windows = kq_slice(windows, i + 2, 0, axis->count, axis->stride);
    }
    build->failed = build->failed || !kq_shape_check(&windows.shape, build->err);
    return windows;
}
