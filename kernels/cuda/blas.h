/* Describes matrix products to cuBLASLt. What cannot be made is NULL, which every call refuses. */
#pragma once

#include "common/limits.h"
#include "kernels/cuda/gpu.h"

#define KQ_BLAS_WORKSPACE_BYTES (32 * KQ_MIB)

/* cuBLAS is column-major, so it computes the transpose: right x left. */
typedef struct {
    cublasLtMatrixLayout_t right;
    cublasLtMatrixLayout_t left;
    cublasLtMatrixLayout_t result;
} kq_layouts;

/* A call covers some units: rows if the right matrix is shared, and whole products if not. */
kq_layouts kq_layouts_new(const kq_product *product, kq_dtype dtype, int64_t units);
void kq_layouts_clear(kq_layouts *layouts);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_layouts, kq_layouts_clear)

bool kq_blas_start(kq_gpu *gpu, kq_error *err);
bool kq_blas_ok(cublasStatus_t status, const char *what, kq_error *err);
cublasLtMatmulDesc_t kq_blas_operation(const kq_product *product, cublasComputeType_t precision);
cublasLtMatmulPreference_t kq_blas_preference(const kq_product *product, kq_dtype dtype,
                                              bool may_split_sums);
