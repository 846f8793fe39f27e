/* The kernels around a library's products and convolutions. KQ_TYPED appends the dtype's name. */
#pragma once

#include "kernels/cuda/device/launch.h"
#include "kernels/math/random.h"

typedef KQ_TYPED(kq_stored_) element;

/* Mirrored channels hold the same number, but with opposite signs in the weights of odd features,
 * which also get no bias or residual. Their sums are thus nothing but rounding error. */
extern "C" __global__ void kq_fill(element *target, kq_u64 count, kq_gpu_pattern pattern)
{
    KQ_EACH (i, count) {
        unsigned position = i % pattern.period;
        unsigned channel = position / pattern.channel_stride % pattern.channels;
        unsigned mirrored = pattern.channels - 1 - channel;
        bool is_odd = position / pattern.feature_stride % pattern.features % 2;
        if (channel > mirrored)
            position -= (channel - mirrored) * pattern.channel_stride;
        float spread = 2 * kq_uniform_f32(kq_philox(0, pattern.salt, position), 0) - 1;
        float value = 8 * spread * spread * spread;
        if (is_odd && channel >= mirrored)
            value = channel == mirrored ? 0 : -value;
        target[i] = KQ_TYPED(kq_narrow_)(value);
    }
}

extern "C" __global__ void kq_compare(const element *results, const element *expected, kq_u64 count,
                                      kq_u64 period, unsigned *differs)
{
    KQ_EACH (i, count)
        if (kq_bits_of(KQ_TYPED(kq_widen_)(results[i])) !=
            kq_bits_of(KQ_TYPED(kq_widen_)(expected[i % period])))
            *differs = 1;
}

/* The epilogue, for an algorithm that has none. */
extern "C" __global__ void kq_finish(element *results, const element *residual, const element *bias,
                                     kq_u64 count, unsigned features, bool rectifies)
{
    KQ_EACH (i, count) {
        float sum = KQ_TYPED(kq_widen_)(results[i]);
        if (residual)
            sum += KQ_TYPED(kq_widen_)(residual[i]);
        if (bias)
            sum += KQ_TYPED(kq_widen_)(bias[(unsigned)i % features]);
        results[i] = KQ_TYPED(kq_narrow_)(rectifies && sum < 0 ? 0 : sum);
    }
}
