/* Every op. Names, inputs and attributes are those of ONNX, but for the last three. */
#include "kernels/ops/lowerings.h"

#define FLOATS "f"
#define NUMBERS "fiu"
#define INTEGERS "iu"
#define BOOLS "b"
#define ANY NULL

#define OP(op, function, dtypes, count)                                                            \
    .name = #op, .lower = kq_lower_##function, .kinds = (dtypes), .inputs = (count)
#define WITH(op, function, dtypes, count, how) OP(op, function, dtypes, count), .formula = KQ_##how
#define FORMULA(op, dtypes, count) WITH(op, formula, dtypes, count, op)
#define PREDICATE(op, dtypes, count) WITH(op, predicate, dtypes, count, op)
#define REDUCTION(op, function, dtypes, how)                                                       \
    WITH(op, function, dtypes, 1, how), .optional_inputs = 1,                                      \
                                        .attrs = {"keepdims", "noop_with_empty_axes"}
#define WINDOW "auto_pad", "dilations", "kernel_shape", "pads", "strides"
#define RECURRENT(op, function, optional, states, ...)                                             \
    OP(op, function, FLOATS, 3),                                                                   \
        .optional_inputs = (optional), .optional_outputs = (states), .needs = KQ_NEEDS_BLAS,       \
        .attrs = {"activations", "clip", "direction", "hidden_size", "layout", __VA_ARGS__}

