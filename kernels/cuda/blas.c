#include "kernels/cuda/blas.h"

bool kq_blas_ok(cublasStatus_t status, const char *what, kq_error *err)
{
    return status == CUBLAS_STATUS_SUCCESS ||
           kq_fail(err, status == CUBLAS_STATUS_ALLOC_FAILED ? KQ_ERR_MEMORY : KQ_ERR_INVALID,
                   "%s: %s", what, nv.cublasLtGetStatusName(status));
}

bool kq_blas_start(kq_gpu *gpu, kq_error *err)
{
    return gpu->blas || kq_blas_ok(nv.cublasLtCreate(&gpu->blas), "start cuBLASLt", err);
}

static cublasLtMatrixLayout_t new_layout(kq_dtype dtype, int64_t height, int64_t width,
                                         int32_t count)
{
    static const cudaDataType types[] = {
        [KQ_FLOAT16] = CUDA_R_16F, [KQ_BFLOAT16] = CUDA_R_16BF, [KQ_FLOAT32] = CUDA_R_32F};
    cublasLtMatrixLayout_t layout = NULL;
    int64_t stride = height * width;
    nv.cublasLtMatrixLayoutCreate(&layout, types[dtype], height, width, height);
    if (count > 1) {
        nv.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                            sizeof count);
        nv.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                            &stride, sizeof stride);
    }
    return layout;
}

kq_layouts kq_layouts_new(const kq_product *product, kq_dtype dtype, int64_t units)
{
    int64_t rows = product->shared ? units : product->rows;
    int32_t count = product->shared ? 1 : (int32_t)units;
    return (kq_layouts){
        .right = product->transposed ? new_layout(dtype, product->depth, product->columns, count)
                                     : new_layout(dtype, product->columns, product->depth, count),
        .left = new_layout(dtype, product->depth, rows, count),
        .result = new_layout(dtype, product->columns, rows, count),
    };
}

void kq_layouts_clear(kq_layouts *layouts)
{
    nv.cublasLtMatrixLayoutDestroy(layouts->right);
    nv.cublasLtMatrixLayoutDestroy(layouts->left);
    nv.cublasLtMatrixLayoutDestroy(layouts->result);
}

cublasLtMatmulDesc_t kq_blas_operation(const kq_product *product, cublasComputeType_t precision)
{
    cublasOperation_t turn = product->transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasLtMatmulDesc_t operation = NULL;
    nv.cublasLtMatmulDescCreate(&operation, precision, CUDA_R_32F);
    nv.cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &turn, sizeof turn);
    return operation;
}

static uint32_t alignment_of(kq_dtype dtype, int64_t row_length)
{
    size_t size = kq_dtype_size(dtype);
    return row_length * size % 16 == 0 ? 16 : (uint32_t)size;
}

cublasLtMatmulPreference_t kq_blas_preference(const kq_product *product, kq_dtype dtype,
                                              bool may_split_sums)
{
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } settings[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         may_split_sums ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE : CUBLASLT_REDUCTION_SCHEME_NONE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         alignment_of(dtype, product->transposed ? product->depth : product->columns)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(dtype, product->depth)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(dtype, product->columns)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(dtype, product->columns)},
    };
    uint64_t workspace_bytes = KQ_BLAS_WORKSPACE_BYTES;
    cublasLtMatmulPreference_t preference = NULL;
    nv.cublasLtMatmulPreferenceCreate(&preference);
    nv.cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &workspace_bytes, sizeof workspace_bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        nv.cublasLtMatmulPreferenceSetAttribute(preference, settings[i].name, &settings[i].value,
                                                sizeof settings[i].value);
    return preference;
}
