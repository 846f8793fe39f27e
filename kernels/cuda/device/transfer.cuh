/* Kernels that move bytes: small copies, and streams' states. Jobs run along the grid's y. */
#pragma once

#include "kernels/cuda/device/launch.h"
#include "kernels/math/state_digest.h"

template <typename T> KQ_INLINE void copy_as(void *target, const void *source, kq_u64 size)
{
    KQ_EACH (i, size / sizeof(T))
        ((T *)target)[i] = ((const T *)source)[i];
}

KQ_INLINE void copy_bytes(void *target, const void *source, kq_u64 size)
{
    kq_u64 alignment = (kq_u64)target | (kq_u64)source | size;
    if (alignment % sizeof(uint4) == 0)
        copy_as<uint4>(target, source, size);
    else if (alignment % sizeof(unsigned) == 0)
        copy_as<unsigned>(target, source, size);
    else
        copy_as<char>(target, source, size);
}

/* In a graph this follows a kernel much sooner than a copy engine does. */
extern "C" __global__ void kq_copy(void *target, const void *source, kq_u64 size)
{
    copy_bytes(target, source, size);
}

extern "C" __global__ void kq_copy_each(const kq_gpu_move *moves)
{
    kq_gpu_move move = moves[blockIdx.y];
    copy_bytes(move.target, move.source, move.size);
}

/* Adds the words' terms to `sum`, and copies the words if there is a target. */
KQ_INLINE void digest(const kq_u64 *words, kq_u64 count, kq_u64 *sum, kq_u64 *target)
{
    kq_u64 terms = 0;
    KQ_EACH (i, count) {
        kq_u64 word = words[i];
        terms += kq_state_term(word, i);
        if (target)
            target[i] = word;
    }
    for (int distance = warpSize / 2; distance > 0; distance /= 2)
        terms += __shfl_down_sync(~0U, terms, distance);
    if (threadIdx.x % warpSize == 0 && terms)
        atomicAdd(sum, terms);
}

extern "C" __global__ void kq_enter_states(const __grid_constant__ kq_gpu_states states)
{
    kq_gpu_job *job = &states.jobs[blockIdx.y];
    const kq_u64 *words = job->source ? job->source : job->state;
    if (!words)
        return;
    digest(words, states.words, &job->sum_before, job->source ? job->state : nullptr);
    const char *packed = (const char *)words;
    for (unsigned i = 0; i < states.count; i++) {
        kq_u64 size = states.blocks[i].size;
        copy_bytes(states.blocks[i].address + blockIdx.y * size, packed, size);
        packed += size;
    }
}

extern "C" __global__ void kq_seal_states(const __grid_constant__ kq_gpu_states states)
{
    kq_gpu_job *job = &states.jobs[blockIdx.y];
    if (job->state)
        digest(job->state, states.words, &job->sum_after, job->snapshot);
}

/* With one block for each job, it also does the work of kq_seal_states. */
extern "C" __global__ void kq_leave_states(const __grid_constant__ kq_gpu_states states)
{
    kq_gpu_job *job = &states.jobs[blockIdx.y];
    char *packed = (char *)job->state;
    if (!packed)
        return;
    for (unsigned i = 0; i < states.count && !job->failure; i++) {
        kq_u64 size = states.blocks[i].size;
        copy_bytes(packed, states.blocks[i].address + blockIdx.y * size, size);
        packed += size;
    }
    if (gridDim.x == 1) {
        __syncthreads();
        digest(job->state, states.words, &job->sum_after, job->snapshot);
    }
}
