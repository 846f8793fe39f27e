#include "kernels/ops/layers.h"
#include "kernels/ops/lowerings.h"

enum {
    ONNX_FLOAT32 = 1,
    LONGEST_FUSED_ROW = 4096,
};

static unsigned axes_from(int first, int rank)
{
    return (1U << rank) - (1U << first);
}

kq_view kq_softmax(kq_builder *build, kq_view x, unsigned axes, bool logarithmic)
{
    x = kq_widen(build, x);
    kq_view shifted = kq_binary(build, KQ_Sub, x, kq_reduce(build, KQ_Max, x, axes));
    kq_view powers = kq_unary(build, KQ_Exp, shifted);
    if (!logarithmic)
        return kq_binary(build, KQ_Div, powers, kq_reduce(build, KQ_Add, powers, axes));
    /* The 1 of a maximum stays out of the sum, where it would swamp small terms. */
    kq_view is_most = kq_with_number(build, KQ_Equal, shifted, 0);
    kq_view ties = kq_with_number(build, KQ_Sub, kq_reduce(build, KQ_Add, is_most, axes), 1);
    kq_view others = kq_where(build, is_most, kq_scalar(x.dtype, 0), powers);
    kq_view rest = kq_binary(build, KQ_Add, kq_reduce(build, KQ_Add, others, axes), ties);
    return kq_binary(build, KQ_Sub, shifted, kq_unary(build, KQ_Log1p, rest));
}

static void lower_softmax(kq_op_call *call, bool logarithmic)
{
    kq_view x = kq_input_at(call, 0);
    int axis = kq_axis(call, kq_attr_integer(call, "axis", -1), x.shape.rank);
    bool flattens = kq_attr_flag(call, "flattens", false); /* as before opset 13 */
    unsigned axes = flattens ? axes_from(axis, x.shape.rank) : 1U << axis;
    kq_view result = kq_softmax(call->build, x, axes, logarithmic);
    kq_set_output(call, 0, kq_cast(call->build, result, x.dtype));
}

void kq_lower_softmax(kq_op_call *call)
{
    lower_softmax(call, false);
}

void kq_lower_log_softmax(kq_op_call *call)
{
    lower_softmax(call, true);
}

static double epsilon_of(kq_op_call *call)
{
    if (json_integer_value(kq_attr(call, "stash_type")) != ONNX_FLOAT32 &&
        kq_attr_dtype(call, "stash_type", KQ_FLOAT32) != KQ_FLOAT32)
        kq_refuse_attr(call, "stash_type", "\"float32\"");
    return kq_attr_number(call, "epsilon", 1e-5);
}

typedef struct {
    kq_view mean;
    kq_view variance;
    kq_view inverse; /* of the deviation */
} moments;

static moments measure(kq_builder *build, kq_view x, unsigned axes, bool centres)
{
    kq_view mean = centres ? kq_mean(build, x, axes) : kq_scalar(x.dtype, 0);
    kq_view centred = kq_binary(build, KQ_Sub, x, mean);
    return (moments){mean, kq_mean(build, kq_binary(build, KQ_Mul, centred, centred), axes)};
}

static kq_view standardize(kq_op_call *call, kq_view x, moments *found)
{
    kq_builder *build = call->build;
    kq_view variance = kq_with_number(build, KQ_Add, found->variance, epsilon_of(call));
    found->inverse = kq_unary(build, KQ_Reciprocal, kq_unary(build, KQ_Sqrt, variance));
    return kq_binary(build, KQ_Mul, kq_binary(build, KQ_Sub, x, found->mean), found->inverse);
}

static bool is_row_of_weights(const kq_op_call *call, size_t input, int first)
{
    kq_view x = kq_input_at(call, 0);
    kq_view row = kq_input_at(call, input);
    kq_shape tail = kq_drop_axes(x, (1U << first) - 1).shape;
    return row.dtype == x.dtype && kq_shape_equal(&row.shape, &tail) &&
           kq_is_aligned_weight(call->build, row);
}

static bool fuse_rows(kq_op_call *call, int first, bool centres)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    kq_view scale = kq_input_at(call, 1);
    int64_t length = kq_shape_count(&scale.shape);
    bool has_bias = kq_has_input(call, 2);
    if (x.dtype == KQ_FLOAT64 || kq_has_output(call, 1) || kq_has_output(call, 2) || length == 0 ||
        length % 8 || length > LONGEST_FUSED_ROW || !is_row_of_weights(call, 1, first) ||
        (has_bias && !is_row_of_weights(call, 2, first)))
        return false;
    kq_shape rows = {2, {kq_shape_count(&x.shape) / length, length}};
    kq_node *node = kq_new_layer(build, KQ_NODE_NORMALIZATION, kq_dense(build, x), scale, rows);
    node->normalization = (kq_normalization){(float)epsilon_of(call), centres};
    if (has_bias)
        node->epilogue.bias = kq_node_add_operand(node, kq_input_at(call, 2), false);
    kq_set_output(call, 0, kq_reshape(build, node->operands[KQ_RESULT].view, x.shape));
    return true;
}

