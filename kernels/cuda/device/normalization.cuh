/* Layer and RMS normalization. A warp holds a row of KQ_LENGTH elements in its registers. */
#pragma once

#include "kernels/cuda/device/nodes.cuh"

typedef kq_pack<KQ_TYPED(kq_stored_)> pack;

constexpr int PACKS = KQ_LENGTH / KQ_GPU_PACK;
constexpr int ROUNDS = (PACKS + 31) / 32;

template <typename Body> KQ_INLINE void for_own_packs(Body body)
{
#pragma unroll
    for (int round = 0; round < ROUNDS; round++)
        if (round * 32 + threadIdx.x < PACKS)
            body(round, round * 32 + threadIdx.x);
}

template <typename Term> KQ_INLINE float mean_of(const float (&x)[ROUNDS][KQ_GPU_PACK], Term term)
{
    float sum = 0;
    for_own_packs([&](int round, int) {
#pragma unroll
        for (int i = 0; i < KQ_GPU_PACK; i++)
            sum += term(x[round][i]);
    });
    for (int distance = 16; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
    return sum / KQ_LENGTH;
}

extern "C" __global__ void __launch_bounds__(KQ_GPU_BLOCK)
    kq_main(pack *__restrict__ results, const pack *data, const pack *weights, const pack *bias,
            kq_u64 rows, float epsilon, bool centres)
{
    kq_u64 row = (kq_u64)blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= rows)
        return;
    float x[ROUNDS][KQ_GPU_PACK];
    for_own_packs([&](int round, int column) {
        pack loaded = data[row * PACKS + column];
#pragma unroll
        for (int i = 0; i < KQ_GPU_PACK; i++)
            x[round][i] = KQ_TYPED(kq_widen_)(loaded.at[i]);
    });
    float mean = centres ? mean_of(x, [](float value) { return value; }) : 0;
    float variance = mean_of(x, [&](float value) { return (value - mean) * (value - mean); });
    float inverse = 1 / sqrtf(variance + epsilon);
    for_own_packs([&](int round, int column) {
        pack scale = weights[column];
        pack result = {};
        if (bias)
            result = bias[column];
#pragma unroll
        for (int i = 0; i < KQ_GPU_PACK; i++)
            result.at[i] = KQ_TYPED(kq_narrow_)(fmaf((x[round][i] - mean) * inverse,
                                                     KQ_TYPED(kq_widen_)(scale.at[i]),
                                                     KQ_TYPED(kq_widen_)(result.at[i])));
        results[row * PACKS + column] = result;
    });
}
