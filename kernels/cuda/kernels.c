/* Loads and launches the kernels that NVRTC compiles: generated ones and users'. */
#include "kernels/cuda/compiler.h"
#include "kernels/cuda/generator.h"
#include "kernels/cuda/gpu.h"

enum {
    ENOUGH_BLOCKS = 4096,   /* to fill any GPU; past that, a map's threads loop */
    HEAVY_ELEMENTS = 16384, /* for each job; from there it pays to skip padding slots */
};

_Static_assert((int)KQ_GPU_RANK == KQ_MAX_RANK && (int)KQ_GPU_PORTS == KQ_MAX_PORTS,
               "launch.h repeats these for NVRTC");

bool kq_gpu_function(kq_gpu *gpu, const kq_source *source, const char *name, CUfunction *function,
                     kq_error *err)
{
    g_autofree char *identity = kq_source_identity(source);
    CUmodule module = g_hash_table_lookup(gpu->modules, identity);
    if (!module) {
        g_autoptr(GBytes) cubin = kq_compile(source, gpu->architecture, err);
        if (!cubin ||
            !kq_cuda_ok(nv.cuModuleLoadData(&module, g_bytes_get_data(cubin, NULL)), "load", err))
            return false;
        g_hash_table_insert(gpu->modules, g_steal_pointer(&identity), module);
    }
    return kq_cuda_ok(nv.cuModuleGetFunction(function, module, name), name, err);
}

bool kq_gpu_launch(const kq_gpu_batch *batch, CUfunction function, const unsigned grid[3],
                   const unsigned block[3], unsigned shared_bytes, void **parameters, kq_error *err)
{
    return kq_cuda_ok(nv.cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1],
                                        block[2], shared_bytes, batch->stream, parameters, NULL),
                      "launch", err);
}

static unsigned blocks_for(size_t threads, size_t block)
{
    return (unsigned)((threads + block - 1) / block);
}

bool kq_gpu_sweep(const kq_gpu_batch *batch, CUfunction function, size_t count, void **parameters,
                  kq_error *err)
{
    unsigned grid[] = {MIN(blocks_for(count, KQ_GPU_BLOCK), ENOUGH_BLOCKS), 1, 1};
    return kq_gpu_launch(batch, function, grid, (unsigned[]){KQ_GPU_BLOCK, 1, 1}, 0, parameters,
                         err);
}

bool kq_gpu_copy(const kq_gpu_batch *batch, uintptr_t target, uintptr_t source, size_t size,
                 kq_error *err)
{
    return kq_gpu_sweep(batch, batch->gpu->copy, size / 16 + 1, (void *[]){&target, &source, &size},
                        err);
}

static uintptr_t address_of(const kq_gpu_batch *batch, const kq_node *node, int operand, size_t job)
{
    return (uintptr_t)kq_place_of_job(kq_frame_operand(&batch->frame, node, operand), job);
}

kq_addresses kq_addresses_of(const kq_gpu_batch *batch, const kq_node *node, size_t job)
{
    const kq_epilogue *epilogue = &node->epilogue;
    return (kq_addresses){
        .data = address_of(batch, node, KQ_DATA, job),
        .weights = address_of(batch, node, KQ_WEIGHTS, job),
        .result = address_of(batch, node, KQ_RESULT, job),
        .bias = epilogue->bias ? address_of(batch, node, epilogue->bias, job) : 0,
        .residual = epilogue->residual ? address_of(batch, node, epilogue->residual, job) : 0,
    };
}

static void *load_kernel(kq_gpu *gpu, kq_program *program, const kq_node *node,
                         size_t *workspace_bytes G_GNUC_UNUSED, kq_error *err)
{
    g_auto(kq_source) source = kq_source_of_node(program->plan, node);
    CUfunction function;
    return kq_gpu_function(gpu, &source, KQ_ENTRY, &function, err) ? function : NULL;
}

/* Each new shape of a pipeline asks for all of its kernels again. */
static void *load_generated(kq_gpu *gpu, kq_program *program, const kq_node *node,
                            size_t *workspace_bytes, kq_error *err)
{
    if (node->kind != KQ_NODE_MAP)
        return load_kernel(gpu, program, node, workspace_bytes, err);
    g_autoptr(GBytes) identity = kq_map_identity(program->plan, node);
    void *function = g_hash_table_lookup(gpu->maps, identity);
    if (!function && (function = load_kernel(gpu, program, node, workspace_bytes, err)))
        g_hash_table_insert(gpu->maps, g_steal_pointer(&identity), function);
    return function;
}