static void normalize_rows(kq_op_call *call, bool centres)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    int first = kq_axis(call, kq_attr_integer(call, "axis", -1), x.shape.rank);
    if (build->failed || fuse_rows(call, first, centres))
        return;
    kq_view wide = kq_widen(build, x);
    moments found = measure(build, wide, axes_from(first, x.shape.rank), centres);
    kq_view y = kq_cast(build, standardize(call, wide, &found), x.dtype);
    y = kq_binary(build, KQ_Mul, y, kq_expand(build, kq_input_at(call, 1), x.shape));
    if (kq_has_input(call, 2))
        y = kq_binary(build, KQ_Add, y, kq_expand(build, kq_input_at(call, 2), x.shape));
    kq_set_output(call, 0, y);
    kq_set_output(call, 1, kq_cast(build, found.mean, KQ_FLOAT32));
    kq_set_output(call, 2, kq_cast(build, found.inverse, KQ_FLOAT32));
}

void kq_lower_layer_norm(kq_op_call *call)
{
    normalize_rows(call, true);
}

void kq_lower_rms_norm(kq_op_call *call)
{
    normalize_rows(call, false);
}

/* An input with an element for each position of x's axis 1, ready to broadcast. */
static kq_view per_channel(kq_op_call *call, size_t input, kq_view x)
{
    kq_view list = kq_input_at(call, input);
    kq_expect_shape(call, list, (kq_shape){1, {x.shape.dims[1]}});
    return kq_insert_axes(call->build, kq_cast(call->build, list, x.dtype), 1, x.shape.rank - 2);
}

static void scale_channels(kq_op_call *call, kq_view standard)
{
    kq_builder *build = call->build;
    kq_view input = kq_input_at(call, 0);
    kq_view scale = per_channel(call, 1, standard);
    kq_view bias = per_channel(call, 2, standard);
    kq_view y = kq_binary(build, KQ_Add, kq_binary(build, KQ_Mul, standard, scale), bias);
    kq_set_output(call, 0, kq_reshape(build, kq_cast(build, y, input.dtype), input.shape));
}

/* The new running value of input 3 or 4. */
static void update_running(kq_op_call *call, size_t input, kq_view old, kq_view current)
{
    kq_builder *build = call->build;
    kq_view model = kq_input_at(call, input);
    double momentum = kq_attr_number(call, "momentum", 0.9);
    kq_view kept = kq_with_number(build, KQ_Mul, old, momentum);
    kq_view added = kq_with_number(build, KQ_Mul, current, 1 - momentum);
    kq_view sum = kq_cast(build, kq_binary(build, KQ_Add, kept, added), model.dtype);
    kq_set_output(call, input - 2, kq_reshape(build, sum, model.shape));
}

void kq_lower_batch_norm(kq_op_call *call)
{
    if (!kq_expect_rank(call, kq_input_at(call, 0), 2, KQ_MAX_RANK))
        return;
    kq_view x = kq_widen(call->build, kq_input_at(call, 0));
    moments running = {per_channel(call, 3, x), per_channel(call, 4, x)};
    moments used = running;
    if (kq_attr_flag(call, "training_mode", false)) {
        used = measure(call->build, x, axes_from(2, x.shape.rank) | 1, true);
        update_running(call, 3, running.mean, used.mean);
        update_running(call, 4, running.variance, used.variance);
    } else if (call->step->output_count > 1) {
        kq_refuse_attr(call, "training_mode", "1 for a step with several outputs");
    }
    scale_channels(call, standardize(call, x, &used));
}

void kq_lower_instance_norm(kq_op_call *call)
{
    if (!kq_expect_rank(call, kq_input_at(call, 0), 3, KQ_MAX_RANK))
        return;
    kq_view x = kq_widen(call->build, kq_input_at(call, 0));
    moments found = measure(call->build, x, axes_from(2, x.shape.rank), true);
    scale_channels(call, standardize(call, x, &found));
}

/* Before opset 21, scale and bias had an element for each group. */
void kq_lower_group_norm(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_widen(build, kq_input_at(call, 0));
    int64_t groups = kq_attr_integer(call, "num_groups", 0);
    if (kq_expect_rank(call, x, 2, KQ_MAX_RANK) && (groups < 1 || x.shape.dims[1] % groups))
        kq_refuse_attr(call, "num_groups", "a divisor of the number of channels");
    if (build->failed)
        return;
    kq_shape each = kq_drop_axes(x, 1).shape;
    kq_view rows = kq_reshape(
        build, x, (kq_shape){3, {x.shape.dims[0], groups, kq_shape_count(&each) / groups}});
    moments found = measure(build, rows, 1U << 2, true);
    rows = standardize(call, rows, &found);
    bool scales_groups = kq_input_at(call, 1).shape.dims[0] == groups;
    scale_channels(call, scales_groups ? rows : kq_reshape(build, rows, x.shape));
}

void kq_lower_lp_norm(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_widen(build, kq_input_at(call, 0));
    unsigned axes = 1U << kq_axis(call, kq_attr_integer(call, "axis", -1), x.shape.rank);
    int64_t order = kq_attr_integer(call, "p", 2);
    if (order != 1 && order != 2)
        kq_refuse_attr(call, "p", "1 or 2");
    kq_view terms = order == 1 ? kq_unary(build, KQ_Abs, x) : kq_binary(build, KQ_Mul, x, x);
    kq_view norm = kq_reduce(build, KQ_Add, terms, axes);
    norm = order == 1 ? norm : kq_unary(build, KQ_Sqrt, norm);
    kq_view y = kq_where(build, norm, kq_binary(build, KQ_Div, x, norm), kq_scalar(x.dtype, 0));
    kq_set_output(call, 0, kq_cast(build, y, kq_input_at(call, 0).dtype));
}
