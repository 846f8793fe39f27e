/* What the ops of neural networks share. */
#pragma once

#include "kernels/ops/op.h"

/* Nodes that a library or a hand-written kernel runs (epilogue.c). */

/* Its result is a new contiguous tensor of the data's dtype. */
kq_node *kq_new_layer(kq_builder *build, kq_node_kind kind, kq_view data, kq_view weights,
                      kq_shape shape);
bool kq_is_aligned_weight(const kq_builder *build, kq_view x); /* shared and contiguous too */

/* If `x` is such a node's result, and its epilogue has room, these replace it with the result of a
 * longer node. The shorter one is dropped unless something else needs it. */
bool kq_fuse_add(kq_builder *build, kq_view *x, kq_view addend);
bool kq_fuse_relu(kq_builder *build, kq_view *x);
kq_view kq_add(kq_builder *build, kq_view x, kq_view addend); /* fused if it can be */

/* Both have at least two axes. Small products of 16-bit floats give float32 (matmul.c). */
kq_view kq_multiply(kq_builder *build, kq_view a, kq_view b);
kq_view kq_transposed(kq_view x); /* swaps the last two axes */

/* 16-bit floats give float32 (normalize.c). */
kq_view kq_softmax(kq_builder *build, kq_view x, unsigned axes, bool logarithmic);

/* Lowers a MatMul step if it ends an attention that one node can do (attention.c). */
bool kq_lower_spelled_attention(kq_op_call *call);

/* Windows that slide over the axes of [images, channels, ...] (window.c). */

enum {
    KQ_WINDOW_RANK = 3
};

typedef struct {
    int64_t size;
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t before;
    int64_t after;
    int64_t count; /* of windows */
} kq_window_axis;

typedef struct {
    int rank;
    kq_window_axis axes[KQ_WINDOW_RANK];
    enum {
        KQ_PADS_GIVEN,
        KQ_PADS_NONE,
        KQ_PADS_SAME_UPPER,
        KQ_PADS_SAME_LOWER,
    } padding;
} kq_window;

/* Reads the attributes. The kernel's shape is that of the weights, if there are any. */
bool kq_window_read(kq_op_call *call, kq_view x, const kq_view *weights, kq_window *window);
/* An attribute with `count` integers from `least` up, or else as many of `least`. */
kq_integers kq_window_attr(kq_op_call *call, const char *name, int count, int64_t least);
/* Works out automatic padding and the counts. */
bool kq_window_fit(kq_op_call *call, kq_window *window, bool rounds_up);
void kq_window_share_padding(const kq_window *window, kq_window_axis *axis, int64_t total);

static inline int64_t kq_window_extent(const kq_window_axis *axis)
{
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* Pads and cuts x to just what the windows reach. */
kq_view kq_window_cover(kq_builder *build, const kq_window *window, kq_view x, kq_number fill);
/* Views that as [images, channels, counts..., kernel...]. */
kq_view kq_window_unfold(kq_builder *build, const kq_window *window, kq_view covered);
