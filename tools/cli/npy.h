/* NumPy's .npy files. */
#pragma once

#include "common/tensor.h"

/* Reads format versions 1 to 3 in either byte order and either memory order. The data ends up
 * little-endian and row-major, inside `file`, which is changed for that. */
bool kq_npy_decode(void *file, size_t size, kq_tensor *tensor, kq_error *err);

/* NumPy has no bfloat16, so such a tensor is widened to float32. */
void kq_npy_encode(const kq_tensor *tensor, kq_buffer *file);

/* The two halves of that, for an array that is written piece by piece. */
void kq_npy_encode_header(kq_dtype dtype, const kq_shape *shape, kq_buffer *file);
void kq_npy_encode_data(const kq_tensor *tensor, kq_buffer *file);
