/* The functions that the op table names, by the file that defines them. */
#pragma once

#include "kernels/ops/op.h"

/* elementwise.c */
kq_lowering kq_lower_formula, kq_lower_add, kq_lower_relu, kq_lower_predicate, kq_lower_chain,
    kq_lower_mean, kq_lower_pow, kq_lower_mod, kq_lower_shift, kq_lower_gelu, kq_lower_clip,
    kq_lower_where, kq_lower_cast;

/* matmul.c */
kq_lowering kq_lower_matmul, kq_lower_gemm;

/* reduce.c */
kq_lowering kq_lower_reduce, kq_lower_reduce_mean, kq_lower_reduce_l1, kq_lower_reduce_l2,
    kq_lower_reduce_sum_square, kq_lower_reduce_log_sum, kq_lower_reduce_log_sum_exp,
    kq_lower_arg_extreme;

/* cumsum.c */
kq_lowering kq_lower_cumsum;

/* normalize.c */
kq_lowering kq_lower_softmax, kq_lower_log_softmax, kq_lower_layer_norm, kq_lower_rms_norm,
    kq_lower_batch_norm, kq_lower_instance_norm, kq_lower_group_norm, kq_lower_lp_norm;

/* attention.c */
kq_lowering kq_lower_attention;

/* conv.c */
kq_lowering kq_lower_conv, kq_lower_conv_transpose;

/* pool.c */
kq_lowering kq_lower_max_pool, kq_lower_average_pool, kq_lower_global_pool;

/* resize.c */
kq_lowering kq_lower_resize;

/* recurrent.c */
kq_lowering kq_lower_rnn, kq_lower_gru, kq_lower_lstm;

/* generate.c */
kq_lowering kq_lower_shape, kq_lower_size, kq_lower_constant_of_shape, kq_lower_range,
    kq_lower_trilu, kq_lower_one_hot;

/* indexing.c */
kq_lowering kq_lower_gather, kq_lower_gather_elements, kq_lower_gather_nd,
    kq_lower_scatter_elements, kq_lower_scatter_nd;

/* topk.c */
kq_lowering kq_lower_topk;

/* repeat.c */
kq_lowering kq_lower_repeat;

/* reshape.c */
kq_lowering kq_lower_identity, kq_lower_reshape, kq_lower_flatten, kq_lower_squeeze,
    kq_lower_unsqueeze, kq_lower_transpose, kq_lower_expand, kq_lower_dropout, kq_lower_tile,
    kq_lower_depth_to_space, kq_lower_space_to_depth;

/* slice.c */
kq_lowering kq_lower_slice, kq_lower_split, kq_lower_concat;

/* pad.c */
kq_lowering kq_lower_pad;

/* fourier.c */
kq_lowering kq_lower_dft, kq_lower_stft;

/* random.c */
kq_lowering kq_lower_normal, kq_lower_uniform;

/* users_code.c */
kq_lowering kq_lower_kernel, kq_lower_plugin;
