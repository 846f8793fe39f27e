/* A state's digest is a sum over its 64-bit words, so a GPU can add them in any order. */
#pragma once

#include "kernels/math/elements.h"

/* SplitMix64's finalizer, a bijection: a change within one word always changes the digest. */
KQ_INLINE kq_u64 kq_scramble(kq_u64 bits)
{
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
    return bits ^ (bits >> 31);
}

/* The last word is filled up with zeros. */
KQ_INLINE kq_u64 kq_state_term(kq_u64 word, kq_u64 index)
{
    return kq_scramble(word ^ kq_scramble((index + 1) * 0x9E3779B97F4A7C15ULL));
}

KQ_INLINE kq_u64 kq_state_seal(kq_u64 sum, kq_u64 size_bytes)
{
    return kq_scramble(sum + size_bytes);
}