/* The least power of 2 that is at least `count`, up to `most`. */
static unsigned power_of_two(int64_t count, unsigned most)
{
    unsigned power = 1;
    while (power < count && power < most)
        power *= 2;
    return power;
}

/* The offsets in a padding slot may be anything. */
static bool follows_offsets(const kq_node *node)
{
    for (int i = 0; i < node->term_count; i++)
        if (node->terms[i].kind == KQ_TERM_GATHER)
            return true;
    return node->kind == KQ_NODE_SCATTER;
}

/* It counts in steps of `pack` elements. */
static kq_gpu_walk walk_of(const kq_gpu_batch *batch, const kq_node *node, unsigned run,
                           unsigned pack)
{
    int64_t elements = kq_shape_count(&node->shape);
    kq_gpu_walk walk = {.jobs = batch->jobs,
                        .capacity = (unsigned)batch->frame.capacity,
                        .threads = (unsigned)(elements / pack),
                        .skips_padding = (elements >= HEAVY_ELEMENTS || follows_offsets(node)) &&
                                         batch->frame.capacity > 1,
                        .rank = node->shape.rank,
                        .length = (unsigned)(node->fold.length / pack),
                        .span = (unsigned)(node->fold.span / pack),
                        .run = run / pack,
                        .lanes = power_of_two(blocks_for(node->fold.span, run), KQ_GPU_WARP)};
    for (int axis = 0; axis < walk.rank; axis++)
        walk.dims[axis] = (unsigned)node->shape.dims[axis];
    walk.dims[walk.rank - 1] /= pack;
    if (walk.length)
        walk.threads /= walk.length;
    if (walk.span)
        walk.threads *= blocks_for(walk.length, walk.span) * walk.lanes;
    return walk;
}

static kq_gpu_operand operand_of(const kq_gpu_batch *batch, const kq_node *node, int index)
{
    const kq_view *view = &node->operands[index].view;
    kq_place place = kq_frame_operand(&batch->frame, node, index);
    kq_gpu_operand operand = {kq_place_of_job(place, 0), place.job_stride};
    for (int axis = 0; axis < view->shape.rank; axis++)
        operand.strides[axis] = (int)view->strides[axis];
    return operand;
}

