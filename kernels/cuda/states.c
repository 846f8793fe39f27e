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

/* Over `count` states of at most that size. */
static bool launch_on_states(const kq_gpu_batch *batch, CUfunction function, size_t size,
                             size_t count, void *parameter, kq_error *err)
{
    unsigned grid[] = {MIN((size + BLOCK_BYTES - 1) / BLOCK_BYTES, MOST_BLOCKS), count, 1};
    return kq_gpu_launch(batch, function, grid, (unsigned[]){KQ_GPU_BLOCK, 1, 1}, 0, &parameter,
                         err);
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
    return launch_on_states(batch, function, ports->size, batch->frame.capacity, &states, err);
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

static size_t staged_bytes(const kq_state *state)
{
    return kq_round_up(state->size, KQ_BLOCK_ALIGNMENT);
}

/* One kernel, since a call for each state would take longer than a job does. The pinned memory
 * holds the states, which fill `size` bytes, and then their moves. */
static bool read_together(kq_gpu *gpu, kq_state *const *states, void *const *targets, size_t count,
                          size_t size, kq_error *err)
{
    kq_gpu_lane *lane = &gpu->lanes[0];
    if (!kq_pinned_reserve(&lane->states, size + count * sizeof(kq_gpu_move), err))
        return false;
    char *next = (char *)lane->states.address;
    kq_gpu_move *moves = (kq_gpu_move *)(next + size);
    size_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        moves[i] = (kq_gpu_move){next, (const void *)states[i]->address, states[i]->size};
        largest = MAX(largest, states[i]->size);
        next += staged_bytes(states[i]);
    }
    kq_gpu_batch batch = {.stream = lane->stream};
    if (!launch_on_states(&batch, gpu->copy_each, largest, count, &moves, err) ||
        !kq_cuda_ok(nv.cuStreamSynchronize(lane->stream), "read states", err))
        return false;
    for (size_t i = 0; i < count; i++)
        memcpy(targets[i], moves[i].target, moves[i].size);
    return true;
}

bool kq_states_read(kq_engine *engine, kq_state *const *states, void *const *targets, size_t count,
                    kq_error *err)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t size = 0;
        while (end < MIN(count, first + KQ_MAX_BATCH) && size < READ_BYTES)
            size += staged_bytes(states[end++]);
        if (!read_together((kq_gpu *)engine, states + first, targets + first, end - first, size,
                           err))
            return false;
    }
    return true;
}
