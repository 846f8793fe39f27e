/* The CUDA backend's entry: opening a GPU, and what it holds for a model. */
#include "kernels/cuda/compiler.h"
#include "kernels/cuda/gpu.h"

enum {
    CHECKED_ARCHITECTURE = 90 /* what kernels are compiled for where there is no GPU to ask */
};

/* Each could change results, and none is part of the platform. */
static void clear_environment(void)
{
    static const char *const names[] = {
        "NVIDIA_TF32_OVERRIDE",    "CUBLAS_EMULATION_STRATEGY", "CUBLAS_EMULATE_SINGLE_PRECISION",
        "CUBLAS_WORKSPACE_CONFIG", "CUDA_FORCE_PTX_JIT",        "CUDNN_ERRATA_JSON_FILE"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        g_unsetenv(names[i]);
}

/* The description needs their versions. They load while the context is being made. */
static void *load_libraries(void *unused)
{
    kq_error ignored;
    kq_library_load(KQ_LIBRARY_NVRTC, &ignored);
    kq_library_load(KQ_LIBRARY_BLAS, &ignored);
    kq_library_load(KQ_LIBRARY_FFT, &ignored);
#ifdef KQ_HAS_CUDNN
    if (kq_library_load(KQ_LIBRARY_DNN, &ignored))
        nv.cudnnGetVersion(); /* which loads more */
#endif
    return unused;
}

/* The context is never released: NVIDIA's libraries still use it as the process exits. */
static bool enter_context(kq_gpu *gpu, int ordinal, kq_error *err)
{
    int count = 0;
    if (!kq_cuda_ok(nv.cuInit(0), "start CUDA", err) ||
        !kq_cuda_ok(nv.cuDeviceGetCount(&count), "count GPUs", err))
        return false;
    if (ordinal >= count)
        return kq_fail(err, KQ_ERR_UNAVAILABLE, "CUDA sees %d GPUs, numbered from 0", count);
    return kq_cuda_ok(nv.cuDeviceGet(&gpu->device, ordinal), "find the GPU", err) &&
           kq_cuda_ok(nv.cuDevicePrimaryCtxRetain(&gpu->context, gpu->device), "open", err) &&
           kq_cuda_ok(nv.cuCtxSetCurrent(gpu->context), "open", err);
}

static bool start_cuda(kq_gpu *gpu, int ordinal, kq_error *err)
{
    if (!kq_library_load(KQ_LIBRARY_DRIVER, err))
        return kq_fail_in(err, "no NVIDIA driver");
    GThread *loader = g_thread_new("libraries", load_libraries, NULL);
    bool ok = enter_context(gpu, ordinal, err);
    g_thread_join(loader);
    return ok && kq_library_load(KQ_LIBRARY_NVRTC, err);
}

static int attribute(const kq_gpu *gpu, CUdevice_attribute name)
{
    int value = 0;
    nv.cuDeviceGetAttribute(&value, name, gpu->device);
    return value;
}

/* Without cuBLASLt, cuFFT or cuDNN, the GPU still runs the pipelines that do not use them. */
static void describe(const kq_gpu *gpu, GString *description)
{
    char name[256] = "";
    int fft_version = 0;
    kq_error ignored;
    g_autofree char *compiler = kq_compiler_version();
    nv.cuDeviceGetName(name, sizeof name, gpu->device);
    g_string_append_printf(description,
                           KQ_PART_SEPARATOR "gpu=%s, %d SMs" KQ_PART_SEPARATOR "nvrtc=%s", name,
                           attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), compiler);
    if (kq_library_load(KQ_LIBRARY_BLAS, &ignored))
        g_string_append_printf(description, KQ_PART_SEPARATOR "blas=cuBLASLt %zu",
                               nv.cublasLtGetVersion());
    if (kq_library_load(KQ_LIBRARY_FFT, &ignored) && !nv.cufftGetVersion(&fft_version))
        g_string_append_printf(description, KQ_PART_SEPARATOR "fft=cuFFT %d", fft_version);
#ifdef KQ_HAS_CUDNN
    if (kq_library_load(KQ_LIBRARY_DNN, &ignored))
        g_string_append_printf(description, KQ_PART_SEPARATOR "dnn=cuDNN %zu",
                               nv.cudnnGetVersion());
#endif
}

static bool load_transfers(kq_gpu *gpu, kq_error *err)
{
    g_auto(kq_source) source = kq_source_of_transfers();
    return kq_gpu_function(gpu, &source, "kq_copy", &gpu->copy, err) &&
           kq_gpu_function(gpu, &source, "kq_copy_each", &gpu->copy_each, err) &&
           kq_gpu_function(gpu, &source, "kq_enter_states", &gpu->enter_states, err) &&
           kq_gpu_function(gpu, &source, "kq_leave_states", &gpu->leave_states, err) &&
           kq_gpu_function(gpu, &source, "kq_seal_states", &gpu->seal_states, err);
}

