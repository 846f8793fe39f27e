/* A plan's nodes made ready, and the CUDA Graphs that replay them. */
#include "common/limits.h"
#include "kernels/cuda/gpu.h"

enum {
    BUCKETS = 24,
    SOON_LAUNCHES = 64,
    PAYING_SIGHTS = 8,        /* after this many, a capture is expected to pay */
    GRAPH_NODE_BYTES = 16384, /* as measured with CUDA 13: half on the device, half on the host */
};

typedef struct {
    CUgraphExec exec;
    uint64_t placement; /* of its lane, whose addresses it holds */
    size_t bytes;
} graph;

typedef struct {
    unsigned sights; /* up to PAYING_SIGHTS */
    uint64_t last_launch;
    bool refuses_capture;
    graph graphs[KQ_LANES];
} bucket;

typedef struct {
    void **prepared; /* for each node */
    size_t workspace_bytes;
    bool has_plugin;
    bucket buckets[BUCKETS];
} code;

/* 1, 2, 3, 4, 6, 8, 12, 16 and so on: at most a third of a batch is padding. */
static size_t capacity_at(int index)
{
    return index == 0 ? 1 : (size_t)(index % 2 ? 2 : 3) << (index - 1) / 2;
}

_Static_assert(2 << (BUCKETS - 2) / 2 == KQ_MAX_BATCH, "the last bucket holds the largest batch");

static int bucket_index(size_t count)
{
    int index = 0;
    while (capacity_at(index) < count)
        index++;
    return index;
}

size_t kq_bucket_capacity(size_t count)
{
    return capacity_at(bucket_index(count));
}

static void *prepare_plugin(kq_gpu *gpu, kq_program *program, const kq_node *node,
                            size_t *workspace_bytes G_GNUC_UNUSED, kq_error *err)
{
    ((code *)program->code)->has_plugin = true;
    return kq_plugin_step_new(gpu->base.plugins, node, err);
}

/* The device must learn which jobs failed, so as to leave their states alone. */
static bool enqueue_plugin(const kq_gpu_batch *batch, const kq_node *node G_GNUC_UNUSED, void *step,
                           kq_error *err)
{
    const kq_launch *launch = batch->launch;
    kq_plugin_step_call(step, &batch->frame, launch->tasks, launch->count, batch->stream);
    for (size_t job = 0; job < launch->count; job++) {
        CUdeviceptr word = (uintptr_t)&batch->jobs[job].failure;
        if (launch->tasks[job].failure &&
            !kq_cuda_ok(nv.cuMemsetD32Async(word, 1, 1, batch->stream), "fail a job", err))
            return false;
    }
    return true;
}

static void release_plugin(kq_gpu *gpu G_GNUC_UNUSED, void *step)
{
    kq_plugin_step_free(step);
}

static const kq_gpu_kind plugin = {prepare_plugin, enqueue_plugin, release_plugin};

static const kq_gpu_kind *const kinds[KQ_NODE_KIND_COUNT] = {
    [KQ_NODE_MAP] = &kq_gpu_generated,
    [KQ_NODE_SCAN] = &kq_gpu_generated,
    [KQ_NODE_PRODUCT] = &kq_gpu_product,
    [KQ_NODE_FOURIER] = &kq_gpu_fourier,
    [KQ_NODE_KERNEL] = &kq_gpu_users_kernel,
    [KQ_NODE_PLUGIN] = &plugin,
    [KQ_NODE_LOOK] = &kq_gpu_look,
    [KQ_NODE_SCATTER] = &kq_gpu_generated,
    [KQ_NODE_TENSOR_PRODUCT] = &kq_gpu_tensor_product,
    [KQ_NODE_NORMALIZATION] = &kq_gpu_normalizer,
    [KQ_NODE_ATTENTION] = &kq_gpu_attender,
#ifdef KQ_HAS_CUDNN /* Without it, no pipeline with a Conv step loads. */
    [KQ_NODE_CONVOLUTION] = &kq_gpu_convolution,
#endif
};

bool kq_gpu_compile(kq_engine *engine, kq_program *program, kq_error *err)
{
    const GPtrArray *nodes = program->plan->nodes;
    code *self = g_new0(code, 1);
    self->prepared = g_new0(void *, nodes->len);
    program->code = self;
    program->bytes += sizeof *self;
    for (size_t i = 0; i < nodes->len; i++) {
        const kq_node *node = nodes->pdata[i];
        self->prepared[i] = kinds[node->kind]->prepare((kq_gpu *)engine, program, node,
                                                       &self->workspace_bytes, err);
        if (!self->prepared[i]) {
            kq_step_name(program->plan->pipeline->steps, node->step, err);
            kq_gpu_diagnose(err);
            return false;
        }
    }
    return true;
}

static void drop_graph(kq_program *program, graph *old)
{
    if (old->exec)
        nv.cuGraphExecDestroy(old->exec);
    program->bytes -= old->bytes;
    *old = (graph){0};
}

