/* Counter-based random numbers: each is a function of the job's seed, a stream and an index. */
#pragma once

#include "kernels/math/elements.h"

/* A GPU's quick sine and cosine lose accuracy on large angles, and these stay within one turn. */
#ifdef __CUDACC_RTC__
#define KQ_QUICK(function) __##function
#else
#define KQ_QUICK(function) function
#endif

typedef struct {
    unsigned words[4];
} kq_philox_block;

/* Philox 4x32-10 (Salmon and others, 2011). */
KQ_INLINE kq_philox_block kq_philox(kq_u64 key, kq_u64 stream, kq_u64 index)
{
    kq_philox_block block = {
        {(unsigned)index, (unsigned)(index >> 32), (unsigned)stream, (unsigned)(stream >> 32)}};
    unsigned low_key = (unsigned)key;
    unsigned high_key = (unsigned)(key >> 32);
    for (int pass = 0; pass < 10; pass++) {
        kq_u64 first = 0xD2511F53ULL * block.words[0];
        kq_u64 second = 0xCD9E8D57ULL * block.words[2];
        block.words[0] = (unsigned)(second >> 32) ^ block.words[1] ^ low_key;
        block.words[1] = (unsigned)second;
        block.words[2] = (unsigned)(first >> 32) ^ block.words[3] ^ high_key;
        block.words[3] = (unsigned)first;
        low_key += 0x9E3779B9U;
        high_key += 0xBB67AE85U;
    }
    return block;
}

/* A block gives four floats or two doubles. `index` is the element's, and the block is the one at
 * kq_block_index_DOMAIN of that. */
KQ_INLINE kq_u64 kq_block_index_f32(kq_u64 index)
{
    return index / 4;
}

KQ_INLINE kq_u64 kq_block_index_f64(kq_u64 index)
{
    return index / 2;
}

/* No variable subscript, which would send a GPU's block to memory. */
KQ_INLINE unsigned kq_word(kq_philox_block block, kq_u64 index)
{
    unsigned even = index & 2 ? block.words[2] : block.words[0];
    unsigned odd = index & 2 ? block.words[3] : block.words[1];
    return index & 1 ? odd : even;
}

/* In [0, 1). */
KQ_INLINE float kq_uniform_f32(kq_philox_block block, kq_u64 index)
{
    return (float)(kq_word(block, index) >> 8) * (1 / 16777216.0F);
}

KQ_INLINE double kq_uniform_f64(kq_philox_block block, kq_u64 index)
{
    kq_u64 bits = (kq_u64)kq_word(block, 2 * index) << 32 | kq_word(block, 2 * index + 1);
    return (double)(bits >> 11) * (1 / 9007199254740992.0);
}

/* The Box-Muller transform makes two neighbours at once: the element at `index` is one of them. */
KQ_INLINE void kq_normal_pair_f32(kq_philox_block block, kq_u64 index, float pair[2])
{
    float radius = sqrtf(-2 * logf(1 - kq_uniform_f32(block, index & ~1ULL)));
    float angle = 6.2831853F * kq_uniform_f32(block, index | 1);
    pair[0] = radius * KQ_QUICK(cosf)(angle);
    pair[1] = radius * KQ_QUICK(sinf)(angle);
}

KQ_INLINE void kq_normal_pair_f64(kq_philox_block block, kq_u64 index, double pair[2])
{
    double radius = sqrt(-2 * log(1 - kq_uniform_f64(block, index & ~1ULL)));
    double angle = 6.283185307179586 * kq_uniform_f64(block, index | 1);
    pair[0] = radius * cos(angle);
    pair[1] = radius * sin(angle);
}

KQ_INLINE void kq_uniform_pair_f32(kq_philox_block block, kq_u64 index, float pair[2])
{
    pair[0] = kq_uniform_f32(block, index & ~1ULL);
    pair[1] = kq_uniform_f32(block, index | 1);
}

KQ_INLINE void kq_uniform_pair_f64(kq_philox_block block, kq_u64 index, double pair[2])
{
    pair[0] = kq_uniform_f64(block, index & ~1ULL);
    pair[1] = kq_uniform_f64(block, index | 1);
}