static bool equip(kq_gpu *gpu, size_t most_bytes, kq_error *err)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    gpu->architecture = 10 * attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                        attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (!kq_cuda_ok(nv.cuMemGetInfo(&free_bytes, &total_bytes), "measure memory", err) ||
        !kq_cuda_ok(nv.cuStreamCreate(&gpu->spare_stream, CU_STREAM_NON_BLOCKING), "open", err))
        return false;
    gpu->base.stats.memory_bytes = most_bytes ? MIN(most_bytes, total_bytes) : total_bytes;
    for (int i = 0; i < KQ_LANES; i++)
        if (!kq_lane_open(&gpu->lanes[i], err))
            return false;
    return kq_cuda_ok(nv.cuEventCreate(&gpu->last_finished, CU_EVENT_DEFAULT), "open", err) &&
           kq_cuda_ok(nv.cuEventRecord(gpu->last_finished, gpu->spare_stream), "open", err) &&
           load_transfers(gpu, err);
}

static void unload_module(void *module)
{
    nv.cuModuleUnload(module);
}

static void close_gpu(kq_engine *engine)
{
    kq_gpu *gpu = (kq_gpu *)engine;
    if (gpu->context)
        nv.cuCtxSynchronize();
    for (int i = 0; i < KQ_LANES; i++)
        kq_lane_close(gpu, &gpu->lanes[i]);
    for (size_t i = 0; i < gpu->slabs->len; i++)
        kq_gpu_release(gpu, &g_array_index(gpu->slabs, kq_area, i));
    g_clear_pointer(&gpu->blas, nv.cublasLtDestroy);
#ifdef KQ_HAS_CUDNN
    g_clear_pointer(&gpu->dnn, nv.cudnnDestroy);
#endif
    g_hash_table_unref(gpu->casts);
    g_clear_pointer(&gpu->last_finished, nv.cuEventDestroy);
    g_clear_pointer(&gpu->spare_stream, nv.cuStreamDestroy);
    g_hash_table_unref(gpu->maps);
    g_hash_table_unref(gpu->modules);
    g_hash_table_unref(gpu->recipes);
    g_hash_table_unref(gpu->transforms);
    g_hash_table_unref(gpu->free_slots);
    g_array_unref(gpu->slabs);
    g_queue_clear(&gpu->busy);
    g_free(gpu);
}

static kq_engine *open_gpu(const kq_device_options *options, int ordinal, GString *description,
                           kq_error *err)
{
    kq_gpu *gpu = g_new(kq_gpu, 1);
    *gpu = (kq_gpu){
        .base.depth = KQ_LANES,
        .uses_graphs = !options->no_graphs,
        .modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, unload_module),
        .maps =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
        .casts = g_hash_table_new(g_bytes_hash, g_bytes_equal),
        .recipes = g_hash_table_new(kq_bytes_hash, kq_bytes_match),
        .transforms = g_hash_table_new(g_int64_hash, g_int64_equal),
        .free_slots = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
        .slabs = g_array_new(false, false, sizeof(kq_area)),
    };
    clear_environment();
    if (!start_cuda(gpu, ordinal, err) || !equip(gpu, options->memory_bytes, err)) {
        close_gpu(&gpu->base);
        return NULL;
    }
    describe(gpu, description);
    return &gpu->base;
}

static bool compiles(kq_source source, kq_error *err)
{
    g_autoptr(GBytes) cubin = kq_compile(&source, CHECKED_ARCHITECTURE, err);
    kq_source_clear(&source);
    return cubin != NULL;
}

static bool check_kernels(const kq_plan *plan, bool ours_too, kq_error *err)
{
    for (size_t i = 0; i < plan->nodes->len; i++) {
        const kq_node *node = plan->nodes->pdata[i];
        bool is_checked = ours_too ? kq_node_has_source(node) : node->kind == KQ_NODE_KERNEL;
        if (is_checked && !compiles(kq_source_of_node(plan, node), err))
            return kq_fail_in_step(plan->pipeline, node->step, err);
    }
    return !ours_too || compiles(kq_source_of_transfers(), err);
}

static CUresult upload(const kq_gpu *gpu, uintptr_t address, kq_bytes bytes)
{
    if (bytes.size == 0)
        return CUDA_SUCCESS;
    CUresult result =
        nv.cuMemcpyAsync(address, (uintptr_t)bytes.data, bytes.size, gpu->spare_stream);
    return result ? result : nv.cuStreamSynchronize(gpu->spare_stream);
}

static bool load(kq_engine *engine, kq_resident *resident, kq_bytes weights, kq_bytes constants,
                 kq_error *err)
{
    kq_gpu *gpu = (kq_gpu *)engine;
    kq_area area;
    if (!kq_gpu_allocate(gpu, &area, resident->size, err))
        return false;
    resident->address = area.address;
    CUresult result = upload(gpu, area.address, weights);
    if (result == CUDA_SUCCESS)
        result = upload(gpu, area.address + resident->constants_offset, constants);
    if (result != CUDA_SUCCESS)
        kq_gpu_release(gpu, &area);
    return kq_cuda_ok(result, "upload the weights", err);
}

static void unload(kq_engine *engine, kq_resident *resident)
{
    kq_gpu_release((kq_gpu *)engine, &(kq_area){resident->address, resident->size});
}

static void free_state(kq_engine *engine, kq_state *state)
{
    kq_slot_return((kq_gpu *)engine, state);
}

const kq_backend kq_backend_entry = {
    .open = open_gpu,
    .close = close_gpu,
    .check_kernels = check_kernels,
    .load = load,
    .unload = unload,
    .compile = kq_gpu_compile,
    .discard = kq_gpu_discard,
    .start = kq_gpu_start,
    .ready = kq_gpu_ready,
    .finish = kq_gpu_finish,
    .read_states = kq_states_read,
    .free_state = free_state,
};
