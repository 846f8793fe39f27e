/* Ops that keep all elements and change how they are addressed. */
#include "kernels/ops/lowerings.h"

void kq_lower_identity(kq_op_call *call)
{
    kq_set_output(call, 0, kq_input_at(call, 0));
}

void kq_lower_dropout(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_number trains = 0;
    if (kq_has_input(call, 2) &&
        (!kq_known_number(call->build, kq_input_at(call, 2), &trains) || trains != 0))
        kq_build_error(call->build, "training_mode: expected the constant false");
    kq_set_output(call, 0, x);
    kq_set_output(call, 1, kq_expand(call->build, kq_scalar(KQ_BOOL, 1), x.shape));
}

void kq_lower_reshape(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_integers dims = kq_known_integers(call, 1);
    kq_shape asked = kq_shape_from(call, &dims);
    kq_shape shape = asked;
    bool allows_zero = kq_attr_flag(call, "allowzero", false);
    int open_axis = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0 && !allows_zero)
            shape.dims[axis] = axis < x.shape.rank ? x.shape.dims[axis] : -1;
        if (asked.dims[axis] == -1 && open_axis < 0) {
            open_axis = axis;
            shape.dims[axis] = 1;
        }
    }
    int64_t count = kq_shape_count(&x.shape);
    int64_t given = kq_shape_count(&shape);
    if (open_axis >= 0)
        shape.dims[open_axis] = given > 0 ? count / given : -1;
    if (kq_shape_count(&shape) != count)
        kq_build_error(call->build, "expected a shape with as many elements as %s, got %s",
                       kq_shape_text(&x.shape).text, kq_shape_text(&asked).text);
    kq_set_output(call, 0, kq_reshape(call->build, x, shape));
}

void kq_lower_flatten(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    int64_t asked = kq_attr_integer(call, "axis", 1);
    int split = asked == x.shape.rank ? x.shape.rank : kq_axis(call, asked, x.shape.rank);
    kq_shape shape = {2, {1, 1}};
    for (int axis = 0; axis < x.shape.rank; axis++)
        shape.dims[axis >= split] *= x.shape.dims[axis];
    kq_set_output(call, 0, kq_reshape(call->build, x, shape));
}

void kq_lower_squeeze(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_integers axes = kq_known_integers(call, 1);
    unsigned single = 0;
    for (int axis = 0; axis < x.shape.rank; axis++)
        single |= (unsigned)(x.shape.dims[axis] == 1) << axis;
    unsigned mask = kq_has_input(call, 1) ? kq_axes_mask(call, &axes, x.shape.rank) : single;
    if (mask & ~single)
        kq_build_error(call->build, "expected axis %d to have length 1, got shape %s",
                       __builtin_ctz(mask & ~single), kq_shape_text(&x.shape).text);
    kq_set_output(call, 0, kq_drop_axes(x, mask));
}

void kq_lower_unsqueeze(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_integers axes = kq_known_integers(call, 1);
    int rank = x.shape.rank + kq_shape_from(call, &axes).rank;
    unsigned mask = kq_axes_mask(call, &axes, rank);
    for (int axis = 0; axis < rank; axis++)
        if (mask >> axis & 1)
            x = kq_insert_axis(call->build, x, axis);
    kq_set_output(call, 0, x);
}

void kq_lower_transpose(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    int rank = x.shape.rank;
    int order[KQ_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        order[axis] = rank - 1 - axis;
    if (kq_attr(call, "perm")) {
        kq_integers perm = kq_attr_integers(call, "perm");
        if (perm.count != rank)
            kq_build_error(call->build, "attrs: perm: expected %d axes for shape %s, got %d", rank,
                           kq_shape_text(&x.shape).text, perm.count);
        kq_axes_mask(call, &perm, rank);
        for (int axis = 0; axis < rank; axis++)
            order[axis] = kq_axis(call, perm.at[axis], rank);
    }
    kq_set_output(call, 0, kq_permute(x, order));
}

void kq_lower_expand(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    kq_integers dims = kq_known_integers(call, 1);
    kq_shape shape = kq_broadcast(call->build, x.shape, kq_shape_from(call, &dims));
    kq_set_output(call, 0, kq_expand(call->build, x, shape));
}

void kq_lower_tile(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    kq_integers repeats = kq_known_integers(call, 1);
    if (repeats.count != x.shape.rank)
        kq_build_error(build, "expected %d repeats, got %d", x.shape.rank, repeats.count);
    for (int axis = 0; axis < repeats.count && !build->failed; axis++) {
        kq_shape joined = x.shape;
        x = kq_insert_axis(build, x, axis);
        kq_shape copies = x.shape;
        copies.dims[axis] = repeats.at[axis];
        x = kq_expand(build, x, copies);
        joined.dims[axis] *= x.shape.dims[axis];
        x = kq_reshape(build, x, joined);
    }
    kq_set_output(call, 0, x);
}

/* Returns 0 if the step is refused. */
static int64_t block_size(kq_op_call *call, bool to_space)
{
    kq_view x = kq_input_at(call, 0);
    int64_t size = kq_attr_integer(call, "blocksize", 0);
    const int64_t *dims = x.shape.dims;
    if (!kq_expect_rank(call, x, 4, 4))
        return 0;
    if (size < 1 || size > UINT16_MAX ||
        (to_space ? dims[1] % (size * size) : dims[2] % size + dims[3] % size))
        kq_refuse_attr(call, "blocksize", "a size that divides the input");
    return call->build->failed ? 0 : size;
}

static void rearrange(kq_op_call *call, kq_shape split, const int *order, kq_shape joined)
{
    kq_view parts = kq_reshape(call->build, kq_input_at(call, 0), split);
    kq_set_output(call, 0, kq_reshape(call->build, kq_permute(parts, order), joined));
}

void kq_lower_depth_to_space(kq_op_call *call)
{
    kq_view x = kq_input_at(call, 0);
    const int64_t *dims = x.shape.dims;
    int64_t size = block_size(call, true);
    if (!size)
        return;
    int64_t depth = dims[1] / (size * size);
    kq_shape joined = {4, {dims[0], depth, dims[2] * size, dims[3] * size}};
    if (kq_attr_choice(call, "mode", KQ_FIELDS("DCR", "CRD")))
        rearrange(call, (kq_shape){6, {dims[0], depth, size, size, dims[2], dims[3]}},
                  (int[]){0, 1, 4, 2, 5, 3}, joined);
    else
        rearrange(call, (kq_shape){6, {dims[0], size, size, depth, dims[2], dims[3]}},
                  (int[]){0, 3, 4, 1, 5, 2}, joined);
}

void kq_lower_space_to_depth(kq_op_call *call)
{
    static const int orders[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    kq_view x = kq_input_at(call, 0);
    const int64_t *dims = x.shape.dims;
    int64_t size = block_size(call, false);
    if (!size)
        return;
    rearrange(call, (kq_shape){6, {dims[0], dims[1], dims[2] / size, size, dims[3] / size, size}},
              orders[kq_attr_choice(call, "mode", KQ_FIELDS("DCR", "CRD"))],
              (kq_shape){4, {dims[0], dims[1] * size * size, dims[2] / size, dims[3] / size}});
}
