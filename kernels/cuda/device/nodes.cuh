/* The skeletons of generated kernels. generator.c writes what goes inside them. */
#pragma once

#include "kernels/cuda/device/launch.h"
#include "kernels/math/arithmetic.h"
#include "kernels/math/random.h"

#define KQ_NODE(operand_count, number_count)                                                       \
    extern "C" __global__ void __launch_bounds__(KQ_GPU_BLOCK)                                     \
        kq_main(const __grid_constant__ kq_gpu_walk walk,                                          \
                const __grid_constant__ kq_list<kq_gpu_operand, operand_count> operands,           \
                const __grid_constant__ kq_list<kq_u64, number_count> numbers)

template <typename T> KQ_INLINE T kq_from_bits(kq_u64 bits)
{
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename T> KQ_INLINE T &kq_element(const kq_gpu_operand &operand, unsigned job, int at)
{
    return ((T *)(operand.address + job * operand.job_stride))[at];
}

template <typename T> struct alignas(sizeof(T) == 1 ? 8 : 16) kq_pack {
    T at[KQ_GPU_PACK];
};

template <typename T>
KQ_INLINE kq_pack<T> &kq_packed(const kq_gpu_operand &operand, unsigned job, int at)
{
    return (kq_pack<T> &)kq_element<T>(operand, job, at);
}

/* These two take a domain, its kq_block_index and one of its functions that make a pair. */
template <typename T, auto block_index, auto make_pair>
KQ_INLINE T kq_draw(kq_u64 seed, kq_u64 stream, unsigned index)
{
    T pair[2];
    make_pair(kq_philox(seed, stream, block_index(index)), index, pair);
    return index & 1 ? pair[1] : pair[0];
}

/* The place in a block is a constant, so the compiler sees which pairs share one. */
template <typename T, auto block_index, auto make_pair>
KQ_INLINE kq_pack<T> kq_draw_pack(kq_u64 seed, kq_u64 stream, unsigned step)
{
    kq_pack<T> pack;
    kq_u64 first = block_index(step * KQ_GPU_PACK);
#pragma unroll
    for (int lane = 0; lane < KQ_GPU_PACK; lane += 2)
        make_pair(kq_philox(seed, stream, first + block_index(lane)), lane, pack.at + lane);
    return pack;
}

/* A map that works in packs walks its last axis in steps of one pack. */
KQ_INLINE int kq_lane_stride(const kq_gpu_walk &walk, const kq_gpu_operand &operand)
{
    return operand.strides[walk.rank - 1] / KQ_GPU_PACK;
}

/* Where the first N operands have the element at a row-major position. */
template <int N>
KQ_INLINE kq_list<int, N> kq_locate(const kq_gpu_walk &walk, const kq_gpu_operand *operands,
                                    unsigned position, bool is_straight = false)
{
    kq_list<int, N> offsets = {};
#pragma unroll 1
    for (int axis = is_straight ? 0 : walk.rank - 1; axis > 0; axis--) {
        unsigned outer = position / walk.dims[axis];
#pragma unroll
        for (int i = 0; i < N; i++)
            offsets.at[i] += (int)(position - outer * walk.dims[axis]) * operands[i].strides[axis];
        position = outer;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        offsets.at[i] += (int)position * operands[i].strides[0];
    return offsets;
}

KQ_INLINE unsigned kq_job()
{
    return blockIdx.y * blockDim.y + threadIdx.y;
}

KQ_INLINE unsigned kq_thread()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

/* For small tensors, computing on padding costs less than finding out. */
KQ_INLINE bool kq_has_work(const kq_gpu_walk &walk)
{
    return kq_job() < walk.capacity && kq_thread() < walk.threads &&
           (!walk.skips_padding || walk.jobs[kq_job()].live);
}

/* For what a thread does before its first element, even if it has none. */
#define KQ_OPEN_MAP                                                                                \
    unsigned job = min(kq_job(), walk.capacity - 1);                                               \
    kq_u64 seed = walk.jobs[job].seed;                                                             \
    int at[sizeof operands.at / sizeof *operands.at] = {};

template <int N, typename Body>
KQ_INLINE void kq_map(const kq_gpu_walk &walk, const kq_gpu_operand *operands, Body body)
{
    if (!kq_has_work(walk))
        return;
    for (unsigned index = kq_thread(); index < walk.threads; index += gridDim.x * blockDim.x)
        body(kq_job(), index, kq_locate<N>(walk, operands, index).at);
}

/* The order of a fold or scan depends on the length of a row alone. All threads of a warp reach
 * each shuffle, with work or without. */

KQ_INLINE unsigned kq_lane(const kq_gpu_walk &walk)
{
    return kq_thread() & (walk.lanes - 1);
}

/* The positions that this thread shares with the other lanes. */
struct kq_span {
    unsigned start;
    unsigned end;
};

KQ_INLINE kq_span kq_own_span(const kq_gpu_walk &walk)
{
    unsigned number = kq_thread() / walk.lanes;
    unsigned spans = (walk.length + walk.span - 1) / walk.span;
    unsigned skipped = number % spans * walk.span;
    unsigned start = number / spans * walk.length + skipped;
    return {start, start + (kq_has_work(walk) ? min(walk.span, walk.length - skipped) : 0)};
}

template <int N, typename Body>
KQ_INLINE void kq_map_packs_of_span(const kq_gpu_walk &walk, const kq_gpu_operand *operands,
                                    Body body)
{
    kq_span span = kq_own_span(walk);
#pragma unroll 1
    for (unsigned step = span.start + kq_lane(walk); step < span.end; step += walk.lanes)
        body(kq_job(), step, kq_locate<N>(walk, operands, step).at);
}

template <int N, typename Body>
KQ_INLINE void kq_map_span(const kq_gpu_walk &walk, const kq_gpu_operand *operands, Body body)
{
    kq_span span = kq_own_span(walk);
    unsigned first = span.start + kq_lane(walk) * walk.run;
    if (walk.rank == 1 && walk.run == 1) {
        /* With no loop to locate each element, several loads can be under way. */
#pragma unroll 8
        for (unsigned index = first; index < span.end; index += walk.lanes)
            body(kq_job(), index, kq_locate<N>(walk, operands, index, true).at);
        return;
    }
    for (; first < span.end; first += walk.lanes * walk.run)
#pragma unroll 1
        for (unsigned index = first; index < first + walk.run; index++)
            body(kq_job(), index, kq_locate<N>(walk, operands, index).at);
}

/* The first lane gets the total of all. */
template <auto combine, typename T> KQ_INLINE T kq_join_lanes(const kq_gpu_walk &walk, T total)
{
    for (unsigned distance = walk.lanes / 2; distance > 0; distance /= 2)
        total = combine(total, __shfl_down_sync(~0U, total, distance, walk.lanes), 0);
    return total;
}

template <typename T>
KQ_INLINE void kq_store_total(const kq_gpu_walk &walk, const kq_gpu_operand &operand, T total)
{
    if (kq_lane(walk) == 0 && kq_has_work(walk))
        kq_element<T>(operand, kq_job(), kq_thread() / walk.lanes) = total;
}

/* `Node` has load, store and combine. */
template <typename Node>
KQ_INLINE void kq_scan(const kq_gpu_walk &walk, const kq_gpu_operand *operands)
{
    unsigned lane = kq_lane(walk);
    unsigned first = kq_thread() / walk.lanes * walk.length;
    unsigned count = kq_has_work(walk) ? walk.length : 0;
    decltype(Node::load(operands[0], 0, 0)) carried = 0;
    for (unsigned done = 0; done < walk.length; done += walk.lanes) {
        unsigned position = first + done + lane;
        decltype(carried) total = 0;
        if (done + lane < count)
            total = Node::load(operands[0], kq_job(), kq_locate<1>(walk, operands, position).at[0]);
        for (unsigned distance = 1; distance < walk.lanes; distance *= 2) {
            auto other = __shfl_up_sync(~0U, total, distance, walk.lanes);
            total = lane >= distance ? Node::combine(other, total) : total;
        }
        total = done ? Node::combine(carried, total) : total;
        if (done + lane < count)
            Node::store(operands[1], kq_job(), position, total);
        carried = __shfl_sync(~0U, total, walk.lanes - 1, walk.lanes);
    }
}

/* A thread takes one column of the updates, so that they land in order. */
template <typename Node>
KQ_INLINE void kq_scatter(const kq_gpu_walk &walk, const kq_gpu_operand *operands)
{
    for (unsigned round = 0; kq_has_work(walk) && round < walk.length; round++) {
        int update = round * walk.threads + kq_thread();
        int at = (int)kq_element<kq_i64>(operands[2], kq_job(), update);
        Node::store(operands[1], kq_job(), at,
                    Node::combine(Node::load(operands[1], kq_job(), at),
                                  Node::load(operands[0], kq_job(), update)));
    }
}

#define KQ_ROW_NODE(skeleton, formula, dtype, domain)                                              \
    struct kq_node {                                                                               \
        KQ_INLINE kq_##domain load(const kq_gpu_operand &operand, unsigned job, int at)            \
        {                                                                                          \
            return kq_widen_##dtype(kq_element<kq_stored_##dtype>(operand, job, at));              \
        }                                                                                          \
        KQ_INLINE void store(const kq_gpu_operand &operand, unsigned job, int at, kq_##domain x)   \
        {                                                                                          \
            kq_element<kq_stored_##dtype>(operand, job, at) = kq_narrow_##dtype(x);                \
        }                                                                                          \
        KQ_INLINE kq_##domain combine(kq_##domain a, kq_##domain b)                                \
        {                                                                                          \
            return kq_##formula##_##domain(a, b, 0);                                               \
        }                                                                                          \
    };                                                                                             \
    KQ_NODE(3, 0)                                                                                  \
    {                                                                                              \
        skeleton<kq_node>(walk, operands.at);                                                      \
    }
