/* A launch from start to finish: staging, copies, and its order among those in flight. */
#include <nvtx3/nvToolsExt.h>

#include "kernels/cuda/gpu.h"

enum {
    SMALL_BYTES = 128 * 1024 /* of inputs and outputs */
};

_Static_assert(sizeof(kq_gpu_job) % KQ_BLOCK_ALIGNMENT == 0, "outputs follow the jobs");

bool kq_lane_open(kq_gpu_lane *lane, kq_error *err)
{
    const char *what = "create a stream and its events";
    return kq_cuda_ok(nv.cuStreamCreate(&lane->stream, CU_STREAM_NON_BLOCKING), what, err) &&
           kq_cuda_ok(nv.cuEventCreate(&lane->started, CU_EVENT_DEFAULT), what, err) &&
           kq_cuda_ok(nv.cuEventCreate(&lane->computed, CU_EVENT_DISABLE_TIMING), what, err) &&
           kq_cuda_ok(nv.cuEventCreate(&lane->finished, CU_EVENT_DEFAULT), what, err);
}

void kq_lane_close(kq_gpu *gpu, kq_gpu_lane *lane)
{
    kq_gpu_release(gpu, &lane->arena);
    kq_pinned_release(&lane->staging);
    kq_pinned_release(&lane->states);
    g_clear_pointer(&lane->started, nv.cuEventDestroy);
    g_clear_pointer(&lane->computed, nv.cuEventDestroy);
    g_clear_pointer(&lane->finished, nv.cuEventDestroy);
    g_clear_pointer(&lane->stream, nv.cuStreamDestroy);
}

void kq_gpu_diagnose(kq_error *err)
{
    if (!kq_cuda_ok(nv.cuCtxSynchronize(), "the GPU failed", err))
        err->code = KQ_ERR_DEVICE;
}

static kq_gpu_job *lay_out(kq_frame *frame, uintptr_t base)
{
    const size_t *bytes = frame->plan->space_bytes;
    kq_gpu_job *jobs = (kq_gpu_job *)(base + frame->capacity * bytes[KQ_SPACE_INPUTS]);
    frame->spaces[KQ_SPACE_INPUTS] = base;
    frame->spaces[KQ_SPACE_OUTPUTS] = (uintptr_t)(jobs + frame->capacity);
    frame->spaces[KQ_SPACE_SCRATCH] =
        frame->spaces[KQ_SPACE_OUTPUTS] + frame->capacity * bytes[KQ_SPACE_OUTPUTS];
    return jobs;
}

static bool reserve(kq_gpu_batch *batch, kq_error *err)
{
    const size_t *bytes = batch->program->plan->space_bytes;
    size_t capacity = kq_bucket_capacity(batch->launch->count);
    size_t staging_bytes =
        capacity * (bytes[KQ_SPACE_INPUTS] + sizeof(kq_gpu_job) + bytes[KQ_SPACE_OUTPUTS]);
    size_t tensor_bytes =
        kq_round_up(staging_bytes + capacity * bytes[KQ_SPACE_SCRATCH], KQ_WEIGHT_ALIGNMENT);
    size_t arena_bytes = tensor_bytes + kq_program_workspace_bytes(batch->program);
    kq_gpu_lane *lane = batch->lane;
    if (!kq_lane_reserve(batch->gpu, lane, arena_bytes, staging_bytes, err))
        return false;
    batch->frame = kq_program_frame(batch->program, capacity);
    batch->staged = batch->frame;
    batch->jobs = lay_out(&batch->frame, lane->arena.address);
    batch->staged_jobs = lay_out(&batch->staged, lane->staging.address);
    batch->workspace = lane->arena.address + tensor_bytes;
    batch->is_small = staging_bytes <= SMALL_BYTES;
    return true;
}

static bool has_state(const kq_gpu_batch *batch)
{
    return batch->program->plan->layout->state.size > 0;
}

static bool stage(kq_gpu_batch *batch, kq_error *err)
{
    const kq_plan *plan = batch->program->plan;
    memset(batch->staged_jobs, 0, batch->frame.capacity * sizeof(kq_gpu_job));
    for (size_t job = 0; job < batch->launch->count; job++) {
        const kq_task *task = &batch->launch->tasks[job];
        batch->staged_jobs[job].seed = task->seed;
        batch->staged_jobs[job].live = true;
        kq_frame_unpack(&batch->staged, plan->inputs, &plan->layout->inputs, job, task->inputs);
    }
    return !has_state(batch) || kq_states_stage(batch, err);
}

/* Copies the jobs, and the tensors of those that are not padding, one way or the other. */
static bool transfer(const kq_gpu_batch *batch, bool upward, kq_error *err)
{
    const kq_plan *plan = batch->program->plan;
    const kq_ports *ports = upward ? &plan->layout->inputs : &plan->layout->outputs;
    const int *blocks = upward ? plan->inputs : plan->outputs;
    const kq_frame *from = upward ? &batch->staged : &batch->frame;
    const kq_frame *to = upward ? &batch->frame : &batch->staged;
    CUresult result = nv.cuMemcpyAsync((uintptr_t)(upward ? batch->jobs : batch->staged_jobs),
                                       (uintptr_t)(upward ? batch->staged_jobs : batch->jobs),
                                       from->capacity * sizeof(kq_gpu_job), batch->stream);
    for (size_t i = 0; i < ports->count && result == CUDA_SUCCESS; i++)
        if (ports->ports[i].size)
            result = nv.cuMemcpyAsync(kq_frame_block(to, blocks[i]).address,
                                      kq_frame_block(from, blocks[i]).address,
                                      batch->launch->count * ports->ports[i].size, batch->stream);
    return kq_cuda_ok(result, "copy", err);
}

