#include "kernels/ops/layers.h"
#include "kernels/ops/lowerings.h"

static kq_view channels_last(kq_view x)
{
    return kq_move_axis(x, 1, x.shape.rank - 1);
}

static kq_view channels_first(kq_view x)
{
    return kq_move_axis(x, x.shape.rank - 1, 1);
}

static kq_shape result_shape(const kq_window *window, kq_view x, kq_view weights)
{
    kq_shape shape = {window->rank + 2, {x.shape.dims[0]}};
    for (int i = 0; i < window->rank; i++)
        shape.dims[i + 1] = window->axes[i].count;
    shape.dims[window->rank + 1] = weights.shape.dims[0];
    return shape;
}

/* Serves any convolution: each window becomes a row of a matrix product. */
static kq_view multiply_windows(kq_builder *build, const kq_window *window, kq_view x,
                                kq_view weights, int64_t groups)
{
    kq_shape shape = result_shape(window, x, weights);
    kq_view windows = kq_window_unfold(build, window, kq_window_cover(build, window, x, 0));
    if (build->failed)
        return x;
    bool goes_last = groups == 1 && kq_is_contiguous(channels_last(weights));
    windows = goes_last ? channels_last(windows) : kq_move_axis(windows, 1, window->rank + 1);
    weights = goes_last ? channels_last(weights) : weights;
    int64_t features = weights.shape.dims[0];
    int64_t depth = kq_shape_count(&weights.shape) / features;
    kq_shape rows = {3, {kq_shape_count(&shape) / features, groups, depth}};
    kq_view left = kq_move_axis(kq_reshape(build, windows, rows), 1, 0);
    kq_view right = kq_reshape(build, weights, (kq_shape){3, {groups, features / groups, depth}});
    kq_view sums = kq_move_axis(kq_multiply(build, left, kq_transposed(right)), 0, 1);
    return channels_first(kq_reshape(build, sums, shape));
}

/* Patches that do not overlap are a plain product, which is quicker for few channels. */
static bool suits_library(const kq_builder *build, const kq_window *window, kq_view x,
                          kq_view weights)
{
    const kq_window_axis *last = &window->axes[window->rank - 1];
    bool are_patches = last->kernel > 1 && last->kernel == last->stride && x.shape.dims[1] % 8;
    return window->rank <= 2 && x.dtype != KQ_FLOAT64 && !are_patches &&
           kq_is_aligned_weight(build, channels_last(weights));
}

static kq_view call_library(kq_builder *build, const kq_window *window, kq_view x, kq_view weights,
                            int64_t groups)
{
    bool is_even = true;
    for (int i = 0; i < window->rank; i++)
        is_even &= window->axes[i].before == window->axes[i].after;
    x = is_even ? x : kq_window_cover(build, window, x, 0);
    kq_convolution conv = {.images = x.shape.dims[0],
                           .channels = x.shape.dims[1],
                           .features = weights.shape.dims[0],
                           .groups = groups};
    for (int i = 0; i < 2; i++) {
        int given = i + window->rank - 2;
        kq_window_axis axis = {.kernel = 1, .stride = 1, .dilation = 1, .count = 1};
        axis = given < 0 ? axis : window->axes[given];
        conv.size[i] = given < 0 ? 1 : x.shape.dims[given + 2];
        conv.kernel[i] = axis.kernel;
        conv.stride[i] = axis.stride;
        conv.dilation[i] = axis.dilation;
        conv.padding[i] = is_even ? axis.before : 0;
        conv.count[i] = axis.count;
    }
    kq_node *node = kq_new_layer(build, KQ_NODE_CONVOLUTION, kq_dense(build, channels_last(x)),
                                 channels_last(weights), result_shape(window, x, weights));
    node->convolution = conv;
    return channels_first(node->operands[KQ_RESULT].view);
}

