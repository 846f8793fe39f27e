/* Signals here run along the last axis but one. The last holds 1 (real) or 2 (complex) numbers. */
#include <inttypes.h>

#include "kernels/ops/lowerings.h"

static int time_axis(kq_view x)
{
    return x.shape.rank - 2;
}

static int part_axis(kq_view x)
{
    return x.shape.rank - 1;
}

static bool is_real(kq_view x)
{
    return x.shape.dims[part_axis(x)] == 1;
}

/* For other lengths a library may pack two real rows into one complex row, and so mix jobs. */
static bool suits_real_transform(int64_t length)
{
    static const int64_t factors[] = {2, 3, 5, 7};
    int64_t rest = length;
    for (size_t i = 0; i < G_N_ELEMENTS(factors); i++)
        while (rest % factors[i] == 0)
            rest /= factors[i];
    return length % 2 == 0 && length > 2 && rest == 1;
}

static kq_view forward(kq_builder *build, kq_view x, bool onesided)
{
    int64_t length = x.shape.dims[time_axis(x)];
    int64_t bins = onesided ? length / 2 + 1 : length;
    bool real = onesided && suits_real_transform(length);
    x = kq_dense(build, real ? x : kq_resize(build, x, part_axis(x), 2));
    kq_shape shape = x.shape;
    shape.dims[time_axis(x)] = real ? bins : length;
    shape.dims[part_axis(x)] = 2;
    kq_view spectrum = kq_new_tensor(build, KQ_FLOAT32, shape);
    kq_node *node = kq_new_node(build, KQ_NODE_FOURIER, shape);
    int64_t rows = kq_shape_count(&x.shape) / (real ? length : 2 * length);
    node->fourier = (kq_fourier){.rows = rows, .length = length, .real = real};
    kq_node_add_operand(node, x, false);
    kq_node_add_operand(node, spectrum, true);
    return kq_slice(spectrum, time_axis(x), 0, bins, 1);
}

/* The forward transform, with real and imaginary parts swapped before and after. */
static kq_view inverse(kq_builder *build, kq_view x)
{
    int parts = part_axis(x);
    kq_view swapped = forward(build, kq_flip(kq_resize(build, x, parts, 2), parts), false);
    return kq_with_number(build, KQ_Div, kq_flip(swapped, parts), x.shape.dims[time_axis(x)]);
}

/* The real signal whose spectrum starts with x. The rest is x's mirror image, conjugated. */
static kq_view inverse_of_half(kq_builder *build, kq_view x, int64_t length)
{
    int time = time_axis(x);
    int parts = part_axis(x);
    int64_t missing = (length - 1) / 2;
    x = kq_resize(build, x, time, length - missing);
    kq_view mirror = kq_slice(x, time, missing, missing, -1);
    kq_view conjugate[] = {kq_slice(mirror, parts, 0, 1, 1),
                           kq_unary(build, KQ_Neg, kq_slice(mirror, parts, 1, 1, 1))};
    kq_view halves[] = {x, kq_concat(build, conjugate, 2, parts)};
    return kq_slice(inverse(build, kq_concat(build, halves, 2, time)), parts, 0, 1, 1);
}

static bool check_signal(kq_op_call *call, kq_view x, int least_rank, int most_rank)
{
    if (!kq_expect_dtype(call, x, KQ_FLOAT32) || !kq_expect_rank(call, x, least_rank, most_rank))
        return false;
    return is_real(x) || x.shape.dims[part_axis(x)] == 2 ||
           kq_refuse(call->build, "expected a last axis of 1 (real) or 2 (complex), got shape %s",
                     kq_shape_text(&x.shape).text);
}

static bool check_length(kq_op_call *call, const char *what, int64_t length, int64_t most)
{
    if (length < 1 || length > most)
        kq_build_error(call->build, "expected a %s from 1 to %" PRId64 ", got %" PRId64, what, most,
                       length);
    return !call->build->failed;
}

static bool read_onesided(kq_op_call *call, kq_view x, bool is_inverse, bool fallback)
{
    bool onesided = kq_attr_flag(call, "onesided", fallback);
    if (onesided && is_real(x) == is_inverse)
        kq_build_error(call->build, "onesided: expected a %s input, got shape %s",
                       is_inverse ? "complex" : "real", kq_shape_text(&x.shape).text);
    return onesided;
}

void kq_lower_dft(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    if (!check_signal(call, x, 2, KQ_MAX_RANK))
        return;
    int axis = kq_axis(call, kq_known_integer(call, 2, -2), x.shape.rank);
    if (axis == part_axis(x))
        kq_build_error(build, "expected an axis before the last, got %d", axis);
    bool is_inverse = kq_attr_flag(call, "inverse", false);
    bool onesided = read_onesided(call, x, is_inverse, false);
    int64_t given = x.shape.dims[axis];
    int64_t length = kq_known_integer(call, 1, is_inverse && onesided ? 2 * (given - 1) : given);
    if (!check_length(call, "transform length", length, KQ_MAX_ELEMENTS))
        return;
    int time = time_axis(x);
    x = kq_move_axis(x, axis, time);
    if (is_inverse && onesided)
        x = inverse_of_half(build, x, length);
    else if (is_inverse)
        x = inverse(build, kq_resize(build, x, time, length));
    else
        x = forward(build, kq_resize(build, x, time, length), onesided);
    kq_set_output(call, 0, kq_move_axis(x, time, axis));
}

void kq_lower_stft(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    bool has_window = kq_has_input(call, 2);
    kq_view window = has_window ? kq_input_at(call, 2) : x;
    if (!check_signal(call, x, 3, 3) || (has_window && !kq_expect_rank(call, window, 1, 1)))
        return;
    int64_t samples = x.shape.dims[1];
    int64_t hop = kq_known_integer(call, 1, 1);
    int64_t length = kq_known_integer(call, 3, has_window ? window.shape.dims[0] : samples);
    bool onesided = read_onesided(call, x, false, true);
    if (has_window && window.shape.dims[0] != length)
        kq_build_error(build, "expected a window as long as a frame, %" PRId64 ", got %s", length,
                       kq_shape_text(&window.shape).text);
    if (!check_length(call, "frame length", length, samples) ||
        !check_length(call, "frame step", hop, KQ_MAX_ELEMENTS))
        return;
    kq_view frames = kq_insert_axis(build, kq_slice(x, 1, 0, (samples - length) / hop + 1, hop), 2);
    frames.shape.dims[2] = length;
    frames.strides[2] = x.strides[1];
    if (has_window)
        frames = kq_binary(build, KQ_Mul, frames, kq_insert_axis(build, window, 1));
    kq_set_output(call, 0, forward(build, frames, onesided));
}
