#include "kernels/ops/layers.h"
#include "kernels/ops/lowerings.h"

enum {
    MOST_TAPS = 9 /* of a window that one map combines */
};

static unsigned kernel_axes(const kq_window *window)
{
    return ((1U << window->rank) - 1) << (window->rank + 2);
}

static kq_view unfold(kq_builder *build, const kq_window *window, kq_view x, kq_number fill)
{
    return kq_window_unfold(build, window, kq_window_cover(build, window, x, fill));
}

static kq_view combine(kq_builder *build, const kq_window *window, kq_formula formula,
                       kq_view windows)
{
    unsigned axes = kernel_axes(window);
    kq_shape kernel = kq_drop_axes(windows, ~axes).shape;
    int64_t taps = kq_shape_count(&kernel);
    if (build->failed)
        return kq_drop_axes(windows, axes);
    if (taps > MOST_TAPS)
        return kq_drop_axes(kq_reduce(build, formula, windows, axes), axes);
    kq_view total = kq_drop_axes(windows, axes);
    for (int64_t tap = 1; tap < taps; tap++) {
        kq_view next = windows;
        for (int64_t rest = tap, i = window->rank - 1; i >= 0; rest /= kernel.dims[i--])
            next = kq_slice(next, window->rank + 2 + (int)i, rest % kernel.dims[i], 1, 1);
        total = kq_binary(build, formula, total, kq_drop_axes(next, axes));
    }
    return total;
}

static bool read_window(kq_op_call *call, kq_window *window)
{
    return kq_window_read(call, kq_input_at(call, 0), NULL, window) &&
           kq_window_fit(call, window, kq_attr_flag(call, "ceil_mode", false));
}

/* Each element's flat position, with the window's axes counted in either order. */
static kq_view flat_positions(kq_builder *build, kq_shape shape, bool by_columns)
{
    int order[KQ_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        order[axis] = by_columns && axis >= 2 ? shape.rank + 1 - axis : axis;
    kq_shape stored = kq_permute((kq_view){.shape = shape}, order).shape;
    kq_view positions = kq_positions(build, kq_shape_count(&shape));
    return kq_permute(kq_reshape(build, positions, stored), order);
}

static kq_view find_maxima(kq_op_call *call, const kq_window *window, kq_view windows, kq_view most)
{
    kq_builder *build = call->build;
    kq_shape shape = kq_input_at(call, 0).shape;
    kq_view each = kq_insert_axes(build, most, most.shape.rank, window->rank);
    kq_view hits = kq_binary(build, KQ_Equal, windows, each);
    hits = kq_binary(build, KQ_Add, hits, kq_unary(build, KQ_IsNaN, windows));
    kq_view places = unfold(build, window, flat_positions(build, shape, false), INT32_MAX);
    places = combine(build, window, KQ_Min,
                     kq_where(build, hits, places, kq_scalar(KQ_INT64, INT32_MAX)));
    if (!kq_attr_flag(call, "storage_order", false) || build->failed)
        return places;
    kq_view table = kq_copy(build, flat_positions(build, shape, true));
    places = kq_with_number(build, KQ_Min, places, MAX(kq_shape_count(&shape) - 1, 0));
    return kq_take(build, kq_drop_axes(table, ~0U), places);
}

void kq_lower_max_pool(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_window window;
    if (!read_window(call, &window))
        return;
    kq_view windows = unfold(call->build, &window, x, kq_fold_identity(KQ_Max, x.dtype));
    kq_view most = combine(call->build, &window, KQ_Max, windows);
    kq_set_output(call, 0, most);
    if (kq_has_output(call, 1))
        kq_set_output(call, 1, find_maxima(call, &window, windows, most));
}

/* How many elements each window averages. With ceil_mode, a window may hang over the padding.
 * PyTorch never counts that part. ONNX counts it as padding where the axis is dilated. */
static kq_view count_taps(kq_op_call *call, kq_window window, kq_dtype dtype)
{
    kq_shape shape = {window.rank + 2, {1, 1}};
    bool counts_padding = kq_attr_flag(call, "count_include_pad", false);
    for (int i = 0; i < window.rank; i++) {
        kq_window_axis *axis = &window.axes[i];
        if (counts_padding) {
            axis->size += axis->before + axis->after + (axis->dilation > 1 ? axis->stride : 0);
            axis->before = 0;
        }
        shape.dims[i + 2] = axis->size;
    }
    kq_view ones = kq_expand(call->build, kq_scalar(dtype, 1), shape);
    return call->build->failed
               ? ones
               : combine(call->build, &window, KQ_Add, unfold(call->build, &window, ones, 0));
}

void kq_lower_average_pool(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_widen(build, kq_input_at(call, 0));
    kq_window window;
    if (!read_window(call, &window))
        return;
    kq_view counts = count_taps(call, window, x.dtype);
    kq_view sums = combine(build, &window, KQ_Add, unfold(build, &window, x, 0));
    kq_view means = kq_binary(build, KQ_Div, sums, counts);
    kq_set_output(call, 0, kq_cast(build, means, kq_input_at(call, 0).dtype));
}

void kq_lower_global_pool(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    if (!kq_expect_rank(call, x, 3, KQ_MAX_RANK))
        return;
    unsigned axes = (1U << x.shape.rank) - (1U << 2);
    kq_set_output(call, 0,
                  call->step->op->formula == KQ_Max ? kq_reduce(call->build, KQ_Max, x, axes)
                                                    : kq_mean(call->build, x, axes));
}
