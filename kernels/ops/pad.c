#include <inttypes.h>

#include "kernels/ops/lowerings.h"

typedef enum {
    CONSTANT,
    REFLECT,
    EDGE,
    WRAP,
} pad_mode;

typedef struct {
    kq_builder *build;
    pad_mode mode;
    kq_view fill;
    int axis;
} padding;

/* The first `width` elements that follow x. They come from one pass over it at most. */
static kq_view margin_after(const padding *pad, pad_mode mode, kq_view x, int64_t width)
{
    int64_t last = x.shape.dims[pad->axis] - 1;
    kq_shape shape = x.shape;
    shape.dims[pad->axis] = width;
    if (mode == CONSTANT)
        return kq_expand(pad->build, pad->fill, shape);
    if (mode == WRAP)
        return kq_slice(x, pad->axis, 0, width, 1);
    if (mode == EDGE)
        return kq_slice(x, pad->axis, last, width, 0);
    return kq_slice(x, pad->axis, last - 1, width, -1);
}

/* Margins wider than x grow in rounds. Each but the last adds whole periods, and so keeps the
 * pattern. */
static kq_view pad_axis(const padding *pad, kq_view x, int64_t before, int64_t after)
{
    int axis = pad->axis;
    int64_t wanted = before + x.shape.dims[axis] + after;
    if (pad->mode != CONSTANT && x.shape.dims[axis] == 0 && wanted > 0)
        kq_build_error(pad->build, "expected elements to pad axis %d with, got shape %s", axis,
                       kq_shape_text(&x.shape).text);
    pad_mode mode = pad->mode == REFLECT && x.shape.dims[axis] == 1 ? EDGE : pad->mode;
    int64_t start = 0; /* of the original, in x */
    int64_t length = x.shape.dims[axis];
    while (!pad->build->failed && (start < before || x.shape.dims[axis] - start - length < after)) {
        int64_t reach = x.shape.dims[axis] - (mode == REFLECT);
        bool is_last = mode == CONSTANT || mode == EDGE ||
                       MAX(before - start, after - (x.shape.dims[axis] - start - length)) <= reach;
        int64_t left = is_last ? before - start : reach;
        int64_t right = is_last ? after - (x.shape.dims[axis] - start - length) : reach;
        kq_view parts[] = {kq_flip(margin_after(pad, mode, kq_flip(x, axis), MAX(left, 0)), axis),
                           x, margin_after(pad, mode, x, MAX(right, 0))};
        x = kq_concat(pad->build, parts, G_N_ELEMENTS(parts), axis);
        start += MAX(left, 0);
    }
    return kq_slice(x, axis, start - before, wanted, 1);
}

/* Negative amounts cut elements off, before any are added. A cut may run on into a margin. */
static kq_view crop_and_pad(const padding *pad, kq_view x, int64_t before, int64_t after)
{
    int64_t length = x.shape.dims[pad->axis];
    if (MIN(before, after) < -KQ_MAX_ELEMENTS || MAX(before, after) > KQ_MAX_ELEMENTS ||
        before + length + after < 0) {
        kq_build_error(pad->build,
                       "expected pads that suit axis %d of shape %s, got %" PRId64 " and %" PRId64,
                       pad->axis, kq_shape_text(&x.shape).text, before, after);
        return x;
    }
    int64_t kept = length + MIN(before, 0) + MIN(after, 0);
    if (kept < 0)
        return pad_axis(pad, kq_slice(x, pad->axis, 0, 0, 1), 0, before + length + after);
    x = kq_slice(x, pad->axis, -MIN(before, 0), kept, 1);
    return pad_axis(pad, x, MAX(before, 0), MAX(after, 0));
}

void kq_lower_pad(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_integers pads = kq_known_integers(call, 1);
    kq_integers axes = kq_known_integers(call, 3);
    for (; !kq_has_input(call, 3) && axes.count < x.shape.rank; axes.count++)
        axes.at[axes.count] = axes.count;
    padding pad = {
        .build = call->build,
        .mode = kq_attr_choice(call, "mode", KQ_FIELDS("constant", "reflect", "edge", "wrap")),
        .fill = kq_has_input(call, 2) ? kq_input_at(call, 2) : kq_scalar(x.dtype, 0),
    };
    kq_expect_dtype(call, pad.fill, x.dtype);
    kq_axes_mask(call, &axes, x.shape.rank);
    if (kq_shape_count(&pad.fill.shape) != 1)
        kq_build_error(call->build, "expected one constant value, got shape %s",
                       kq_shape_text(&pad.fill.shape).text);
    if (pads.count != 2 * axes.count)
        kq_build_error(call->build, "expected %d pads, got %d", 2 * axes.count, pads.count);
    for (int i = 0; i < axes.count && !call->build->failed; i++) {
        pad.axis = kq_axis(call, axes.at[i], x.shape.rank);
        x = crop_and_pad(&pad, x, pads.at[i], pads.at[i + axes.count]);
    }
    kq_set_output(call, 0, x);
}
