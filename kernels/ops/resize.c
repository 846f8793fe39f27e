/* Resize, one axis at a time. Coordinates and weights are float64 maps over one axis alone. */
#include <math.h>

#include "kernels/ops/lowerings.h"

enum {
    NEAREST,
    LINEAR,
    CUBIC,
};

enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    CROP,
};

typedef struct {
    int axis;
    int64_t old_length;
    int64_t length;
    double scale;
    double start; /* of the region, as fractions */
    double end;
} stretch;

static kq_view reals(kq_builder *build, int64_t count)
{
    return kq_cast(build, kq_positions(build, count), KQ_FLOAT64);
}

/* (x + before) * times / over + after */
static kq_view remap(kq_builder *build, kq_view x, double before, double times, double over,
                     double after)
{
    x = kq_with_number(build, KQ_Mul, kq_with_number(build, KQ_Add, x, before), times);
    return kq_with_number(build, KQ_Add, kq_with_number(build, KQ_Div, x, over), after);
}

/* Where each new element lies among the old ones. */
static kq_view coordinates(kq_builder *build, const stretch *self, int mapping)
{
    kq_view x = reals(build, self->length);
    double last = (double)self->old_length - 1;
    double gaps = (double)self->length - 1;
    double exact = self->scale * (double)self->old_length;
    switch (mapping) {
    case ASYMMETRIC:
        return remap(build, x, 0, 1, self->scale, 0);
    case ALIGN_CORNERS:
        return remap(build, x, 0, last, fmax(gaps, 1), 0);
    case CROP:
        if (gaps == 0)
            return remap(build, x, 0, 0, 1, (self->start + self->end) * last / 2);
        return remap(build, x, 0, (self->end - self->start) * last, gaps, self->start * last);
    case HALF_PIXEL_SYMMETRIC:
        return remap(build, x, 0.5, 1, self->scale,
                     (last + 1) / 2 * (1 - (double)self->length / exact) - 0.5);
    default:
        if (mapping == PYTORCH_HALF_PIXEL && self->length == 1)
            return x;
        return remap(build, x, 0.5, 1, self->scale, -0.5);
    }
}

static kq_view is_inside(kq_builder *build, const stretch *self, kq_view places)
{
    kq_view is_low = kq_with_number(build, KQ_LessOrEqual, places, self->old_length - 1);
    return kq_binary(build, KQ_Mul, is_low, kq_with_number(build, KQ_GreaterOrEqual, places, 0));
}

/* Lines a tensor's first axis up with the stretched one. */
static kq_view along(kq_builder *build, const stretch *self, kq_view line, int rank)
{
    return kq_insert_axes(build, line, 1, rank - 1 - self->axis);
}

static kq_view take_clamped(kq_builder *build, const stretch *self, kq_view x, kq_view places)
{
    places = kq_with_number(build, KQ_Max, kq_cast(build, places, KQ_INT64), 0);
    places = kq_with_number(build, KQ_Min, places, self->old_length - 1);
    return kq_take_along(build, x, self->axis, places);
}