static void convolve(kq_op_call *call, const kq_window *window, kq_view x, kq_view weights,
                     int64_t groups)
{
    kq_builder *build = call->build;
    bool uses_library =
        call->step->op->needs == KQ_NEEDS_DNN && suits_library(build, window, x, weights);
    kq_view y = uses_library ? call_library(build, window, x, weights, groups)
                             : multiply_windows(build, window, x, weights, groups);
    if (kq_has_input(call, 2) && kq_expect_dtype(call, kq_input_at(call, 2), x.dtype) &&
        kq_expect_shape(call, kq_input_at(call, 2), (kq_shape){1, {weights.shape.dims[0]}})) {
        kq_view bias = kq_cast(build, kq_input_at(call, 2), y.dtype);
        y = kq_add(build, y, kq_insert_axes(build, bias, 1, window->rank));
    }
    kq_set_output(call, 0, kq_cast(build, y, x.dtype));
}

/* Returns 0 if the step is refused. */
static int64_t count_groups(kq_op_call *call, bool is_transposed)
{
    kq_shape x = kq_input_at(call, 0).shape;
    kq_shape weights = kq_input_at(call, 1).shape;
    int64_t groups = kq_attr_integer(call, "group", 1);
    if (groups >= 1 && kq_shape_count(&weights) > 0 && weights.dims[0] % groups == 0 &&
        x.dims[1] == (is_transposed ? weights.dims[0] : weights.dims[1] * groups))
        return groups;
    kq_build_error(call->build, "expected weights and a group that suit shape %s, got %s and %lld",
                   kq_shape_text(&x).text, kq_shape_text(&weights).text, (long long)groups);
    return 0;
}

void kq_lower_conv(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_view weights = kq_input_at(call, 1);
    kq_window window;
    if (!kq_window_read(call, x, &weights, &window) || !kq_window_fit(call, &window, false))
        return;
    int64_t groups = count_groups(call, false);
    if (groups)
        convolve(call, &window, x, weights, groups);
}

/* Puts stride - 1 zeros after each element of an axis. */
static kq_view spread(kq_builder *build, kq_view x, int axis, int64_t stride)
{
    kq_shape shape = x.shape;
    shape.dims[axis] *= stride;
    kq_view padded = kq_resize(build, kq_insert_axis(build, x, axis + 1), axis + 1, stride);
    return kq_reshape(build, padded, shape);
}

/* Rewrites the window as that of a plain convolution over the spread input. */
static void turn_window(kq_op_call *call, kq_window *window)
{
    kq_integers extra = kq_window_attr(call, "output_padding", window->rank, 0);
    kq_integers wanted = kq_window_attr(call, "output_shape", window->rank, 1);
    for (int i = 0; i < window->rank; i++) {
        kq_window_axis *axis = &window->axes[i];
        int64_t full = (axis->size - 1) * axis->stride + kq_window_extent(axis) + extra.at[i];
        axis->count = full - axis->before - axis->after;
        if (kq_attr(call, "output_shape") || window->padding >= KQ_PADS_SAME_UPPER) {
            axis->count = kq_attr(call, "output_shape") ? wanted.at[i] : axis->size * axis->stride;
            kq_window_share_padding(window, axis, MAX(full - axis->count, 0));
        }
        if (axis->count < 1 || axis->size < 1)
            kq_refuse_attr(call, "pads", "ones that leave an output");
        axis->before = kq_window_extent(axis) - 1 - axis->before;
        axis->size *= axis->stride;
        axis->stride = 1;
    }
}

void kq_lower_conv_transpose(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    kq_view weights = kq_input_at(call, 1);
    kq_window window;
    int64_t groups = kq_window_read(call, x, &weights, &window) ? count_groups(call, true) : 0;
    if (!groups)
        return;
    for (int i = 0; i < window.rank; i++) {
        x = spread(build, x, i + 2, window.axes[i].stride);
        weights = kq_flip(weights, i + 2);
    }
    turn_window(call, &window);
    kq_shape turned = weights.shape;
    turned.dims[0] = weights.shape.dims[1] * groups;
    turned.dims[1] = weights.shape.dims[0] / groups;
    kq_shape split = kq_insert_axis(build, weights, 0).shape;
    split.dims[0] = groups;
    split.dims[1] /= groups;
    weights = kq_reshape(build, kq_move_axis(kq_reshape(build, weights, split), 2, 1), turned);
    if (!build->failed)
        convolve(call, &window, x, weights, groups);
}
