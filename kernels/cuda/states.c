/* Streams' states. They stay on the device; the kernels of a launch load the new ones from pinned
 * memory and write snapshots to it, so neither costs a call of its own. */
#include "common/limits.h"
#include "kernels/cuda/gpu.h"
#include "kernels/math/state_digest.h"

enum {
    BLOCK_BYTES = 16384, /* of a state, for each block of threads */
    MOST_BLOCKS = 256,
};

#define READ_BYTES (16 * KQ_MIB)

static size_t state_bytes(const kq_gpu_batch *batch)
{
    return batch->program->plan->layout->state.size;
}

bool kq_states_stage(kq_gpu_batch *batch, kq_error *err)
{
    const kq_launch *launch = batch->launch;
    size_t size = state_bytes(batch);
    size_t padded = kq_round_up(size, KQ_BLOCK_ALIGNMENT);
    size_t copies = 0;
    for (size_t job = 0; job < launch->count; job++)
        copies += (launch->tasks[job].state->host != NULL) + (launch->tasks[job].snapshot != NULL);
    if (!kq_pinned_reserve(&batch->lane->states, copies * padded, err))
        return false;
    char *next = (char *)batch->lane->states.address;
    for (size_t job = 0; job < launch->count; job++) {
        kq_state *state = launch->tasks[job].state;
        kq_gpu_job *staged = &batch->staged_jobs[job];
        if (!state->address && !kq_slot_take(batch->gpu, state, err))
            return false;
        staged->state = (kq_u64 *)state->address;
        if (state->host) {
            staged->source = memcpy(next, state->host, size);
            memset(next + size, 0, padded - size);
            next += padded;
        }
        if (launch->tasks[job].snapshot) {
            staged->snapshot = (kq_u64 *)next;
            next += padded;
        }
    }
    return true;
}

void kq_states_hand_over(const kq_gpu_batch *batch)
{
    for (size_t job = 0; job < batch->launch->count; job++)
        g_clear_pointer(&batch->launch->tasks[job].state->host, g_free);
}

void kq_states_collect(const kq_gpu_batch *batch)
{
    size_t size = state_bytes(batch);
    for (size_t job = 0; job < batch->launch->count; job++) {
        kq_task *task = &batch->launch->tasks[job];
        const kq_gpu_job *staged = &batch->staged_jobs[job];
        task->state_before = kq_state_seal(staged->sum_before, size);
        task->state_after = kq_state_seal(staged->sum_after, size);
        if (staged->snapshot)
            memcpy(task->snapshot, staged->snapshot, size);
    }
}

static bool launch_over(const kq_gpu_batch *batch, CUfunction function, const int *blocks,
                        kq_error *err)
{
    const kq_ports *ports = &batch->program->plan->layout->state;
    kq_gpu_states states = {.jobs = batch->jobs,
                            .words = (ports->size + sizeof(kq_u64) - 1) / sizeof(kq_u64),
                            .count = (unsigned)ports->count};
    for (size_t i = 0; i < ports->count; i++) {
        states.blocks[i].address = kq_place_of_job(kq_frame_block(&batch->frame, blocks[i]), 0);
        states.blocks[i].size = ports->ports[i].size;
    }
    unsigned width = MIN((ports->size + BLOCK_BYTES - 1) / BLOCK_BYTES, MOST_BLOCKS);
    unsigned grid[] = {width, (unsigned)batch->frame.capacity, 1};
    return kq_gpu_launch(batch, function, grid, (unsigned[]){KQ_GPU_BLOCK, 1, 1}, 0,
                         (void *[]){&states}, err);
}

bool kq_states_enter(const kq_gpu_batch *batch, kq_error *err)
{
    return launch_over(batch, batch->gpu->enter_states, batch->program->plan->states, err);
}

bool kq_states_leave(const kq_gpu_batch *batch, kq_error *err)
{
    const int *blocks = batch->program->plan->next_states;
    return launch_over(batch, batch->gpu->leave_states, blocks, err) &&
           (state_bytes(batch) <= BLOCK_BYTES ||
            launch_over(batch, batch->gpu->seal_states, blocks, err));
}

static bool read_together(kq_gpu_lane *lane, kq_state *const *states, void *const *targets,
                          size_t count, kq_error *err)
{
    CUresult result = CUDA_SUCCESS;
    uintptr_t next = lane->states.address;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; next += states[i++]->size)
        result = nv.cuMemcpyAsync(next, states[i]->address, states[i]->size, lane->stream);
    if (!kq_cuda_ok(result ? result : nv.cuStreamSynchronize(lane->stream), "read states", err))
        return false;
    next = lane->states.address;
    for (size_t i = 0; i < count; next += states[i++]->size)
        memcpy(targets[i], (const void *)next, states[i]->size);
    return true;
}

bool kq_states_read(kq_engine *engine, kq_state *const *states, void *const *targets, size_t count,
                    kq_error *err)
{
    kq_gpu_lane *lane = &((kq_gpu *)engine)->lanes[0];
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t size = 0;
        while (end < count && size < READ_BYTES)
            size += states[end++]->size;
        if (!kq_pinned_reserve(&lane->states, size, err) ||
            !read_together(lane, states + first, targets + first, end - first, err))
            return false;
    }
    return true;
}
