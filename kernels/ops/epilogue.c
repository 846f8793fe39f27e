#include "kernels/ops/layers.h"

static void add_result(kq_builder *build, kq_node *node, kq_view result)
{
    kq_node_add_operand(node, result, true);
    if (node->kind == KQ_NODE_CONVOLUTION || node->kind == KQ_NODE_TENSOR_PRODUCT)
        kq_plan_block(build->plan, result.block)->maker = build->plan->nodes->len;
}

kq_node *kq_new_layer(kq_builder *build, kq_node_kind kind, kq_view data, kq_view weights,
                      kq_shape shape)
{
    kq_node *node = kq_new_node(build, kind, shape);
    kq_node_add_operand(node, data, false);
    kq_node_add_operand(node, weights, false);
    add_result(build, node, kq_new_tensor(build, data.dtype, shape));
    return node;
}

bool kq_is_aligned_weight(const kq_builder *build, kq_view x)
{
    return kq_is_shared(build, x) && kq_is_contiguous(x) &&
           x.first * kq_dtype_size(x.dtype) % KQ_BLOCK_ALIGNMENT == 0;
}

static const kq_node *open_maker(const kq_builder *build, kq_view x)
{
    if (build->failed || !kq_fills_block(build, x))
        return NULL;
    size_t maker = kq_plan_block(build->plan, x.block)->maker;
    const kq_node *node = maker ? build->plan->nodes->pdata[maker - 1] : NULL;
    if (!node || node->epilogue.rectifies)
        return NULL;
    return node->kind == KQ_NODE_CONVOLUTION || node->product.shared ? node : NULL;
}

static kq_node *repeat_node(kq_builder *build, const kq_node *old, kq_view *x)
{
    kq_node *node = kq_new_node(build, old->kind, old->shape);
    *node = *old;
    node->step = build->step;
    node->operands = NULL;
    node->operand_count = 0;
    kq_view result = kq_new_tensor(build, x->dtype, old->shape);
    for (int i = 0; i < old->operand_count; i++) {
        if (i == KQ_RESULT)
            add_result(build, node, result);
        else
            kq_node_add_operand(node, old->operands[i].view, false);
    }
    x->block = result.block;
    return node;
}

/* Whether the addend, of x's shape, runs along the node's columns and nothing else. */
static bool is_bias(kq_view x, kq_view addend, int64_t columns)
{
    for (int axis = 0; axis < x.shape.rank; axis++) {
        bool is_columns = x.strides[axis] == 1 && x.shape.dims[axis] == columns;
        if (x.shape.dims[axis] > 1 && addend.strides[axis] != is_columns)
            return false;
        if (x.shape.dims[axis] > 1 && x.strides[axis] == 1 && !is_columns)
            return false;
    }
    return true;
}

static bool lies_alike(kq_view x, kq_view addend)
{
    for (int axis = 0; axis < x.shape.rank; axis++)
        if (x.shape.dims[axis] > 1 && addend.strides[axis] != x.strides[axis])
            return false;
    return true;
}

bool kq_fuse_add(kq_builder *build, kq_view *x, kq_view addend)
{
    const kq_node *old = open_maker(build, *x);
    kq_shape shape = kq_broadcast(build, x->shape, addend.shape);
    if (!old || build->failed || addend.dtype != x->dtype || !kq_shape_equal(&shape, &x->shape))
        return false;
    addend = kq_expand(build, addend, shape);
    int64_t columns = old->shape.dims[old->shape.rank - 1];
    kq_view bias = kq_view_of_block(addend.block, addend.dtype, (kq_shape){1, {columns}});
    bias.first = addend.first;
    if (!old->epilogue.bias && kq_is_aligned_weight(build, bias) && is_bias(*x, addend, columns)) {
        kq_node *node = repeat_node(build, old, x);
        node->epilogue.bias = kq_node_add_operand(node, bias, false);
        return true;
    }
    if (old->epilogue.residual || !kq_fills_block(build, addend) || !lies_alike(*x, addend))
        return false;
    kq_node *node = repeat_node(build, old, x);
    kq_view residual = kq_view_of_block(addend.block, addend.dtype, old->shape);
    node->epilogue.residual = kq_node_add_operand(node, residual, false);
    return true;
}

bool kq_fuse_relu(kq_builder *build, kq_view *x)
{
    const kq_node *old = open_maker(build, *x);
    if (old)
        repeat_node(build, old, x)->epilogue.rectifies = true;
    return old != NULL;
}

kq_view kq_add(kq_builder *build, kq_view x, kq_view addend)
{
    return kq_fuse_add(build, &x, addend) ? x : kq_binary(build, KQ_Add, x, addend);
}