static bool record(const kq_gpu_batch *batch, CUevent event, kq_error *err)
{
    return kq_cuda_ok(nv.cuEventRecord(event, batch->stream), "record an event", err);
}

/* Three that computed at once would also end at once, and leave the device with nothing to do. */
static bool compute(kq_gpu_batch *batch, kq_error *err)
{
    const GQueue *busy = &batch->gpu->busy;
    const kq_gpu_lane *ahead = busy->length == KQ_LANES - 1 ? busy->head->data : NULL;
    return (!ahead ||
            kq_cuda_ok(nv.cuStreamWaitEvent(batch->stream, ahead->finished, 0), "wait", err)) &&
           record(batch, batch->lane->started, err) && kq_batch_compute(batch, err);
}

/* A small launch with state joins the stream of the one before it, which is the quickest way to
 * follow it. */
static bool enqueue_small(kq_gpu_batch *batch, kq_error *err)
{
    if (has_state(batch) && batch->gpu->state_stream)
        batch->stream = batch->gpu->state_stream;
    return compute(batch, err);
}

/* A large one keeps its own stream and waits only to compute, so that its copies overlap. */
static bool enqueue_large(kq_gpu_batch *batch, kq_error *err)
{
    const kq_gpu *gpu = batch->gpu;
    if (!transfer(batch, true, err))
        return false;
    if (has_state(batch) && gpu->state_stream &&
        !kq_cuda_ok(nv.cuStreamWaitEvent(batch->stream, gpu->state_event, 0), "wait", err))
        return false;
    return compute(batch, err) && record(batch, batch->lane->computed, err) &&
           transfer(batch, false, err);
}

static bool enqueue(kq_gpu_batch *batch, kq_error *err)
{
    kq_gpu *gpu = batch->gpu;
    if (!(batch->is_small ? enqueue_small(batch, err) : enqueue_large(batch, err)) ||
        !record(batch, batch->lane->finished, err)) {
        kq_gpu_diagnose(err);
        return false;
    }
    if (has_state(batch)) {
        gpu->state_stream = batch->stream;
        gpu->state_event = batch->is_small ? batch->lane->finished : batch->lane->computed;
        kq_states_hand_over(batch);
    }
    return true;
}

bool kq_gpu_start(kq_engine *engine, kq_program *program, kq_launch *launch, kq_error *err)
{
    kq_gpu *gpu = (kq_gpu *)engine;
    kq_gpu_lane *lane = gpu->lanes; /* The first idle one, so that a light load needs few graphs. */
    while (lane->is_busy)
        lane++;
    if (gpu->busy.length == 0)
        gpu->state_stream = NULL;
    nvtxRangePushA(program->plan->pipeline->signature.name);
    lane->batch = (kq_gpu_batch){
        .gpu = gpu, .lane = lane, .program = program, .launch = launch, .stream = lane->stream};
    lane->is_busy = true;
    bool ok = reserve(&lane->batch, err) && stage(&lane->batch, err) && enqueue(&lane->batch, err);
    lane->is_busy = ok;
    if (ok)
        g_queue_push_tail(&gpu->busy, lane);
    nvtxRangePop();
    return ok;
}

bool kq_gpu_ready(kq_engine *engine)
{
    const kq_gpu_lane *oldest = g_queue_peek_head(&((kq_gpu *)engine)->busy);
    return nv.cuEventQuery(oldest->finished) != CUDA_ERROR_NOT_READY;
}

static void collect(const kq_gpu_batch *batch)
{
    const kq_plan *plan = batch->program->plan;
    for (size_t job = 0; job < batch->launch->count; job++) {
        kq_task *task = &batch->launch->tasks[job];
        size_t failure = batch->staged_jobs[job].failure;
        kq_frame_pack(&batch->staged, plan->outputs, &plan->layout->outputs, job, task->outputs);
        if (failure && !task->failure)
            task->failure = failure <= plan->failures->len
                                ? kq_program_reason(batch->program, failure - 1)
                                : "a kernel wrote outside its tensors";
    }
    if (has_state(batch))
        kq_states_collect(batch);
}

/* Launches overlap, so each is charged only for the time that no earlier one was. */
static int64_t charge_ns(kq_gpu *gpu, kq_gpu_lane *lane)
{
    float own_ms = 0;
    float uncharged_ms = 0;
    nv.cuEventElapsedTime(&own_ms, lane->started, lane->finished);
    nv.cuEventElapsedTime(&uncharged_ms, gpu->last_finished, lane->finished);
    if (uncharged_ms <= 0)
        return 1;
    CUevent spare = gpu->last_finished;
    gpu->last_finished = lane->finished;
    lane->finished = spare;
    return (int64_t)(MIN(own_ms, uncharged_ms) * 1e6) + 1;
}

bool kq_gpu_finish(kq_engine *engine, kq_error *err)
{
    kq_gpu *gpu = (kq_gpu *)engine;
    kq_gpu_lane *lane = g_queue_pop_head(&gpu->busy);
    lane->is_busy = false;
    nvtxRangePushA("finish");
    bool ok = kq_cuda_ok(nv.cuEventSynchronize(lane->finished), "the GPU failed", err);
    if (ok) {
        lane->batch.launch->device_ns = charge_ns(gpu, lane);
        collect(&lane->batch);
    } else {
        err->code = KQ_ERR_DEVICE;
    }
    nvtxRangePop();
    return ok;
}
