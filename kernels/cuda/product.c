/* Matrix products through cuBLASLt.
 *
 * Left to itself it picks an algorithm by the size of the call, and so by the batch. Here it is
 * asked once, about a reference size that depends on one job's shape alone, and that algorithm
 * serves every call. */
#include "common/limits.h"
#include "kernels/cuda/gpu.h"

#define WORKSPACE_BYTES (32 * KQ_MIB)

enum {
    REFERENCE_ROWS = 256,  /* against shared weights */
    REFERENCE_COUNT = 64,  /* of products of a job's own matrices */
    LEAST_SIDE = 32,       /* thinner references get vector kernels, whose order varies with size */
    MOST_REFERENCES = 512, /* in one call, which keeps within the limits of a grid */
    CANDIDATES = 8,
};

/* A call covers some units: rows if the right matrix is shared, and whole products if not. */
typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulAlgo_t algorithm;
    size_t workspace_bytes;
    int64_t most_units;
} recipe;

/* cuBLAS is column-major, so it computes the transpose: right x left. */
typedef struct {
    cublasLtMatrixLayout_t right;
    cublasLtMatrixLayout_t left;
    cublasLtMatrixLayout_t result;
} layouts;

static bool blas_ok(cublasStatus_t status, const char *what, kq_error *err)
{
    return status == CUBLAS_STATUS_SUCCESS ||
           kq_fail(err, status == CUBLAS_STATUS_ALLOC_FAILED ? KQ_ERR_MEMORY : KQ_ERR_INVALID,
                   "%s: %s", what, nv.cublasLtGetStatusName(status));
}

/* A layout that could not be made stays NULL, which every call refuses. */
static cublasLtMatrixLayout_t new_layout(int64_t height, int64_t width, int32_t count)
{
    cublasLtMatrixLayout_t layout = NULL;
    int64_t stride = height * width;
    nv.cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, height, width, height);
    if (count > 1) {
        nv.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                            sizeof count);
        nv.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                            &stride, sizeof stride);
    }
    return layout;
}

static layouts new_layouts(const kq_product *product, int64_t units)
{
    int64_t rows = product->shared ? units : product->rows;
    int32_t count = product->shared ? 1 : (int32_t)units;
    return (layouts){
        .right = product->transposed ? new_layout(product->depth, product->columns, count)
                                     : new_layout(product->columns, product->depth, count),
        .left = new_layout(product->depth, rows, count),
        .result = new_layout(product->columns, rows, count),
    };
}

static void clear_layouts(layouts *self)
{
    nv.cublasLtMatrixLayoutDestroy(self->right);
    nv.cublasLtMatrixLayoutDestroy(self->left);
    nv.cublasLtMatrixLayoutDestroy(self->result);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(layouts, clear_layouts)

static int64_t reference_units(const kq_product *product)
{
    return product->shared ? REFERENCE_ROWS : REFERENCE_COUNT;
}

static uint32_t alignment_of(int64_t row_length)
{
    return row_length % 4 == 0 ? 4 * sizeof(float) : sizeof(float);
}

static cublasLtMatmulPreference_t new_preference(const kq_product *product)
{
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } settings[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         product->shared ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE : CUBLASLT_REDUCTION_SCHEME_NONE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         alignment_of(product->transposed ? product->depth : product->columns)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product->depth)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product->columns)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product->columns)},
    };
    uint64_t workspace_bytes = WORKSPACE_BYTES;
    cublasLtMatmulPreference_t preference = NULL;
    nv.cublasLtMatmulPreferenceCreate(&preference);
    nv.cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &workspace_bytes, sizeof workspace_bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        nv.cublasLtMatmulPreferenceSetAttribute(preference, settings[i].name, &settings[i].value,
                                                sizeof settings[i].value);
    return preference;
}

static bool handles(kq_gpu *gpu, const recipe *self, const kq_product *product, int64_t units)
{
    g_auto(layouts) call = new_layouts(product, units);
    cublasLtMatmulHeuristicResult_t result = {0};
    return nv.cublasLtMatmulAlgoCheck(gpu->blas, self->operation, call.right, call.left,
                                      call.result, call.result, &self->algorithm,
                                      &result) == CUBLAS_STATUS_SUCCESS &&
           result.workspaceSize <= self->workspace_bytes;
}

