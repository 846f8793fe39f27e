/* float32 matrix products through cuBLASLt.
 *
 * Left to itself it picks an algorithm by the size of the call, and so by the batch. Here it is
 * asked once, about a reference size that depends on one job's shape alone, and that algorithm
 * serves every call. */
#include "kernels/cuda/blas.h"

enum {
    REFERENCE_ROWS = 256,  /* against shared weights */
    REFERENCE_COUNT = 64,  /* of products of a job's own matrices */
    LEAST_SIDE = 32,       /* thinner references get vector kernels, whose order varies with size */
    MOST_REFERENCES = 512, /* in one call, which keeps within the limits of a grid */
    CANDIDATES = 8,
    TRAITS = 4,
};

/* A call covers some units: rows if the right matrix is shared, and whole products if not. */
typedef struct {
    kq_bytes key; /* first: that of gpu->recipes. It points to `traits` */
    int64_t traits[TRAITS];
    size_t users;
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulAlgo_t algorithm;
    size_t workspace_bytes;
    int64_t most_units;
} recipe;

static int64_t reference_units(const kq_product *product)
{
    return product->shared ? REFERENCE_ROWS : REFERENCE_COUNT;
}

static bool handles(kq_gpu *gpu, const recipe *self, const kq_product *product, int64_t units)
{
    g_auto(kq_layouts) call = kq_layouts_new(product, KQ_FLOAT32, units);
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
    self->workspace_bytes = candidate->workspaceSize ? KQ_BLAS_WORKSPACE_BYTES : 0;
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
    g_auto(kq_layouts) call = kq_layouts_new(&reference, KQ_FLOAT32, reference_units(product));
    cublasLtMatmulPreference_t preference =
        kq_blas_preference(product, KQ_FLOAT32, product->shared);
    cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
    int count = 0;
    cublasStatus_t status = nv.cublasLtMatmulAlgoGetHeuristic(
        gpu->blas, self->operation, call.right, call.left, call.result, call.result, preference,
        CANDIDATES, candidates, &count);
    nv.cublasLtMatmulPreferenceDestroy(preference);
    for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; i++)
        if (adopt(gpu, self, product, &candidates[i]))
            return true;
    return kq_blas_ok(status ? status : CUBLAS_STATUS_NOT_SUPPORTED,
                      "find one algorithm for all batch sizes", err);
}

static void release(kq_gpu *gpu, void *prepared)
{
    recipe *self = prepared;
    if (--self->users > 0)
        return;
    g_hash_table_remove(gpu->recipes, self);
    if (self->operation)
        nv.cublasLtMatmulDescDestroy(self->operation);
    g_free(self);
}

/* Asking cuBLASLt takes longer than a small job does, so shapes share what they can: against
 * shared weights, the number of rows does not matter. */
static recipe *hold_recipe(kq_gpu *gpu, const kq_product *product, kq_error *err)
{
    recipe wanted = {.traits = {product->shared ? -1 : product->rows, product->depth,
                                product->columns, product->transposed},
                     .users = 1};
    recipe *self =
        g_hash_table_lookup(gpu->recipes, &(kq_bytes){wanted.traits, sizeof wanted.traits});
    if (self) {
        self->users++;
        return self;
    }
    self = g_memdup2(&wanted, sizeof wanted);
    self->key = (kq_bytes){self->traits, sizeof self->traits};
    self->operation = kq_blas_operation(product, CUBLAS_COMPUTE_32F);
    g_hash_table_add(gpu->recipes, self);
    if (choose_algorithm(gpu, self, product, err))
        return self;
    release(gpu, self);
    return NULL;
}

static void *prepare(kq_gpu *gpu, kq_program *program G_GNUC_UNUSED, const kq_node *node,
                     size_t *workspace_bytes, kq_error *err)
{
    recipe *self = kq_blas_start(gpu, err) ? hold_recipe(gpu, &node->product, err) : NULL;
    if (self)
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
        g_auto(kq_layouts) call =
            kq_layouts_new(product, KQ_FLOAT32, MIN(units - done, self->most_units));
        int64_t row = product->shared ? done : done * product->rows;
        int64_t matrix = product->shared ? 0 : done;
        float *sums = result + row * product->columns;
        cublasStatus_t status = nv.cublasLtMatmul(
            batch->gpu->blas, self->operation, &one,
            right + matrix * product->depth * product->columns, call.right,
            left + row * product->depth, call.left, &zero, sums, call.result, sums, call.result,
            &self->algorithm, (void *)batch->workspace, self->workspace_bytes, batch->stream);
        if (!kq_blas_ok(status, "multiply", err))
            return false;
    }
    return true;
}

const kq_gpu_kind kq_gpu_product = {prepare, enqueue, release};
