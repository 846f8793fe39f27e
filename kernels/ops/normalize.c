#include "kernels/ops/lowerings.h"

static void lower_softmax(kq_op_call *call, bool logarithmic)
{
    kq_builder *build = call->build;
    kq_view x = kq_widen(build, kq_input_at(call, 0));
    unsigned axes = 1U << kq_axis(call, kq_attr_integer(call, "axis", -1), x.shape.rank);
    kq_view shifted = kq_binary(build, KQ_Sub, x, kq_reduce(build, KQ_Max, x, axes));
    kq_view powers = kq_unary(build, KQ_Exp, shifted);
    kq_view sum = kq_reduce(build, KQ_Add, powers, axes);
    kq_view result = logarithmic ? kq_binary(build, KQ_Sub, shifted, kq_unary(build, KQ_Log, sum))
                                 : kq_binary(build, KQ_Div, powers, sum);
    kq_set_output(call, 0, kq_cast(build, result, kq_input_at(call, 0).dtype));
}

void kq_lower_softmax(kq_op_call *call)
{
    lower_softmax(call, false);
}

void kq_lower_log_softmax(kq_op_call *call)
{
    lower_softmax(call, true);
}

void kq_lower_layer_norm(kq_op_call *call)
{
    enum {
        ONNX_FLOAT32 = 1
    };
    kq_builder *build = call->build;
    kq_view x = kq_widen(build, kq_input_at(call, 0));
    int first = kq_axis(call, kq_attr_integer(call, "axis", -1), x.shape.rank);
    unsigned axes = (1U << x.shape.rank) - (1U << first);
    if (json_integer_value(kq_attr(call, "stash_type")) != ONNX_FLOAT32 &&
        kq_attr_dtype(call, "stash_type", KQ_FLOAT32) != KQ_FLOAT32)
        kq_refuse_attr(call, "stash_type", "\"float32\"");

    kq_view mean = kq_mean(build, x, axes);
    kq_view centred = kq_binary(build, KQ_Sub, x, mean);
    kq_view variance = kq_mean(build, kq_binary(build, KQ_Mul, centred, centred), axes);
    variance = kq_with_number(build, KQ_Add, variance, kq_attr_number(call, "epsilon", 1e-5));
    kq_view inverse = kq_unary(build, KQ_Reciprocal, kq_unary(build, KQ_Sqrt, variance));
    kq_view y = kq_binary(build, KQ_Mul, centred, inverse);
    y = kq_cast(build, y, kq_input_at(call, 0).dtype);
    y = kq_binary(build, KQ_Mul, y, kq_expand(build, kq_input_at(call, 1), x.shape));
    if (kq_has_input(call, 2))
        y = kq_binary(build, KQ_Add, y, kq_expand(build, kq_input_at(call, 2), x.shape));
    kq_set_output(call, 0, y);
    kq_set_output(call, 1, kq_cast(build, mean, KQ_FLOAT32));
    kq_set_output(call, 2, kq_cast(build, inverse, KQ_FLOAT32));
}
