/* Matrix products on tensor cores, with their epilogue, through cuBLASLt. */
#include "kernels/cuda/audition.h"
#include "kernels/cuda/blas.h"

enum {
    CANDIDATES = 16
};

typedef struct {
    cublasLtMatmulDesc_t operation;
    kq_layouts layouts;
    cublasLtMatmulAlgo_t algorithm;
} method;

static method *describe(const kq_role *role, size_t jobs)
{
    const kq_node *node = role->node;
    const kq_product *product = &node->product;
    kq_dtype dtype = node->operands[KQ_DATA].view.dtype;
    method *self = g_new0(method, 1);
    self->operation = kq_blas_operation(product, dtype == KQ_FLOAT32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                     : CUBLAS_COMPUTE_32F);
    self->layouts = kq_layouts_new(
        product, dtype, (int64_t)jobs * (product->shared ? product->rows : product->count));
    static const uint32_t epilogues[2][2] = {{CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_RELU},
                                             {CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU_BIAS}};
    uint32_t epilogue = epilogues[node->epilogue.bias != 0][node->epilogue.rectifies];
    nv.cublasLtMatmulDescSetAttribute(self->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                      sizeof epilogue);
    return self;
}

static void release(void *prepared)
{
    method *self = prepared;
    if (!self)
        return;
    nv.cublasLtMatmulDescDestroy(self->operation);
    kq_layouts_clear(&self->layouts);
    g_free(self);
}

static void rank(const kq_role *role, size_t jobs, const void *reference G_GNUC_UNUSED,
                 GPtrArray *algorithms)
{
    method *self = describe(role, jobs);
    const kq_layouts *call = &self->layouts;
    cublasLtMatmulPreference_t preference =
        kq_blas_preference(&role->node->product, role->node->operands[KQ_DATA].view.dtype, false);
    cublasLtMatmulHeuristicResult_t found[CANDIDATES];
    int count = 0;
    cublasStatus_t status = nv.cublasLtMatmulAlgoGetHeuristic(
        role->gpu->blas, self->operation, call->right, call->left, call->result, call->result,
        preference, CANDIDATES, found, &count);
    for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; i++)
        g_ptr_array_add(algorithms, g_memdup2(&found[i].algo, sizeof found[i].algo));
    nv.cublasLtMatmulPreferenceDestroy(preference);
    release(self);
}

static void *make(const kq_role *role, size_t jobs, const void *algorithm)
{
    method *self = describe(role, jobs);
    const kq_layouts *call = &self->layouts;
    cublasLtMatmulHeuristicResult_t result = {0};
    self->algorithm = *(const cublasLtMatmulAlgo_t *)algorithm;
    if (nv.cublasLtMatmulAlgoCheck(role->gpu->blas, self->operation, call->right, call->left,
                                   call->result, call->result, &self->algorithm,
                                   &result) == CUBLAS_STATUS_SUCCESS &&
        result.workspaceSize <= KQ_BLAS_WORKSPACE_BYTES)
        return self;
    release(self);
    return NULL;
}

static bool call(const kq_gpu_batch *batch, void *prepared, kq_addresses at, kq_error *err)
{
    static const float one = 1;
    const method *self = prepared;
    const kq_layouts *layouts = &self->layouts;
    float residual_share = at.residual ? 1 : 0;
    if (at.bias)
        nv.cublasLtMatmulDescSetAttribute(self->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                          &at.bias, sizeof at.bias);
    cublasStatus_t status =
        nv.cublasLtMatmul(batch->gpu->blas, self->operation, &one, (void *)at.weights,
                          layouts->right, (void *)at.data, layouts->left, &residual_share,
                          (void *)(at.residual ? at.residual : at.result), layouts->result,
                          (void *)at.result, layouts->result, &self->algorithm,
                          (void *)batch->workspace, KQ_BLAS_WORKSPACE_BYTES, batch->stream);
    return kq_blas_ok(status, "multiply", err);
}

static void *prepare(kq_gpu *gpu, kq_program *program, const kq_node *node, size_t *workspace_bytes,
                     kq_error *err)
{
    static const kq_troupe troupe = {rank, make, call, release, KQ_BLAS_WORKSPACE_BYTES};
    if (!kq_blas_start(gpu, err))
        return NULL;
    return kq_audition_prepare(&troupe, gpu, program, node, workspace_bytes, err);
}

const kq_gpu_kind kq_gpu_tensor_product = {prepare, kq_audition_enqueue, kq_audition_release};
