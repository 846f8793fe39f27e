#include <math.h>

#include "kernels/ops/layers.h"
#include "kernels/ops/lowerings.h"

enum {
    TENSOR_DEPTH = 32, /* smaller products gain nothing from tensor cores */
    TENSOR_SUMS = 64,
};

static int64_t from_end(kq_view x, int position)
{
    return x.shape.dims[x.shape.rank - position];
}

kq_view kq_transposed(kq_view x)
{
    return kq_move_axis(x, x.shape.rank - 1, x.shape.rank - 2);
}

static kq_shape stack_of(kq_view x)
{
    x.shape.rank -= 2;
    return x.shape;
}

static kq_shape stacked(kq_shape stack, int64_t rows, int64_t columns)
{
    stack.dims[stack.rank++] = rows;
    stack.dims[stack.rank++] = columns;
    return stack;
}

static bool is_one_shared_matrix(const kq_builder *build, kq_view x)
{
    kq_shape stack = stack_of(x);
    bool is_aligned = x.first * kq_dtype_size(x.dtype) % KQ_BLOCK_ALIGNMENT == 0;
    return kq_is_shared(build, x) && kq_shape_count(&stack) == 1 && is_aligned &&
           (kq_is_contiguous(x) || kq_is_contiguous(kq_transposed(x)));
}

/* For the dtypes that BLAS is not asked to handle. */
static kq_view sum_of_products(kq_builder *build, kq_view a, kq_view b)
{
    kq_view left = kq_insert_axis(build, a, a.shape.rank - 1);
    kq_view right = kq_insert_axis(build, kq_transposed(b), b.shape.rank - 2);
    kq_view products = kq_binary(build, KQ_Mul, left, right);
    unsigned last = 1U << (products.shape.rank - 1);
    return kq_drop_axes(kq_reduce(build, KQ_Add, products, last), last);
}

static kq_view blas_product(kq_builder *build, kq_node_kind kind, kq_view a, kq_view b,
                            kq_shape stack)
{
    kq_product product = {.count = kq_shape_count(&stack),
                          .rows = from_end(a, 2),
                          .depth = from_end(a, 1),
                          .columns = from_end(b, 1),
                          .transposed = !kq_is_contiguous(b) && kq_is_contiguous(kq_transposed(b)),
                          .shared = is_one_shared_matrix(build, b)};
    kq_shape shape = stacked(stack, product.rows, product.columns);
    kq_shape right_stack = stack_of(b);
    a = kq_dense(build, kq_expand(build, a, stacked(stack, product.rows, product.depth)));
    if (kq_shape_count(&right_stack) == 1) {
        product.rows *= product.count;
        product.count = 1;
    } else {
        b = kq_expand(build, b, stacked(stack, product.depth, product.columns));
    }
    if (!product.shared)
        b = kq_dense(build, product.transposed ? kq_transposed(b) : b);
    else if (product.transposed)
        b = kq_transposed(b);
    kq_node *node = kq_new_layer(build, kind, a, b, shape);
    node->product = product;
    return node->operands[KQ_RESULT].view;
}

static bool suits_tensor_cores(const kq_builder *build, kq_view a, kq_view b)
{
    bool may_round = kq_dtype_is_short_float(a.dtype) ||
                     (a.dtype == KQ_FLOAT32 && build->plan->pipeline->allows_tf32);
    return may_round && from_end(a, 1) >= TENSOR_DEPTH && from_end(b, 1) > 1 &&
           from_end(a, 2) * from_end(b, 1) >= TENSOR_SUMS;
}

kq_view kq_multiply(kq_builder *build, kq_view a, kq_view b)
{
    if (from_end(a, 1) != from_end(b, 2))
        kq_build_error(build, "expected matrices whose inner dimensions agree, got %s and %s",
                       kq_shape_text(&a.shape).text, kq_shape_text(&b.shape).text);
    kq_shape stack = kq_broadcast(build, stack_of(a), stack_of(b));
    kq_node_kind kind = suits_tensor_cores(build, a, b) ? KQ_NODE_TENSOR_PRODUCT : KQ_NODE_PRODUCT;
    if (kind == KQ_NODE_PRODUCT) {
        a = kq_widen(build, a);
        b = kq_widen(build, b);
    }
    kq_shape shape = stacked(stack, from_end(a, 2), from_end(b, 1));
    if (build->failed || !kq_shape_check(&shape, build->err))
        return kq_new_tensor(build, a.dtype, shape); /* which fails in the same way */
    if (kq_domain_of(a.dtype) != KQ_DOMAIN_f32 || from_end(a, 1) == 0)
        return sum_of_products(build, a, b);
    /* With the weights on the right, a batch is one tall product. */
    if (is_one_shared_matrix(build, a) && !kq_is_shared(build, b))
        return kq_transposed(blas_product(build, kind, kq_transposed(b), kq_transposed(a), stack));
    return blas_product(build, kind, a, b, stack);
}

void kq_lower_matmul(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view a = kq_input_at(call, 0);
    kq_view b = kq_input_at(call, 1);
    if (!kq_expect_dtype(call, b, a.dtype) || !kq_expect_rank(call, a, 1, KQ_MAX_RANK) ||
        !kq_expect_rank(call, b, 1, KQ_MAX_RANK))
        return;
    if (kq_lower_spelled_attention(call))
        return;
    bool is_row = a.shape.rank == 1;
    bool is_column = b.shape.rank == 1;
    kq_view result = kq_multiply(build, is_row ? kq_insert_axis(build, a, 0) : a,
                                 is_column ? kq_insert_axis(build, b, 1) : b);
    if (build->failed)
        return;
    unsigned added = (unsigned)(is_column << 1 | is_row) << (result.shape.rank - 2);
    kq_set_output(call, 0, kq_cast(build, kq_drop_axes(result, added), a.dtype));
}

static kq_view scaled(kq_op_call *call, kq_view x, const char *attr)
{
    double factor = kq_attr_number(call, attr, 1);
    if (kq_dtype_kind(x.dtype) != 'f' && !(factor == floor(factor) && fabs(factor) <= INT32_MAX)) {
        kq_refuse_attr(call, attr, "a whole number for integers");
        return x;
    }
    return factor == 1 ? x : kq_with_number(call->build, KQ_Mul, x, factor);
}

void kq_lower_gemm(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view a = kq_input_at(call, 0);
    kq_view b = kq_input_at(call, 1);
    if (!kq_expect_dtype(call, b, a.dtype) || !kq_expect_rank(call, a, 1, KQ_MAX_RANK) ||
        !kq_expect_rank(call, b, 2, 2))
        return;
    bool is_row = a.shape.rank == 1;
    a = kq_attr_flag(call, "transA", false) && !is_row ? kq_transposed(a) : a;
    b = kq_attr_flag(call, "transB", false) ? kq_transposed(b) : b;
    kq_view result = kq_multiply(build, is_row ? kq_insert_axis(build, a, 0) : a, b);
    result = scaled(call, kq_drop_axes(result, is_row), "alpha");
    if (kq_has_input(call, 2) && kq_attr_number(call, "beta", 1) != 0 &&
        kq_expect_dtype(call, kq_input_at(call, 2), a.dtype)) {
        kq_view bias = kq_expand(build, kq_input_at(call, 2), result.shape);
        result = kq_add(build, result, scaled(call, kq_cast(build, bias, result.dtype), "beta"));
    }
    kq_set_output(call, 0, kq_cast(build, result, a.dtype));
}
