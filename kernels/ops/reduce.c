#include "kernels/ops/lowerings.h"

typedef struct {
    kq_op_call *call;
    kq_builder *build;
    kq_view x;
    unsigned axes;
} reduction;

static reduction begin(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_integers axes = kq_known_integers(call, 1);
    unsigned mask = kq_axes_mask(call, &axes, x.shape.rank);
    if (!kq_attr_flag(call, "noop_with_empty_axes", false) && axes.count == 0)
        mask = (1U << x.shape.rank) - 1;
    return (reduction){call, call->build, kq_widen(call->build, x), call->build->failed ? 0 : mask};
}

static void finish(kq_op_call *call, kq_view result, unsigned axes, kq_dtype dtype)
{
    result = kq_cast(call->build, result, dtype);
    bool keeps = kq_attr_flag(call, "keepdims", true);
    kq_set_output(call, 0, keeps ? result : kq_drop_axes(result, axes));
}

static void end(const reduction *r, kq_view result)
{
    finish(r->call, result, r->axes, kq_input_at(r->call, 0).dtype);
}

static kq_view fold(const reduction *r, kq_view x)
{
    return kq_reduce(r->build, r->call->step->op->formula, x, r->axes);
}

static kq_view sum_of_squares(const reduction *r)
{
    return fold(r, kq_binary(r->build, KQ_Mul, r->x, r->x));
}

void kq_lower_reduce(kq_op_call *call)
{
    reduction r = begin(call);
    end(&r, fold(&r, r.x));
}

void kq_lower_reduce_mean(kq_op_call *call)
{
    reduction r = begin(call);
    end(&r, kq_mean(r.build, r.x, r.axes));
}

void kq_lower_reduce_l1(kq_op_call *call)
{
    reduction r = begin(call);
    end(&r, fold(&r, kq_unary(r.build, KQ_Abs, r.x)));
}

void kq_lower_reduce_l2(kq_op_call *call)
{
    reduction r = begin(call);
    end(&r, kq_unary(r.build, KQ_Sqrt, sum_of_squares(&r)));
}

void kq_lower_reduce_sum_square(kq_op_call *call)
{
    reduction r = begin(call);
    end(&r, sum_of_squares(&r));
}

void kq_lower_reduce_log_sum(kq_op_call *call)
{
    reduction r = begin(call);
    end(&r, kq_unary(r.build, KQ_Log, fold(&r, r.x)));
}

/* Subtracts the maximum first so that nothing overflows, unless it is infinite itself. */
void kq_lower_reduce_log_sum_exp(kq_op_call *call)
{
    reduction r = begin(call);
    kq_view most = kq_reduce(r.build, KQ_Max, r.x, r.axes);
    kq_view shift =
        kq_where(r.build, kq_unary(r.build, KQ_IsFinite, most), most, kq_scalar(most.dtype, 0));
    kq_view sum = fold(&r, kq_unary(r.build, KQ_Exp, kq_binary(r.build, KQ_Sub, r.x, shift)));
    end(&r, kq_binary(r.build, KQ_Add, kq_unary(r.build, KQ_Log, sum), shift));
}

/* The first or last position that holds the extreme. As in NumPy, NaN beats every number. */
void kq_lower_arg_extreme(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    int axis = kq_axis(call, kq_attr_integer(call, "axis", 0), x.shape.rank);
    bool last = kq_attr_flag(call, "select_last_index", false);
    int64_t length = x.shape.dims[axis];
    if (length == 0)
        kq_build_error(build, "expected an axis with at least one element, got shape %s",
                       kq_shape_text(&x.shape).text);
    if (build->failed)
        return;
    kq_shape line = x.shape;
    for (int other = 0; other < line.rank; other++)
        line.dims[other] = other == axis ? length : 1;
    kq_view places = kq_generate(build, (kq_term){.kind = KQ_TERM_INDEX, .dtype = KQ_INT32}, line);
    kq_view extreme = kq_reduce(build, call->step->op->formula, x, 1U << axis);
    kq_view hits = kq_binary(build, KQ_Equal, x, extreme);
    hits = kq_binary(build, KQ_Add, hits, kq_unary(build, KQ_IsNaN, x));
    places = kq_where(build, hits, places, kq_scalar(KQ_INT32, last ? -1 : length));
    finish(call, kq_reduce(build, last ? KQ_Max : KQ_Min, places, 1U << axis), 1U << axis,
           KQ_INT64);
}