void kq_gpu_discard(kq_engine *engine, kq_program *program)
{
    code *self = program->code;
    for (int index = 0; index < BUCKETS; index++)
        for (int lane = 0; lane < KQ_LANES; lane++)
            drop_graph(program, &self->buckets[index].graphs[lane]);
    for (size_t i = 0; i < program->plan->nodes->len; i++) {
        const kq_gpu_kind *kind = kinds[((kq_node *)program->plan->nodes->pdata[i])->kind];
        if (self->prepared[i] && kind->release)
            kind->release((kq_gpu *)engine, self->prepared[i]);
    }
    g_free(self->prepared);
    g_free(self);
}

size_t kq_program_workspace_bytes(const kq_program *program)
{
    return ((const code *)program->code)->workspace_bytes;
}

static bool enqueue_nodes(const kq_gpu_batch *batch, kq_error *err)
{
    const kq_plan *plan = batch->program->plan;
    const code *self = batch->program->code;
    if (plan->layout->state.size && !kq_states_enter(batch, err))
        return false;
    for (size_t i = 0; i < plan->nodes->len; i++) {
        const kq_node *node = plan->nodes->pdata[i];
        if (!kinds[node->kind]->enqueue(batch, node, self->prepared[i], err))
            return kq_fail_in_step(plan->pipeline, node->step, err);
    }
    return !plan->layout->state.size || kq_states_leave(batch, err);
}

/* The jobs lie between the inputs and the outputs, so that one copy goes each way. */
static bool enqueue_all(const kq_gpu_batch *batch, kq_error *err)
{
    const uintptr_t *device = batch->frame.spaces;
    uintptr_t jobs = (uintptr_t)batch->jobs;
    if (!batch->is_small)
        return enqueue_nodes(batch, err);
    return kq_gpu_copy(batch, device[KQ_SPACE_INPUTS], batch->staged.spaces[KQ_SPACE_INPUTS],
                       device[KQ_SPACE_OUTPUTS] - device[KQ_SPACE_INPUTS], err) &&
           enqueue_nodes(batch, err) &&
           kq_gpu_copy(batch, (uintptr_t)batch->staged_jobs, jobs, device[KQ_SPACE_SCRATCH] - jobs,
                       err);
}

static bool capture(const kq_gpu_batch *batch, graph *target)
{
    kq_gpu_batch recorded = *batch;
    recorded.stream = batch->gpu->spare_stream;
    kq_error ignored; /* An eager launch follows, and meets any real error again. */
    CUgraph recording = NULL;
    size_t nodes = 0;
    if (nv.cuStreamBeginCapture(recorded.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        return false;
    bool ok = enqueue_all(&recorded, &ignored);
    ok &= nv.cuStreamEndCapture(recorded.stream, &recording) == CUDA_SUCCESS;
    ok = ok && nv.cuGraphGetNodes(recording, NULL, &nodes) == CUDA_SUCCESS &&
         nv.cuGraphInstantiate(&target->exec, recording, 0) == CUDA_SUCCESS;
    if (recording)
        nv.cuGraphDestroy(recording);
    if (!ok)
        return false;
    target->placement = batch->lane->placement;
    target->bytes = nodes * GRAPH_NODE_BYTES;
    batch->program->bytes += target->bytes;
    batch->gpu->base.stats.captures++;
    return true;
}

/* Counts one more sight. Among many shapes, one that comes back late may not come again. */
static bool repeats(bucket *sized, uint64_t launch)
{
    bool is_soon = sized->sights > 0 && launch - sized->last_launch <= SOON_LAUNCHES;
    sized->sights = is_soon ? PAYING_SIGHTS : MIN(sized->sights + 1, PAYING_SIGHTS);
    sized->last_launch = launch;
    return sized->sights == PAYING_SIGHTS;
}

/* Returns the counter for the way that this batch is launched, and sets `exec` for a graph. */
static uint64_t *choose_launch(kq_gpu_batch *batch, CUgraphExec *exec)
{
    kq_device_stats *stats = &batch->gpu->base.stats;
    code *self = batch->program->code;
    bucket *sized = &self->buckets[bucket_index(batch->frame.capacity)];
    graph *found = &sized->graphs[batch->lane - batch->gpu->lanes];
    if (!batch->gpu->uses_graphs)
        return &stats->eager_graphs_off;
    if (self->has_plugin)
        return &stats->eager_plugin;
    if (!repeats(sized, stats->launches))
        return &stats->eager_first_sight;
    if (found->placement != batch->lane->placement)
        drop_graph(batch->program, found);
    if (!found->exec && !sized->refuses_capture)
        sized->refuses_capture = !capture(batch, found);
    *exec = found->exec;
    return found->exec ? &stats->graph_launches : &stats->eager_capture_failed;
}

bool kq_batch_compute(kq_gpu_batch *batch, kq_error *err)
{
    CUgraphExec exec = NULL;
    uint64_t *counter = choose_launch(batch, &exec);
    bool ok = exec ? kq_cuda_ok(nv.cuGraphLaunch(exec, batch->stream), "launch a graph", err)
                   : enqueue_all(batch, err);
    *counter += ok;
    return ok;
}