static kq_view pick_nearest(kq_op_call *call, const stretch *self, kq_view x, kq_view centres)
{
    static const struct {
        double shift;
        kq_formula rounding;
    } modes[] = {{-0.5, KQ_Ceil}, {0.5, KQ_Floor}, {0, KQ_Floor}, {0, KQ_Ceil}};
    kq_builder *build = call->build;
    int mode =
        kq_attr_choice(call, "nearest_mode",
                       KQ_FIELDS("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    kq_view places = kq_with_number(build, KQ_Add, centres, modes[mode].shift);
    places = kq_unary(build, modes[mode].rounding, places);
    return take_clamped(build, self, x, along(build, self, places, x.shape.rank));
}

static kq_view polynomial(kq_builder *build, kq_view x, const double coefficients[4])
{
    kq_view sum = kq_scalar(x.dtype, coefficients[0]);
    for (int i = 1; i < 4; i++)
        sum = kq_with_number(build, KQ_Add, kq_binary(build, KQ_Mul, sum, x), coefficients[i]);
    return sum;
}

static kq_view filter(kq_op_call *call, int mode, kq_view distances)
{
    kq_builder *build = call->build;
    if (mode == LINEAR)
        return kq_unary(build, KQ_Relu, remap(build, distances, -1, -1, 1, 0));
    double a = kq_attr_number(call, "cubic_coeff_a", -0.75);
    distances = kq_with_number(build, KQ_Min, distances, 2);
    kq_view near = polynomial(build, distances, (double[]){a + 2, -(a + 3), 0, 1});
    kq_view far = polynomial(build, distances, (double[]){a, -5 * a, 8 * a, -4 * a});
    return kq_where(build, kq_with_number(build, KQ_LessOrEqual, distances, 1), near, far);
}

static kq_view interpolate(kq_op_call *call, const stretch *self, int mode, kq_view x,
                           kq_view centres)
{
    kq_builder *build = call->build;
    int rank = x.shape.rank;
    double narrowing = kq_attr_flag(call, "antialias", false) ? fmin(self->scale, 1) : 1;
    int64_t reach = (int64_t)ceil((mode == CUBIC ? 2 : 1) / narrowing);
    kq_view taps = kq_with_number(build, KQ_Add, reals(build, 2 * reach), 1 - reach);
    centres = kq_insert_axis(build, centres, 1);
    kq_view places = kq_binary(build, KQ_Add, kq_unary(build, KQ_Floor, centres), taps);
    kq_view distances = kq_unary(build, KQ_Abs, kq_binary(build, KQ_Sub, places, centres));
    kq_view weights = filter(call, mode, kq_with_number(build, KQ_Mul, distances, narrowing));
    if (kq_attr_flag(call, "exclude_outside", false))
        weights = kq_binary(build, KQ_Mul, weights, is_inside(build, self, places));
    weights = kq_binary(build, KQ_Div, weights, kq_reduce(build, KQ_Add, weights, 1U << 1));
    weights = along(build, self, kq_cast(build, weights, x.dtype), rank);
    kq_view near =
        take_clamped(build, self, kq_insert_axis(build, x, rank), along(build, self, places, rank));
    kq_view terms = kq_binary(build, KQ_Mul, near, weights);
    return build->failed ? x
                         : kq_drop_axes(kq_reduce(build, KQ_Add, terms, 1U << rank), 1U << rank);
}

static void keep_aspect(kq_op_call *call, stretch *stretches, int count)
{
    int policy = kq_attr_choice(call, "keep_aspect_ratio_policy",
                                KQ_FIELDS("stretch", "not_larger", "not_smaller"));
    double scale = stretches[0].scale;
    for (int i = 1; i < count; i++)
        scale = policy == 1 ? fmin(scale, stretches[i].scale) : fmax(scale, stretches[i].scale);
    for (int i = 0; policy && i < count; i++) {
        stretches[i].scale = scale;
        stretches[i].length = (int64_t)(scale * (double)stretches[i].old_length + 0.5);
    }
}

static int read_stretches(kq_op_call *call, bool crops, stretch stretches[KQ_MAX_RANK])
{
    kq_shape shape = kq_input_at(call, 0).shape;
    kq_number region[KQ_MAX_KNOWN] = {0};
    kq_number factors[KQ_MAX_KNOWN] = {0};
    kq_integers axes = {shape.rank, {0, 1, 2, 3, 4, 5, 6, 7}};
    axes = kq_attr(call, "axes") ? kq_attr_integers(call, "axes") : axes;
    kq_axes_mask(call, &axes, shape.rank);
    bool has_sizes = kq_has_input(call, 3);
    if (kq_known_reals(call, has_sizes ? 3 : 2, factors) != axes.count ||
        (crops && kq_known_reals(call, 1, region) != 2 * axes.count))
        kq_build_error(call->build, "expected scales or sizes, and any roi, for %d axes",
                       axes.count);
    for (int i = 0; i < axes.count && !call->build->failed; i++) {
        stretch *self = &stretches[i];
        *self = (stretch){.axis = kq_axis(call, axes.at[i], shape.rank)};
        self->old_length = shape.dims[self->axis];
        self->start = crops ? (double)region[i] : 0;
        self->end = crops ? (double)region[i + axes.count] : 1;
        self->scale = (double)factors[i] / (has_sizes ? (double)self->old_length : 1);
        double length = has_sizes ? (double)factors[i] : self->scale * (double)self->old_length;
        if (length >= 1 && length <= KQ_MAX_ELEMENTS && self->old_length > 0)
            self->length = (int64_t)length;
        else
            kq_build_error(call->build, "expected elements on axis %d before and after",
                           self->axis);
    }
    if (has_sizes && axes.count && !call->build->failed)
        keep_aspect(call, stretches, axes.count);
    return call->build->failed ? 0 : axes.count;
}

static kq_view round_to_integers(kq_builder *build, kq_view x, kq_dtype dtype)
{
    x = kq_with_number(build, KQ_Max, kq_unary(build, KQ_Round, x),
                       kq_fold_identity(KQ_Max, dtype));
    return kq_with_number(build, KQ_Min, x, kq_fold_identity(KQ_Min, dtype));
}

void kq_lower_resize(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    kq_dtype dtype = x.dtype;
    int mode = kq_attr_choice(call, "mode", KQ_FIELDS("nearest", "linear", "cubic"));
    int mapping =
        kq_attr_choice(call, "coordinate_transformation_mode",
                       KQ_FIELDS("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                 "align_corners", "asymmetric", "tf_crop_and_resize"));
    stretch stretches[KQ_MAX_RANK] = {0};
    int count = read_stretches(call, mapping == CROP, stretches);
    kq_view is_covered = kq_scalar(KQ_FLOAT64, 1);
    x = mode == NEAREST || dtype == KQ_FLOAT64 ? x : kq_cast(build, x, KQ_FLOAT32);
    for (const stretch *self = stretches; self < stretches + count && !build->failed; self++) {
        if (self->scale == 1 && self->start == 0 && self->end == 1)
            continue;
        kq_view centres = coordinates(build, self, mapping);
        kq_view inside = along(build, self, is_inside(build, self, centres), x.shape.rank);
        is_covered = kq_binary(build, KQ_Mul, is_covered, inside);
        x = mode == NEAREST ? pick_nearest(call, self, x, centres)
                            : interpolate(call, self, mode, x, centres);
    }
    if (mapping == CROP) {
        kq_view outside = kq_scalar(KQ_FLOAT64, kq_attr_number(call, "extrapolation_value", 0));
        x = kq_where(build, is_covered, x, kq_cast(build, outside, x.dtype));
    }
    if (mode != NEAREST && kq_dtype_kind(dtype) != 'f')
        x = round_to_integers(build, x, dtype);
    kq_set_output(call, 0, kq_cast(build, x, dtype));
}