static const kq_op ops[] = {
    {WITH(Add, add, NUMBERS, 2, Add)},
    {FORMULA(Sub, NUMBERS, 2)},
    {FORMULA(Mul, NUMBERS, 2)},
    {FORMULA(Div, NUMBERS, 2)},
    {OP(Pow, pow, "fi", 2)},
    {OP(Mod, mod, NUMBERS, 2), .attrs = {"fmod"}},
    {WITH(Max, chain, NUMBERS, 1, Max), .variadic = true},
    {WITH(Min, chain, NUMBERS, 1, Min), .variadic = true},
    {WITH(Sum, chain, FLOATS, 1, Add), .variadic = true},
    {WITH(Mean, mean, FLOATS, 1, Add), .variadic = true},
    {FORMULA(Neg, "fi", 1)},
    {FORMULA(Abs, NUMBERS, 1)},
    {FORMULA(Sign, NUMBERS, 1)},
    {OP(Clip, clip, NUMBERS, 1), .optional_inputs = 2},
    {OP(Where, where, BOOLS, 3)},
    {OP(Cast, cast, ANY, 1), .attrs = {"to", "saturate"}},
    {OP(CastLike, cast, ANY, 2), .attrs = {"saturate"}},

    {PREDICATE(Equal, ANY, 2)},
    {PREDICATE(Less, NUMBERS, 2)},
    {PREDICATE(LessOrEqual, NUMBERS, 2)},
    {PREDICATE(Greater, NUMBERS, 2)},
    {PREDICATE(GreaterOrEqual, NUMBERS, 2)},
    {PREDICATE(IsNaN, FLOATS, 1)},
    {PREDICATE(IsInf, FLOATS, 1), .attrs = {"detect_negative", "detect_positive"},
     .defaults = {1, 1}},
    {FORMULA(Not, BOOLS, 1)},
    {FORMULA(And, BOOLS, 2)},
    {FORMULA(Or, BOOLS, 2)},
    {FORMULA(Xor, BOOLS, 2)},
    {FORMULA(BitwiseNot, INTEGERS, 1)},
    {WITH(BitwiseAnd, formula, INTEGERS, 2, And)},
    {WITH(BitwiseOr, formula, INTEGERS, 2, Or)},
    {WITH(BitwiseXor, formula, INTEGERS, 2, Xor)},
    {OP(BitShift, shift, INTEGERS, 2), .attrs = {"direction"}},

    {FORMULA(Reciprocal, FLOATS, 1)},
    {FORMULA(Floor, FLOATS, 1)},
    {FORMULA(Ceil, FLOATS, 1)},
    {FORMULA(Round, FLOATS, 1)},
    {FORMULA(Sqrt, FLOATS, 1)},
    {FORMULA(Exp, FLOATS, 1)},
    {FORMULA(Log, FLOATS, 1)},
    {FORMULA(Log1p, FLOATS, 1)},
    {FORMULA(Expm1, FLOATS, 1)},
    {FORMULA(Erf, FLOATS, 1)},
    {FORMULA(Sin, FLOATS, 1)},
    {FORMULA(Cos, FLOATS, 1)},
    {FORMULA(Tan, FLOATS, 1)},
    {FORMULA(Asin, FLOATS, 1)},
    {FORMULA(Acos, FLOATS, 1)},
    {FORMULA(Atan, FLOATS, 1)},
    {FORMULA(Sinh, FLOATS, 1)},
    {FORMULA(Cosh, FLOATS, 1)},
    {FORMULA(Tanh, FLOATS, 1)},
    {FORMULA(Asinh, FLOATS, 1)},
    {FORMULA(Acosh, FLOATS, 1)},
    {FORMULA(Atanh, FLOATS, 1)},

    {WITH(Relu, relu, "fi", 1, Relu)},
    {FORMULA(LeakyRelu, FLOATS, 1), .attrs = {"alpha"}, .defaults = {0.01F}},
    {WITH(PRelu, formula, FLOATS, 2, LeakyRelu)},
    {FORMULA(ThresholdedRelu, FLOATS, 1), .attrs = {"alpha"}, .defaults = {1}},
    {FORMULA(Elu, FLOATS, 1), .attrs = {"alpha"}, .defaults = {1}},
    {FORMULA(Celu, FLOATS, 1), .attrs = {"alpha"}, .defaults = {1}},
    {FORMULA(Selu, FLOATS, 1), .attrs = {"alpha", "gamma"}, .defaults = {1.6732632F, 1.050701F}},
    {FORMULA(Sigmoid, FLOATS, 1)},
    {FORMULA(HardSigmoid, FLOATS, 1), .attrs = {"alpha", "beta"}, .defaults = {0.2F, 0.5}},
    {FORMULA(HardSwish, FLOATS, 1)},
    {FORMULA(Swish, FLOATS, 1), .attrs = {"alpha"}, .defaults = {1}},
    {FORMULA(Softplus, FLOATS, 1)},
    {FORMULA(Softsign, FLOATS, 1)},
    {FORMULA(Mish, FLOATS, 1)},
    {OP(Gelu, gelu, FLOATS, 1), .attrs = {"approximate"}},

    {OP(MatMul, matmul, NUMBERS, 2), .needs = KQ_NEEDS_BLAS},
    {OP(Gemm, gemm, NUMBERS, 2), .optional_inputs = 1,
     .attrs = {"alpha", "beta", "transA", "transB"}, .needs = KQ_NEEDS_BLAS},

    {REDUCTION(ReduceSum, reduce, NUMBERS, Add)},
    {REDUCTION(ReduceProd, reduce, NUMBERS, Mul)},
    {REDUCTION(ReduceMax, reduce, ANY, Max)},
    {REDUCTION(ReduceMin, reduce, ANY, Min)},
    {REDUCTION(ReduceMean, reduce_mean, NUMBERS, Add)},
    {REDUCTION(ReduceL1, reduce_l1, NUMBERS, Add)},
    {REDUCTION(ReduceL2, reduce_l2, FLOATS, Add)},
    {REDUCTION(ReduceSumSquare, reduce_sum_square, NUMBERS, Add)},
    {REDUCTION(ReduceLogSum, reduce_log_sum, FLOATS, Add)},
    {REDUCTION(ReduceLogSumExp, reduce_log_sum_exp, FLOATS, Add)},
    {WITH(ArgMax, arg_extreme, NUMBERS, 1, Max),
     .attrs = {"axis", "keepdims", "select_last_index"}},
    {WITH(ArgMin, arg_extreme, NUMBERS, 1, Min),
     .attrs = {"axis", "keepdims", "select_last_index"}},
    {OP(CumSum, cumsum, NUMBERS, 2), .attrs = {"exclusive", "reverse"}},
    {OP(Softmax, softmax, FLOATS, 1), .attrs = {"axis", "flattens"}},
    {OP(LogSoftmax, log_softmax, FLOATS, 1), .attrs = {"axis", "flattens"}},
    {OP(LayerNormalization, layer_norm, FLOATS, 2), .optional_inputs = 1, .optional_outputs = 2,
     .attrs = {"axis", "epsilon", "stash_type"}},
    {OP(RMSNormalization, rms_norm, FLOATS, 2), .attrs = {"axis", "epsilon", "stash_type"}},
    {OP(BatchNormalization, batch_norm, FLOATS, 5), .optional_outputs = 2,
     .attrs = {"epsilon", "momentum", "training_mode"}},
    {OP(InstanceNormalization, instance_norm, FLOATS, 3), .attrs = {"epsilon"}},
    {OP(GroupNormalization, group_norm, FLOATS, 3),
     .attrs = {"epsilon", "num_groups", "stash_type"}},
    {OP(LpNormalization, lp_norm, FLOATS, 1), .attrs = {"axis", "p"}},
    {OP(TopK, topk, NUMBERS, 2), .optional_outputs = 1, .attrs = {"axis", "largest", "sorted"}},

    {OP(Conv, conv, FLOATS, 2), .optional_inputs = 1, .attrs = {WINDOW, "group"},
     .needs = KQ_NEEDS_DNN},
    {OP(ConvTranspose, conv_transpose, FLOATS, 2), .optional_inputs = 1,
     .attrs = {WINDOW, "group", "output_padding", "output_shape"}, .needs = KQ_NEEDS_BLAS},
    {OP(MaxPool, max_pool, NUMBERS, 1), .optional_outputs = 1,
     .attrs = {WINDOW, "ceil_mode", "storage_order"}},
    {OP(AveragePool, average_pool, FLOATS, 1), .attrs = {WINDOW, "ceil_mode", "count_include_pad"}},
    {WITH(GlobalMaxPool, global_pool, FLOATS, 1, Max)},
    {WITH(GlobalAveragePool, global_pool, FLOATS, 1, Add)},
    {OP(Resize, resize, NUMBERS, 1), .optional_inputs = 3,
     .attrs = {"antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a",
               "exclude_outside", "extrapolation_value", "keep_aspect_ratio_policy", "mode",
               "nearest_mode"}},
    {OP(Attention, attention, FLOATS, 3), .optional_inputs = 4, .optional_outputs = 3,
     .attrs = {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale",
               "softcap", "softmax_precision", "left_window_size", "right_window_size"},
     .needs = KQ_NEEDS_BLAS},
    {RECURRENT(RNN, rnn, 3, 1, NULL)},
    {RECURRENT(GRU, gru, 3, 1, "linear_before_reset")},
    {RECURRENT(LSTM, lstm, 5, 2, "input_forget")},

    {OP(Gather, gather, ANY, 2), .attrs = {"axis"}},
    {OP(GatherElements, gather_elements, ANY, 2), .attrs = {"axis"}},
    {OP(GatherND, gather_nd, ANY, 2), .attrs = {"batch_dims"}},
    {OP(ScatterElements, scatter_elements, ANY, 3), .attrs = {"axis", "reduction"}},
    {OP(ScatterND, scatter_nd, ANY, 3), .attrs = {"reduction"}},

    {OP(Shape, shape, ANY, 1), .attrs = {"start", "end"}},
    {OP(Size, size, ANY, 1)},
    {OP(ConstantOfShape, constant_of_shape, "i", 1), .attrs = {"value"}},
    {OP(Range, range, "fi", 3), .attrs = {"stash_type"}},
    {OP(Trilu, trilu, ANY, 1), .optional_inputs = 1, .attrs = {"upper"}},
    {OP(OneHot, one_hot, NUMBERS, 3), .attrs = {"axis"}},

    {OP(Identity, identity, ANY, 1)},
    {OP(Reshape, reshape, ANY, 2), .attrs = {"allowzero"}},
    {OP(Flatten, flatten, ANY, 1), .attrs = {"axis"}},
    {OP(Squeeze, squeeze, ANY, 1), .optional_inputs = 1},
    {OP(Unsqueeze, unsqueeze, ANY, 2)},
    {OP(Transpose, transpose, ANY, 1), .attrs = {"perm"}},
    {OP(Expand, expand, ANY, 2)},
    {OP(Dropout, dropout, FLOATS, 1), .optional_inputs = 2, .optional_outputs = 1,
     .attrs = {"seed", "ratio"}},
    {OP(Tile, tile, ANY, 2)},
    {OP(DepthToSpace, depth_to_space, ANY, 1), .attrs = {"blocksize", "mode"}},
    {OP(SpaceToDepth, space_to_depth, ANY, 1), .attrs = {"blocksize", "mode"}},
    {OP(Slice, slice, ANY, 3), .optional_inputs = 2},
    {OP(Split, split, ANY, 1), .optional_inputs = 1, .optional_outputs = KQ_MAX_KNOWN - 1,
     .attrs = {"axis", "num_outputs"}},
    {OP(Concat, concat, ANY, 1), .variadic = true, .attrs = {"axis"}},
    {OP(Pad, pad, ANY, 2), .optional_inputs = 2, .attrs = {"mode"}},

    {OP(DFT, dft, FLOATS, 1), .optional_inputs = 2, .attrs = {"inverse", "onesided"},
     .needs = KQ_NEEDS_FFT},
    {OP(STFT, stft, FLOATS, 2), .optional_inputs = 2, .attrs = {"onesided"}, .needs = KQ_NEEDS_FFT},

    {OP(RandomNormal, normal, ANY, 0), .attrs = {"shape", "dtype", "mean", "scale", "seed"}},
    {OP(RandomNormalLike, normal, ANY, 1), .attrs = {"dtype", "mean", "scale", "seed"}},
    {OP(RandomUniform, uniform, ANY, 0), .attrs = {"shape", "dtype", "low", "high", "seed"}},
    {OP(RandomUniformLike, uniform, ANY, 1), .attrs = {"dtype", "low", "high", "seed"}},

    {OP(Repeat, repeat, ANY, 1), .variadic = true, .optional_outputs = KQ_MAX_PORTS - 1,
     .attrs = {"times", "carry", "steps", "next"}, .has_body = true, .is_ours = true},
    {OP(Kernel, kernel, ANY, 0), .variadic = true, .optional_outputs = KQ_MAX_PORTS - 1,
     .attrs = {"source", "entry", "threads", "block", "args", "out_types", "shared_bytes",
               "headers", "fills_outputs"},
     .needs = KQ_NEEDS_GPU, .is_ours = true},
    {OP(Plugin, plugin, ANY, 0), .variadic = true, .optional_outputs = KQ_MAX_PORTS - 1,
     .attrs = {"plugin", "out_types", "config", "batch"}, .needs = KQ_NEEDS_PLUGIN,
     .is_ours = true},
};

const kq_op *kq_op_at(size_t index)
{
    return index < G_N_ELEMENTS(ops) ? &ops[index] : NULL;
}

const kq_op *kq_op_find(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(ops); i++)
        if (g_str_equal(ops[i].name, name))
            return &ops[i];
    return NULL;
}
