/* Ops that address elements by a job's own data. An index that is out of range fails the job, and
 * is replaced by 0 so that no access leaves the tensor. */
#include <inttypes.h>

#include "kernels/ops/lowerings.h"

/* How many elements away from the start of x's axis the indices point. */
static kq_view offsets_on(kq_op_call *call, kq_view x, int axis, kq_view indices)
{
    kq_builder *build = call->build;
    int64_t length = x.shape.dims[axis];
    if (kq_dtype_kind(indices.dtype) != 'i')
        kq_expect_dtype(call, indices, KQ_INT64);
    if (length == 0 && kq_shape_count(&indices.shape) > 0)
        kq_build_error(build, "expected elements to index on axis %d, got shape %s", axis,
                       kq_shape_text(&x.shape).text);
    kq_view positions = kq_from_end(build, kq_cast(build, indices, KQ_INT64), length);
    kq_view is_low = kq_with_number(build, KQ_Less, positions, length);
    kq_view is_valid = kq_with_number(build, KQ_GreaterOrEqual, positions, 0);
    is_valid = kq_binary(build, KQ_And, is_valid, is_low);
    const char *name = kq_graph_value(build->plan->pipeline, call->step->inputs[1])->name;
    kq_require(build, is_valid,
               g_strdup_printf("step %zu (%s): \"%s\" holds an index outside %" PRId64
                               " to %" PRId64,
                               build->step + 1, call->step->op->name, name, -length, length - 1));
    positions = kq_binary(build, KQ_Mul, positions, is_valid);
    return kq_with_number(build, KQ_Mul, positions, x.strides[axis]);
}

static unsigned axis_run(int first, int count)
{
    return ((1U << count) - 1) << first;
}

/* Replaces `used` axes of x, from `first`, with those of the offsets from `shared` on. */
static kq_view take_slices(kq_builder *build, kq_view x, int first, int used, kq_view offsets,
                           int shared)
{
    int trailing = x.shape.rank - first - used;
    x = kq_drop_axes(x, axis_run(first, used));
    x = kq_insert_axes(build, x, first, offsets.shape.rank - shared);
    return kq_take(build, x, kq_insert_axes(build, offsets, offsets.shape.rank, trailing));
}

void kq_lower_gather(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    kq_view indices = kq_input_at(call, 1);
    int axis = kq_axis(call, kq_attr_integer(call, "axis", 0), x.shape.rank);
    kq_view offsets = offsets_on(call, x, axis, indices);
    kq_number offset;
    if (kq_known_number(build, offsets, &offset)) {
        x.first += (int64_t)offset;
        x = kq_insert_axes(build, kq_drop_axes(x, 1U << axis), axis, indices.shape.rank);
    } else if (!build->failed) {
        x = take_slices(build, x, axis, 1, offsets, 0);
    }
    kq_set_output(call, 0, x);
}

/* Cuts all of x's axes but one to the lengths that the indices have. */
static kq_view cut_to(kq_op_call *call, kq_view x, int axis, kq_view indices)
{
    kq_expect_rank(call, indices, x.shape.rank, x.shape.rank);
    for (int other = 0; other < x.shape.rank && !call->build->failed; other++) {
        if (other != axis && indices.shape.dims[other] > x.shape.dims[other])
            kq_build_error(call->build, "expected indices that fit in shape %s, got %s",
                           kq_shape_text(&x.shape).text, kq_shape_text(&indices.shape).text);
        x = kq_slice(x, other, 0, other == axis ? 1 : indices.shape.dims[other], 1);
    }
    return x;
}

void kq_lower_gather_elements(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_view indices = kq_input_at(call, 1);
    int axis = kq_axis(call, kq_attr_integer(call, "axis", 0), x.shape.rank);
    kq_view offsets = offsets_on(call, x, axis, indices);
    kq_set_output(call, 0, kq_take(call->build, cut_to(call, x, axis, indices), offsets));
}

/* The last axis of the indices holds tuples of positions on x's axes from `first`. */
static kq_view offsets_of_tuples(kq_op_call *call, kq_view x, int first, int *used)
{
    kq_builder *build = call->build;
    kq_view indices = kq_input_at(call, 1);
    int last = indices.shape.rank - 1;
    kq_view offsets = kq_scalar(KQ_INT64, 0);
    bool fits = last >= first && indices.shape.dims[last] >= 1 &&
                first + indices.shape.dims[last] <= x.shape.rank;
    for (int axis = 0; fits && axis < first; axis++)
        fits = indices.shape.dims[axis] == x.shape.dims[axis];
    if (!fits)
        kq_build_error(build, "expected tuples of indices that suit shape %s, got shape %s",
                       kq_shape_text(&x.shape).text, kq_shape_text(&indices.shape).text);
    *used = fits ? (int)indices.shape.dims[last] : 0;
    for (int i = 0; i < *used; i++) {
        kq_view column = kq_drop_axes(kq_slice(indices, last, i, 1, 1), 1U << last);
        offsets = kq_binary(build, KQ_Add, offsets, offsets_on(call, x, first + i, column));
    }
    return offsets;
}

