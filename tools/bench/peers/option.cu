/* examples/option.json as one would write it by hand: a block for each job, four paths from each
 * Philox block, and one pass that keeps only sums. cupy_option.py defines the capitals. */
#include "kernels/math/random.h"

__device__ float unit(unsigned bits)
{
    return (float)(bits >> 8) * 0x1p-24F;
}

/* The whole block calls it, and thread 0 gets the sum. */
__device__ float block_sum(float value)
{
    __shared__ float parts[THREADS];
    parts[threadIdx.x] = value;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            parts[threadIdx.x] += parts[threadIdx.x + half];
    }
    return parts[threadIdx.x];
}

extern "C" __global__ void price(const float *strikes, float2 *results, kq_u64 first_seed,
                                 float spot, float rate, float volatility, float years)
{
    float spread = volatility * sqrtf(years);
    float drag = spread * spread / 2;
    float strike_today = strikes[blockIdx.x] / expf(rate * years);
    float sum = 0;
    float squares = 0;
    for (int index = threadIdx.x; index < PATHS / 4; index += THREADS) {
        kq_philox_block block = kq_philox(first_seed + blockIdx.x, 0, index);
        for (int pair = 0; pair < 4; pair += 2) {
            float radius = spread * sqrtf(-2 * logf(1 - unit(block.words[pair])));
            float sides[2];
            sincospif(2 * unit(block.words[pair + 1]), &sides[0], &sides[1]);
            for (float side : sides) {
                float payoff = fmaxf(spot * expf(radius * side - drag) - strike_today, 0);
                sum += payoff;
                squares += payoff * payoff;
            }
        }
    }
    float mean = block_sum(sum) / PATHS;
    float variance = block_sum(squares) / PATHS - mean * mean;
    if (threadIdx.x == 0)
        results[blockIdx.x] = make_float2(mean, sqrtf(variance / (PATHS - 1)));
}