static bool enqueue_generated(const kq_gpu_batch *batch, const kq_node *node, void *function,
                              kq_error *err)
{
    kq_gpu_operand operands[KQ_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = operand_of(batch, node, i);
    uint64_t numbers[KQ_MAX_TERMS] = {0};
    for (int i = 0, count = 0; i < node->term_count; i++)
        if (kq_term_has_number(&node->terms[i]))
            numbers[count++] = node->terms[i].number;

    kq_gait gait = kq_gait_of(batch->program->plan, node);
    kq_gpu_walk walk = walk_of(batch, node, gait.run, gait.in_packs ? KQ_GPU_PACK : 1);
    for (int i = 0; gait.in_packs && i < node->operand_count; i++)
        operands[i].strides[walk.rank - 1] *= KQ_GPU_PACK;
    unsigned width = power_of_two(walk.threads, KQ_GPU_BLOCK);
    unsigned block[] = {width, KQ_GPU_BLOCK / width, 1};
    unsigned grid[] = {blocks_for(walk.threads, width), blocks_for(walk.capacity, block[1]), 1};
    if (!walk.length)
        grid[0] = MIN(grid[0], blocks_for(ENOUGH_BLOCKS, grid[1]));
    return kq_gpu_launch(batch, function, grid, block, 0, (void *[]){&walk, operands, numbers},
                         err);
}

const kq_gpu_kind kq_gpu_generated = {.prepare = load_generated, .enqueue = enqueue_generated};

static bool enqueue_normalization(const kq_gpu_batch *batch, const kq_node *node, void *function,
                                  kq_error *err)
{
    kq_addresses at = kq_addresses_of(batch, node, 0);
    uint64_t rows = batch->frame.capacity * node->shape.dims[0];
    kq_normalization settings = node->normalization;
    unsigned grid[] = {blocks_for(rows, KQ_GPU_BLOCK / KQ_GPU_WARP), 1, 1};
    return kq_gpu_launch(batch, function, grid,
                         (unsigned[]){KQ_GPU_WARP, KQ_GPU_BLOCK / KQ_GPU_WARP, 1}, 0,
                         (void *[]){&at.result, &at.data, &at.weights, &at.bias, &rows,
                                    &settings.epsilon, &settings.centres},
                         err);
}

const kq_gpu_kind kq_gpu_normalizer = {.prepare = load_kernel, .enqueue = enqueue_normalization};

static bool enqueue_attention(const kq_gpu_batch *batch, const kq_node *node, void *function,
                              kq_error *err)
{
    const int64_t *dims = node->shape.dims;
    kq_gpu_attention call = {.jobs = batch->jobs,
                             .queries = operand_of(batch, node, KQ_QUERIES),
                             .keys = operand_of(batch, node, KQ_KEYS),
                             .values = operand_of(batch, node, KQ_VALUES),
                             .attended = operand_of(batch, node, KQ_ATTENDED),
                             .heads = (int)dims[1],
                             .height = (int)dims[2],
                             .length = (int)node->operands[KQ_KEYS].view.shape.dims[2],
                             .scale = node->attention.scale,
                             .absorbs_empty = node->attention.absorbs_empty,
                             .absorbs_nan = node->attention.absorbs_nan};
    if (node->operand_count > KQ_MASK)
        call.mask = operand_of(batch, node, KQ_MASK);
    unsigned bands =
        blocks_for(dims[2], KQ_GPU_ATTENTION_BLOCK / KQ_GPU_WARP * 16 * kq_attention_tiles(node));
    unsigned grid[] = {(unsigned)(bands * dims[0] * dims[1]), (unsigned)batch->frame.capacity, 1};
    return kq_gpu_launch(batch, function, grid, (unsigned[]){KQ_GPU_ATTENTION_BLOCK, 1, 1}, 0,
                         (void *[]){&call}, err);
}

const kq_gpu_kind kq_gpu_attender = {.prepare = load_kernel, .enqueue = enqueue_attention};

/* Other shapes share the function, so its allowance of shared memory only grows. */
static void *load_users_kernel(kq_gpu *gpu, kq_program *program, const kq_node *node,
                               size_t *workspace_bytes, kq_error *err)
{
    const CUfunction_attribute allowance = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUfunction function = load_kernel(gpu, program, node, workspace_bytes, err);
    int wanted = (int)node->kernel.shared_bytes;
    int allowed = 0;
    if (!function || !kq_cuda_ok(nv.cuFuncGetAttribute(&allowed, allowance, function), "load", err))
        return NULL;
    if (wanted > allowed &&
        !kq_cuda_ok(nv.cuFuncSetAttribute(function, allowance, wanted), "shared_bytes", err))
        return NULL;
    return function;
}

static bool enqueue_users_kernel(const kq_gpu_batch *batch, const kq_node *node, void *function,
                                 kq_error *err)
{
    const kq_kernel *kernel = &node->kernel;
    unsigned grid[] = {kernel->grid[0], kernel->grid[1], kernel->grid[2]};
    unsigned width = grid[0];
    if (!grid[0] || !grid[1] || !grid[2])
        return true;
    int job_axis = kernel->rank == 3 ? 0 : 2;
    if (grid[job_axis] > INT32_MAX / batch->frame.capacity)
        return kq_fail(err, KQ_ERR_MEMORY, "the batch needs too wide a grid");
    grid[job_axis] *= batch->frame.capacity;

    g_autofree kq_gpu_arg *args = g_new0(kq_gpu_arg, kernel->arg_count + 1);
    for (size_t i = 0; i < kernel->arg_count; i++) {
        const kq_kernel_arg *arg = &node->args[i];
        args[i].value = arg->value;
        if (arg->kind == KQ_ARG_POINTER || arg->kind == KQ_ARG_SCALAR) {
            kq_place place = kq_frame_operand(&batch->frame, node, arg->value);
            args[i] = (kq_gpu_arg){(long long)place.address, place.job_stride};
        }
    }
    return kq_gpu_launch(batch, function, grid, kernel->block, kernel->shared_bytes,
                         (void *[]){(void *)&batch->jobs, &width, args}, err);
}

const kq_gpu_kind kq_gpu_users_kernel = {.prepare = load_users_kernel,
                                         .enqueue = enqueue_users_kernel};
