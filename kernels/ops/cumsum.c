#include "kernels/ops/lowerings.h"

enum {
    SCAN_SPAN = 2048 /* longer rows are summed in pieces, side by side */
};

/* Moves each row right by one, and puts 0 first. */
static kq_view shifted(kq_builder *build, kq_view rows)
{
    kq_view body = kq_flip(kq_slice(rows, 1, 0, rows.shape.dims[1] - 1, 1), 1);
    return kq_flip(kq_resize(build, body, 1, rows.shape.dims[1]), 1);
}

static kq_view scan_short_rows(kq_builder *build, kq_view rows)
{
    rows = rows.block == KQ_NO_BLOCK ? kq_copy(build, rows) : rows;
    kq_view sums = kq_new_tensor(build, rows.dtype, rows.shape);
    kq_node *node = kq_new_node(build, KQ_NODE_SCAN, rows.shape);
    int64_t length = rows.shape.dims[rows.shape.rank - 1];
    node->fold = (kq_fold){.formula = KQ_Add, .length = length, .span = length};
    kq_node_add_operand(node, rows, false);
    kq_node_add_operand(node, sums, true);
    return sums;
}

static kq_view scan_rows(kq_builder *build, kq_view rows)
{
    int64_t count = rows.shape.dims[0];
    int64_t length = rows.shape.dims[1];
    if (length <= SCAN_SPAN)
        return scan_short_rows(build, rows);
    int64_t spans = (length + SCAN_SPAN - 1) / SCAN_SPAN;
    kq_view padded = kq_resize(build, rows, 1, spans * SCAN_SPAN);
    kq_shape pieces = {3, {count, spans, SCAN_SPAN}};
    kq_view within = scan_short_rows(build, kq_reshape(build, padded, pieces));
    kq_view totals = kq_drop_axes(kq_slice(within, 2, SCAN_SPAN - 1, 1, 1), 1U << 2);
    kq_view before = kq_insert_axis(build, shifted(build, scan_rows(build, totals)), 2);
    kq_view sums = kq_reshape(build, kq_binary(build, KQ_Add, within, before), padded.shape);
    return kq_slice(sums, 1, 0, length, 1);
}

void kq_lower_cumsum(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    int last = x.shape.rank - 1;
    int axis = kq_axis(call, kq_known_integer(call, 1, 0), x.shape.rank);
    bool exclusive = kq_attr_flag(call, "exclusive", false);
    bool reverse = kq_attr_flag(call, "reverse", false);
    int64_t count = kq_shape_count(&x.shape);
    kq_set_output(call, 0, x);
    if (build->failed || count == 0)
        return;
    int64_t length = x.shape.dims[axis];
    kq_view turned = kq_move_axis(reverse ? kq_flip(x, axis) : x, axis, last);
    kq_view rows = kq_reshape(build, turned, (kq_shape){2, {count / length, length}});
    rows = scan_rows(build, kq_widen(build, rows));
    rows = kq_cast(build, exclusive ? shifted(build, rows) : rows, x.dtype);
    kq_view sums = kq_move_axis(kq_reshape(build, rows, turned.shape), last, axis);
    kq_set_output(call, 0, reverse ? kq_flip(sums, axis) : sums);
}
