/* examples/option.json as one would write it by hand: a block for each job, and one pass that keeps
 * only sums. CuPy launches price_many, and option_kernel.json is a pipeline of price_one. */
#include "kernels/math/random.h"

constexpr int THREADS = 256;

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

/* The result is the price and its standard error. */
__device__ void price(float strike, float *result, kq_u64 seed, int paths, float spot, float rate,
                      float volatility, float years)
{
    float spread = volatility * sqrtf(years);
    float drag = spread * spread / 2;
    float strike_today = strike / expf(rate * years);
    float sum = 0;
    float squares = 0;
    for (int index = threadIdx.x; index < paths / 4; index += THREADS) {
        kq_philox_block block = kq_philox(seed, 0, index);
        for (int pair = 0; pair < 4; pair += 2) {
            float draws[2];
            kq_normal_pair_f32(block, pair, draws);
            for (float z : draws) {
                float payoff = fmaxf(spot * expf(spread * z - drag) - strike_today, 0);
                sum += payoff;
                squares += payoff * payoff;
            }
        }
    }
    float mean = block_sum(sum) / paths;
    float variance = block_sum(squares) / paths - mean * mean;
    if (threadIdx.x == 0)
        *(float2 *)result = make_float2(mean, sqrtf(variance / (paths - 1)));
}

extern "C" __global__ void price_one(float strike, float *result, kq_u64 seed, int paths,
                                     float spot, float rate, float volatility, float years)
{
    price(strike, result, seed, paths, spot, rate, volatility, years);
}

extern "C" __global__ void price_many(const float *strikes, float *results, kq_u64 first_seed,
                                      int paths, float spot, float rate, float volatility,
                                      float years)
{
    price(strikes[blockIdx.x], results + 2 * blockIdx.x, first_seed + blockIdx.x, paths, spot, rate,
          volatility, years);
}
