#include "kernels/ops/lowerings.h"

/* Each step draws from a stream of its own, unless `seed` names one. Steps count up from 0, and
 * named streams have the top bit set. Each round of a Repeat draws anew. */
static uint64_t stream_of(kq_op_call *call)
{
    if (!kq_attr(call, "seed"))
        return call->build->step + call->build->round * KQ_MAX_STEPS;
    double seed = kq_attr_number(call, "seed", 0);
    return (kq_digest((kq_bytes){&seed, sizeof seed}) + call->build->round) | 1ULL << 63;
}

static kq_shape shape_of(kq_op_call *call)
{
    if (kq_has_input(call, 0))
        return kq_input_at(call, 0).shape;
    kq_integers dims = kq_attr_integers(call, "shape");
    return kq_shape_from(call, &dims);
}

static void lower_random(kq_op_call *call, kq_term_kind kind, double offset, double scale)
{
    kq_builder *build = call->build;
    kq_dtype usual = kq_has_input(call, 0) ? kq_input_at(call, 0).dtype : KQ_FLOAT32;
    kq_dtype dtype = kq_attr_dtype(call, "dtype", usual);
    if (kq_dtype_kind(dtype) != 'f')
        kq_refuse_attr(call, "dtype", "a float dtype");
    kq_term source = {.kind = kind,
                      .dtype = dtype == KQ_FLOAT64 ? KQ_FLOAT64 : KQ_FLOAT32,
                      .number = stream_of(call)};
    kq_view x = kq_generate(build, source, shape_of(call));
    if (scale != 1 || offset != 0)
        x = kq_with_number(build, KQ_Add, kq_with_number(build, KQ_Mul, x, scale), offset);
    kq_set_output(call, 0, kq_cast(build, x, dtype));
}

void kq_lower_normal(kq_op_call *call)
{
    double mean = kq_attr_number(call, "mean", 0);
    lower_random(call, KQ_TERM_NORMAL, mean, kq_attr_number(call, "scale", 1));
}

void kq_lower_uniform(kq_op_call *call)
{
    double low = kq_attr_number(call, "low", 0);
    lower_random(call, KQ_TERM_UNIFORM, low, kq_attr_number(call, "high", 1) - low);
}