void kq_lower_gather_nd(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    int first = kq_axis(call, kq_attr_integer(call, "batch_dims", 0), x.shape.rank);
    int used;
    kq_view offsets = offsets_of_tuples(call, x, first, &used);
    if (!call->build->failed)
        kq_set_output(call, 0, take_slices(call->build, x, first, used, offsets, first));
}

/* Offsets and updates are [rounds, width], and those of different columns never meet. */
static kq_view scatter_into(kq_builder *build, kq_formula formula, kq_view target, kq_view offsets,
                            kq_view updates)
{
    offsets = kq_dense(build, offsets);
    updates = kq_dense(build, updates);
    kq_node *node = kq_new_node(build, KQ_NODE_SCATTER, updates.shape);
    node->fold = (kq_fold){.formula = formula, .length = updates.shape.dims[0]};
    kq_node_add_operand(node, updates, false);
    kq_node_add_operand(node, target, true);
    kq_node_add_operand(node, offsets, false);
    return target;
}

static kq_view scatter_mean(kq_builder *build, kq_view x, kq_view offsets, kq_view updates)
{
    kq_dtype wide = kq_domain_of(x.dtype) == KQ_DOMAIN_i64 ? KQ_INT64 : x.dtype;
    wide = kq_dtype_kind(wide) == 'f' ? KQ_FLOAT64 : wide;
    kq_view one = kq_scalar(wide, 1);
    kq_view sums = scatter_into(build, KQ_Add, kq_copy(build, kq_cast(build, x, wide)), offsets,
                                kq_cast(build, updates, wide));
    kq_view counts = scatter_into(build, KQ_Add, kq_copy(build, kq_expand(build, one, x.shape)),
                                  offsets, kq_expand(build, one, updates.shape));
    if (wide != KQ_FLOAT64) /* Integers round down. */
        sums = kq_binary(build, KQ_Sub, sums, kq_binary(build, KQ_Mod, sums, counts));
    return kq_cast(build, kq_binary(build, KQ_Div, sums, counts), x.dtype);
}

static void scatter(kq_op_call *call, kq_view target, kq_view offsets, kq_view updates)
{
    static const kq_formula formulas[] = {KQ_Second, KQ_Add, KQ_Mul, KQ_Max, KQ_Min};
    size_t reduction =
        kq_attr_choice(call, "reduction", KQ_FIELDS("none", "add", "mul", "max", "min", "mean"));
    kq_expect_dtype(call, updates, target.dtype);
    kq_set_output(call, 0,
                  reduction < G_N_ELEMENTS(formulas)
                      ? scatter_into(call->build, formulas[reduction], target, offsets, updates)
                      : scatter_mean(call->build, target, offsets, updates));
}

void kq_lower_scatter_elements(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view target = kq_copy(build, kq_input_at(call, 0));
    kq_view indices = kq_input_at(call, 1);
    kq_view updates = kq_input_at(call, 2);
    int rank = target.shape.rank;
    int axis = kq_axis(call, kq_attr_integer(call, "axis", 0), rank);
    kq_view offsets = offsets_on(call, target, axis, indices);
    kq_view line = cut_to(call, target, axis, indices);
    if (!kq_expect_shape(call, updates, indices.shape) || build->failed)
        return;
    for (int other = 0; other < rank; other++) {
        kq_view steps = kq_positions(build, line.shape.dims[other]);
        steps = kq_with_number(build, KQ_Mul, steps, target.strides[other]);
        offsets =
            kq_binary(build, KQ_Add, offsets, kq_insert_axes(build, steps, 1, rank - 1 - other));
    }
    kq_shape rounds = {2, {indices.shape.dims[axis], kq_shape_count(&line.shape)}};
    scatter(call, target, kq_reshape(build, kq_move_axis(offsets, axis, 0), rounds),
            kq_reshape(build, kq_move_axis(updates, axis, 0), rounds));
}

void kq_lower_scatter_nd(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view target = kq_copy(build, kq_input_at(call, 0));
    kq_view updates = kq_input_at(call, 2);
    int used;
    kq_view offsets = offsets_of_tuples(call, target, 0, &used);
    kq_view slice = kq_drop_axes(target, axis_run(0, used));
    kq_shape expected = kq_insert_axes(build, slice, 0, offsets.shape.rank).shape;
    memcpy(expected.dims, offsets.shape.dims, offsets.shape.rank * sizeof expected.dims[0]);
    if (!kq_expect_shape(call, updates, expected) || build->failed)
        return;
    kq_shape rounds = {2, {kq_shape_count(&offsets.shape), kq_shape_count(&slice.shape)}};
    offsets = kq_reshape(build, offsets, (kq_shape){2, {rounds.dims[0], 1}});
    offsets = kq_binary(build, KQ_Add, offsets, kq_positions(build, rounds.dims[1]));
    scatter(call, target, offsets, kq_reshape(build, updates, rounds));
}
