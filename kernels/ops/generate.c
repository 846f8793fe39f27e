/* Ops whose results come from shapes and positions. */
#include <math.h>

#include "kernels/ops/lowerings.h"

static int clamp_axis(int64_t axis, int rank)
{
    return (int)CLAMP(axis < 0 ? axis + rank : axis, 0, rank);
}

void kq_lower_shape(kq_op_call *call)
{
    kq_shape shape = kq_input_at(call, 0).shape;
    int start = clamp_axis(kq_attr_integer(call, "start", 0), shape.rank);
    int end = clamp_axis(kq_attr_integer(call, "end", shape.rank), shape.rank);
    kq_set_output(call, 0, kq_list(call->build, shape.dims + start, MAX(end - start, 0)));
}

void kq_lower_size(kq_op_call *call)
{
    kq_shape shape = kq_input_at(call, 0).shape;
    kq_set_output(call, 0, kq_scalar(KQ_INT64, kq_shape_count(&shape)));
}

void kq_lower_constant_of_shape(kq_op_call *call)
{
    const json_t *value = kq_attr(call, "value");
    kq_integers dims = kq_known_integers(call, 0);
    kq_dtype dtype = KQ_FLOAT32;
    uint64_t element = 0;
    kq_error problem;
    if (value &&
        (!kq_json_dtype(value, &dtype, &problem) ||
         !kq_json_elements(json_object_get(value, "values"), dtype, 1, &element, &problem)))
        kq_refuse_attr(call, "value", "a dtype and values with one number");
    kq_view fill = kq_scalar(dtype, kq_number_load(dtype, &element));
    kq_set_output(call, 0, kq_expand(call->build, fill, kq_shape_from(call, &dims)));
}

static kq_number known_number(kq_op_call *call, size_t index)
{
    kq_number numbers[KQ_MAX_KNOWN] = {0};
    if (kq_known_reals(call, index, numbers) != 1)
        kq_build_error(call->build, "input %zu: expected one number", index + 1);
    return numbers[0];
}

void kq_lower_range(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_number start = known_number(call, 0);
    kq_number limit = known_number(call, 1);
    kq_number delta = known_number(call, 2);
    kq_number count = delta == 0 ? NAN : ceill((limit - start) / delta);
    if (!(count <= KQ_MAX_ELEMENTS)) {
        kq_build_error(build, "expected a range of at most %d elements", KQ_MAX_ELEMENTS);
        return;
    }
    kq_dtype dtype = kq_input_at(call, 0).dtype;
    kq_view steps = kq_positions(build, count > 0 ? (int64_t)count : 0);
    steps = kq_cast(build, steps, kq_dtype_is_short_float(dtype) ? KQ_FLOAT32 : dtype);
    steps = kq_with_number(build, KQ_Add, kq_with_number(build, KQ_Mul, steps, delta), start);
    kq_set_output(call, 0, kq_cast(build, steps, dtype));
}

void kq_lower_trilu(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    if (!kq_expect_rank(call, x, 2, KQ_MAX_RANK))
        return;
    kq_view shift = kq_has_input(call, 1) ? kq_input_at(call, 1) : kq_scalar(KQ_INT64, 0);
    kq_view rows = kq_insert_axis(build, kq_positions(build, x.shape.dims[x.shape.rank - 2]), 1);
    kq_view columns = kq_positions(build, x.shape.dims[x.shape.rank - 1]);
    kq_view diagonals = kq_binary(build, KQ_Sub, columns, rows);
    kq_formula keeps = kq_attr_flag(call, "upper", true) ? KQ_GreaterOrEqual : KQ_LessOrEqual;
    kq_view kept = kq_binary(build, keeps, diagonals, kq_expand(build, shift, diagonals.shape));
    kq_set_output(call, 0, kq_where(build, kept, x, kq_scalar(x.dtype, 0)));
}

void kq_lower_one_hot(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view indices = kq_cast(build, kq_input_at(call, 0), KQ_INT64);
    kq_view values = kq_input_at(call, 2);
    kq_number given = known_number(call, 1);
    int axis = kq_axis(call, kq_attr_integer(call, "axis", -1), indices.shape.rank + 1);
    if (!(given >= 1 && given <= KQ_MAX_ELEMENTS))
        kq_build_error(build, "expected a depth of 1 to %d", KQ_MAX_ELEMENTS);
    if (!kq_expect_shape(call, values, (kq_shape){1, {2}}) || build->failed)
        return;
    int64_t depth = (int64_t)given;
    kq_view classes =
        kq_insert_axes(build, kq_positions(build, depth), 1, indices.shape.rank - axis);
    indices = kq_insert_axis(build, kq_from_end(build, indices, depth), axis);
    kq_view hits = kq_binary(build, KQ_Equal, indices, classes);
    kq_view on = kq_slice(values, 0, 1, 1, 1);
    kq_set_output(call, 0, kq_where(build, hits, on, kq_slice(values, 0, 0, 1, 1)));
}