/* Takes a candidate if it is a tiled kernel that handles the smallest and the largest call. */
static bool adopt(kq_gpu *gpu, recipe *self, const kq_product *product,
                  const cublasLtMatmulHeuristicResult_t *candidate)
{
    uint32_t tile = CUBLASLT_MATMUL_TILE_UNDEFINED;
    size_t written = 0;
    nv.cublasLtMatmulAlgoConfigGetAttribute(&candidate->algo, CUBLASLT_ALGO_CONFIG_TILE_ID, &tile,
                                            sizeof tile, &written);
    self->algorithm = candidate->algo;
    self->workspace_bytes = candidate->workspaceSize ? WORKSPACE_BYTES : 0;
    if (tile == CUBLASLT_MATMUL_TILE_UNDEFINED || !handles(gpu, self, product, 1))
        return false;
    for (int64_t references = MOST_REFERENCES; references > 0; references /= 2) {
        self->most_units = references * reference_units(product);
        if (handles(gpu, self, product, self->most_units))
            return true;
    }
    return false;
}

static bool choose_algorithm(kq_gpu *gpu, recipe *self, const kq_product *product, kq_error *err)
{
    kq_product reference = *product;
    reference.rows = MAX(reference.rows, LEAST_SIDE);
    reference.columns += reference.columns < LEAST_SIDE ? LEAST_SIDE : 0;
    reference.depth += reference.depth < LEAST_SIDE ? LEAST_SIDE : 0;
    g_auto(layouts) call = new_layouts(&reference, reference_units(product));
    cublasLtMatmulPreference_t preference = new_preference(product);
    cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
    int count = 0;
    cublasStatus_t status = nv.cublasLtMatmulAlgoGetHeuristic(
        gpu->blas, self->operation, call.right, call.left, call.result, call.result, preference,
        CANDIDATES, candidates, &count);
    nv.cublasLtMatmulPreferenceDestroy(preference);
    for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; i++)
        if (adopt(gpu, self, product, &candidates[i]))
            return true;
    return blas_ok(status ? status : CUBLAS_STATUS_NOT_SUPPORTED,
                   "find one algorithm for all batch sizes", err);
}

static bool describe_operation(recipe *self, const kq_product *product, kq_error *err)
{
    cublasOperation_t turn = product->transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasStatus_t status =
        nv.cublasLtMatmulDescCreate(&self->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = nv.cublasLtMatmulDescSetAttribute(self->operation, CUBLASLT_MATMUL_DESC_TRANSA,
                                                   &turn, sizeof turn);
    return blas_ok(status, "describe the product", err);
}

static void release(kq_gpu *gpu G_GNUC_UNUSED, void *prepared)
{
    recipe *self = prepared;
    if (self->operation)
        nv.cublasLtMatmulDescDestroy(self->operation);
    g_free(self);
}

static void *prepare(kq_gpu *gpu, kq_program *program G_GNUC_UNUSED, const kq_node *node,
                     size_t *workspace_bytes, kq_error *err)
{
    if (!gpu->blas && !blas_ok(nv.cublasLtCreate(&gpu->blas), "start cuBLASLt", err))
        return NULL;
    recipe *self = g_new0(recipe, 1);
    if (!describe_operation(self, &node->product, err) ||
        !choose_algorithm(gpu, self, &node->product, err)) {
        release(gpu, self);
        return NULL;
    }
    *workspace_bytes = MAX(*workspace_bytes, self->workspace_bytes);
    return self;
}

static bool enqueue(const kq_gpu_batch *batch, const kq_node *node, void *prepared, kq_error *err)
{
    static const float one = 1;
    static const float zero = 0;
    const recipe *self = prepared;
    const kq_product *product = &node->product;
    const float *left = kq_place_of_job(kq_frame_operand(&batch->frame, node, 0), 0);
    const float *right = kq_place_of_job(kq_frame_operand(&batch->frame, node, 1), 0);
    float *result = kq_place_of_job(kq_frame_operand(&batch->frame, node, 2), 0);
    int64_t units =
        (int64_t)batch->frame.capacity * (product->shared ? product->rows : product->count);
    for (int64_t done = 0; done < units; done += self->most_units) {
        g_auto(layouts) call = new_layouts(product, MIN(units - done, self->most_units));
        int64_t row = product->shared ? done : done * product->rows;
        int64_t matrix = product->shared ? 0 : done;
        float *sums = result + row * product->columns;
        cublasStatus_t status = nv.cublasLtMatmul(
            batch->gpu->blas, self->operation, &one,
            right + matrix * product->depth * product->columns, call.right,
            left + row * product->depth, call.left, &zero, sums, call.result, sums, call.result,
            &self->algorithm, (void *)batch->workspace, self->workspace_bytes, batch->stream);
        if (!blas_ok(status, "multiply", err))
            return false;
    }
    return true;
}

const kq_gpu_kind kq_gpu_product = {prepare, enqueue, release};
