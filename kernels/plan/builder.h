/* Adds nodes to a plan, in the manner of an array library. The first error sticks: later calls
 * add nothing and return harmless views, so callers need not check each one. */
#pragma once

#include "kernels/plan/plan.h"

typedef struct {
    kq_plan *plan;
    kq_scope scope;
    size_t step;
    const kq_step *origin;
    uint64_t round; /* inside a Repeat, tells each run of each step from all others; else 0 */
    size_t unrolled_steps;
    struct kq_knowledge *knowledge;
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
kq_view kq_insert_axes(kq_builder *build, kq_view x, int axis, int count);
bool kq_try_reshape(kq_view *x, kq_shape shape); /* false if that would take a copy */
void kq_memory_order(kq_view x, int *order);     /* its axes, by falling stride */

/* Small tensors that depend only on dimensions and constants (known.c). */

bool kq_known_numbers(kq_builder *build, kq_view x, kq_number numbers[KQ_MAX_KNOWN]);
bool kq_known_number(kq_builder *build, kq_view x, kq_number *number); /* if it has just one */
kq_view kq_list(kq_builder *build, const int64_t *integers, int64_t count);
void kq_knowledge_free(struct kq_knowledge *knowledge);

/* Memory. */

int kq_new_block(kq_builder *build, kq_allocation block);
kq_view kq_new_tensor(kq_builder *build, kq_dtype dtype, kq_shape shape);
/* Its axes lie in memory in the order of the model's, if that has an order for them. */
kq_view kq_new_tensor_like(kq_builder *build, kq_dtype dtype, kq_shape shape, kq_view model);
bool kq_fills_block(const kq_builder *build, kq_view x); /* in any order of axes */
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
kq_view kq_positions(kq_builder *build, int64_t count); /* int64: 0, 1, 2 and so on */

/* Adds `length` to the indices that are negative. */
kq_view kq_from_end(kq_builder *build, kq_view indices, int64_t length);
/* Each element of the result lies `offsets` elements past that of `base`. The two broadcast. */
kq_view kq_take(kq_builder *build, kq_view base, kq_view offsets);
/* The same, with valid positions on one axis. */
kq_view kq_take_along(kq_builder *build, kq_view x, int axis, kq_view positions);

/* Fails a job in which any element of `condition` is 0. Takes the reason. */
void kq_require(kq_builder *build, kq_view condition, char *reason);

/* Folds the masked axes with Add, Mul, Max or Min, and keeps them with length 1. */
kq_view kq_reduce(kq_builder *build, kq_formula formula, kq_view x, unsigned axes);
kq_view kq_mean(kq_builder *build, kq_view x, unsigned axes);
kq_number kq_fold_identity(kq_formula formula, kq_dtype dtype); /* a fold of no elements */
