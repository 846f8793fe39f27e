/* Adds nodes to a plan, in the manner of an array library. The first error sticks: later calls
 * add nothing and return harmless views, so callers need not check each one. */
#pragma once

#include "kernels/plan/plan.h"

typedef struct {
    kq_plan *plan;
    kq_scope scope;
    size_t step;
    kq_error *err;
    bool failed;
} kq_builder;

/* Sets KQ_ERR_INVALID unless there is an error already. */
void kq_build_error(kq_builder *build, const char *format, ...) KQ_PRINTF(2);
#define kq_refuse(...) (kq_build_error(__VA_ARGS__), false)

/* Views that cost nothing (view.c). */

kq_view kq_scalar(kq_dtype dtype, kq_number number);
kq_view kq_view_of_block(int block, kq_dtype dtype, kq_shape shape);
bool kq_is_contiguous(kq_view x);
kq_view kq_permute(kq_view x, const int *order); /* axis i of the result is x's order[i] */
kq_view kq_move_axis(kq_view x, int from, int to);
kq_view kq_slice(kq_view x, int axis, int64_t start, int64_t count, int64_t step);
kq_view kq_flip(kq_view x, int axis);
kq_view kq_drop_axes(kq_view x, unsigned axes); /* a mask; keeps position 0 of each */
kq_view kq_insert_axis(kq_builder *build, kq_view x, int axis);
kq_shape kq_broadcast(kq_builder *build, kq_shape a, kq_shape b);
kq_view kq_expand(kq_builder *build, kq_view x, kq_shape shape);

/* Memory. */

int kq_new_block(kq_builder *build, kq_allocation block);
kq_view kq_new_tensor(kq_builder *build, kq_dtype dtype, kq_shape shape);
bool kq_is_shared(const kq_builder *build, kq_view x);
void kq_assign(kq_builder *build, kq_view target, kq_view x);
kq_view kq_copy(kq_builder *build, kq_view x);
/* A view that fills a block of each job's own, so that a batch of them is one dense tensor. */
kq_view kq_dense(kq_builder *build, kq_view x);
kq_view kq_reshape(kq_builder *build, kq_view x, kq_shape shape);
kq_view kq_concat(kq_builder *build, const kq_view *parts, size_t count, int axis);
kq_view kq_resize(kq_builder *build, kq_view x, int axis, int64_t length); /* cuts, or adds zeros */

/* Computation. A formula's arguments have one dtype, and broadcast. */

kq_node *kq_new_node(kq_builder *build, kq_node_kind kind, kq_shape shape);
kq_view kq_apply(kq_builder *build, kq_formula formula, const kq_view *args, int count);
kq_view kq_unary(kq_builder *build, kq_formula formula, kq_view a);
kq_view kq_binary(kq_builder *build, kq_formula formula, kq_view a, kq_view b);
kq_view kq_with_number(kq_builder *build, kq_formula formula, kq_view a, kq_number b);
kq_view kq_where(kq_builder *build, kq_view condition, kq_view chosen, kq_view other);
kq_view kq_cast(kq_builder *build, kq_view x, kq_dtype dtype);
kq_view kq_widen(kq_builder *build, kq_view x); /* 16-bit floats to float32 */
kq_view kq_generate(kq_builder *build, kq_term source, kq_shape shape);

/* Fails a job in which any element of `condition` is 0. Takes the reason. */
void kq_require(kq_builder *build, kq_view condition, char *reason);

/* Folds the masked axes with Add, Mul, Max or Min, and keeps them with length 1. */
kq_view kq_reduce(kq_builder *build, kq_formula formula, kq_view x, unsigned axes);
kq_view kq_mean(kq_builder *build, kq_view x, unsigned axes);
