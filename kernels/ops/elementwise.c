#include "kernels/ops/layers.h"
#include "kernels/ops/lowerings.h"

static kq_view apply_row(kq_op_call *call)
{
    const kq_op *op = call->step->op;
    kq_view args[3] = {kq_input_at(call, 0)};
    int count = 1;
    for (; count < (int)op->inputs; count++)
        args[count] = kq_input_at(call, count);
    for (int i = 0; op->attrs[i]; i++)
        args[count++] =
            kq_scalar(args[0].dtype, kq_attr_number(call, op->attrs[i], op->defaults[i]));
    return kq_apply(call->build, op->formula, args, count);
}

void kq_lower_formula(kq_op_call *call)
{
    kq_set_output(call, 0, apply_row(call));
}

static bool has_no_other_use(const kq_op_call *call, size_t input)
{
    return kq_graph_value(call->build->plan->pipeline, call->step->inputs[input])->uses == 1;
}

void kq_lower_add(kq_op_call *call)
{
    for (size_t i = 0; i < 2; i++) {
        kq_view sum = kq_input_at(call, i);
        if (has_no_other_use(call, i) && kq_fuse_add(call->build, &sum, kq_input_at(call, 1 - i))) {
            kq_set_output(call, 0, sum);
            return;
        }
    }
    kq_lower_formula(call);
}

void kq_lower_relu(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    bool is_fused = has_no_other_use(call, 0) && kq_fuse_relu(call->build, &x);
    kq_set_output(call, 0, is_fused ? x : apply_row(call));
}

void kq_lower_predicate(kq_op_call *call)
{
    kq_set_output(call, 0, kq_cast(call->build, apply_row(call), KQ_BOOL));
}

static kq_view chain(kq_op_call *call)
{
    kq_view result = kq_input_at(call, 0);
    for (size_t i = 1; i < call->step->input_count; i++)
        result = kq_binary(call->build, call->step->op->formula, result, kq_input_at(call, i));
    return result;
}

void kq_lower_chain(kq_op_call *call)
{
    kq_set_output(call, 0, chain(call));
}

void kq_lower_mean(kq_op_call *call)
{
    kq_view sum = chain(call);
    kq_set_output(call, 0, kq_with_number(call->build, KQ_Div, sum, call->step->input_count));
}

void kq_lower_pow(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view base = kq_input_at(call, 0);
    kq_view exponent = kq_input_at(call, 1);
    kq_dtype dtype = base.dtype;
    kq_dtype common = dtype;
    if (kq_dtype_kind(dtype) != 'f')
        common = kq_dtype_kind(exponent.dtype) == 'f' ? KQ_FLOAT64 : KQ_INT64;
    exponent = kq_cast(build, exponent, common);
    kq_view power = kq_binary(build, KQ_Pow, kq_cast(build, base, common), exponent);
    kq_set_output(call, 0, kq_cast(build, power, dtype));
}

static void lower_binary(kq_op_call *call, kq_formula formula)
{
    kq_view result = kq_binary(call->build, formula, kq_input_at(call, 0), kq_input_at(call, 1));
    kq_set_output(call, 0, result);
}

void kq_lower_mod(kq_op_call *call)
{
    bool truncates = kq_attr_flag(call, "fmod", false);
    lower_binary(call, truncates ? KQ_Fmod : KQ_Mod);
}

void kq_lower_shift(kq_op_call *call)
{
    if (!kq_attr(call, "direction"))
        kq_refuse_attr(call, "direction", "LEFT or RIGHT");
    bool right = kq_attr_choice(call, "direction", KQ_FIELDS("LEFT", "RIGHT"));
    lower_binary(call, right ? KQ_ShiftRight : KQ_ShiftLeft);
}

void kq_lower_gelu(kq_op_call *call)
{
    bool approximates = kq_attr_choice(call, "approximate", KQ_FIELDS("none", "tanh"));
    kq_formula formula = approximates ? KQ_GeluTanh : KQ_Gelu;
    kq_set_output(call, 0, kq_unary(call->build, formula, kq_input_at(call, 0)));
}

void kq_lower_clip(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    for (size_t i = 1; i <= 2; i++) {
        if (!kq_has_input(call, i))
            continue;
        kq_view limit = kq_expand(call->build, kq_input_at(call, i), x.shape);
        x = kq_binary(call->build, i == 1 ? KQ_Max : KQ_Min, x, limit);
    }
    kq_set_output(call, 0, x);
}

void kq_lower_where(kq_op_call *call)
{
    kq_view result =
        kq_where(call->build, kq_input_at(call, 0), kq_input_at(call, 1), kq_input_at(call, 2));
    kq_set_output(call, 0, result);
}

void kq_lower_cast(kq_op_call *call)
{
    bool has_model = kq_has_input(call, 1);
    if (!has_model && !kq_attr(call, "to"))
        kq_refuse_attr(call, "to", "a dtype's name");
    kq_attr_flag(call, "saturate", true); /* It concerns only 8-bit floats. */
    kq_dtype dtype = has_model ? kq_input_at(call, 1).dtype : kq_attr_dtype(call, "to", KQ_FLOAT32);
    kq_set_output(call, 0, kq_cast(call->build, kq_input_at(call, 0), dtype));
}
