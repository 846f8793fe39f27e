/* How each dtype is stored and computed with. The C compiler and NVRTC both read this folder. */
#pragma once

#ifdef __CUDACC_RTC__
#define KQ_INLINE static __device__ __forceinline__
#else
#include <math.h>
#include <string.h>
#define KQ_INLINE static inline
#endif

/* The four domains. Elements are widened to one of them, and rounded back after each op. */
typedef float kq_f32;
typedef double kq_f64;
typedef long long kq_i64;
typedef unsigned long long kq_u64;

KQ_INLINE unsigned kq_bits_of(float value)
{
    unsigned bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

KQ_INLINE float kq_float_of(unsigned bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low `count` bits, rounding to nearest even. */
KQ_INLINE unsigned kq_round_off(unsigned bits, int count)
{
    return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

KQ_INLINE float kq_from_bfloat(unsigned bits)
{
    return kq_float_of(bits << 16);
}

KQ_INLINE unsigned kq_to_bfloat(float value)
{
    return isnan(value) ? 0x7fc0 : kq_round_off(kq_bits_of(value), 16);
}

#ifdef __CUDACC_RTC__
KQ_INLINE float kq_from_half(unsigned short bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

KQ_INLINE unsigned kq_to_half(float value)
{
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return isnan(value) ? 0x7e00 : bits;
}
#else
#define KQ_HALF_REBIAS ((127U - 15) << 23)
#define KQ_HALF_UNITS 16777216.0F /* of the smallest subnormal, in 1 */

KQ_INLINE float kq_from_half(unsigned bits)
{
    unsigned rest = bits & 0x7fff;
    float magnitude = kq_float_of((rest << 13) + (rest < 0x7c00 ? 1 : 2) * KQ_HALF_REBIAS);
    if (rest < 0x400)
        magnitude = (float)rest / KQ_HALF_UNITS;
    return bits & 0x8000 ? -magnitude : magnitude;
}

KQ_INLINE unsigned kq_to_half(float value)
{
    unsigned sign = (kq_bits_of(value) >> 16) & 0x8000;
    float magnitude = fabsf(value);
    if (!(magnitude < 65520.0F))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    if (magnitude * KQ_HALF_UNITS < 0x400)
        return sign | (unsigned)rintf(magnitude * KQ_HALF_UNITS);
    return sign | kq_round_off(kq_bits_of(magnitude) - KQ_HALF_REBIAS, 13);
}
#endif

/* X(constant, name, stored type, domain, stored `x` widened, wide `x` narrowed) */
#define KQ_ELEMENTS(X)                                                                             \
    X(KQ_BOOL, bool, unsigned char, i64, x != 0, x != 0)                                           \
    X(KQ_INT8, int8, signed char, i64, x, x)                                                       \
    X(KQ_UINT8, uint8, unsigned char, i64, x, x)                                                   \
    X(KQ_INT16, int16, short, i64, x, x)                                                           \
    X(KQ_UINT16, uint16, unsigned short, i64, x, x)                                                \
    X(KQ_INT32, int32, int, i64, x, x)                                                             \
    X(KQ_UINT32, uint32, unsigned, i64, x, x)                                                      \
    X(KQ_INT64, int64, kq_i64, i64, x, x)                                                          \
    X(KQ_UINT64, uint64, kq_u64, u64, x, x)                                                        \
    X(KQ_FLOAT16, float16, unsigned short, f32, kq_from_half(x), kq_to_half(x))                    \
    X(KQ_BFLOAT16, bfloat16, unsigned short, f32, kq_from_bfloat(x), kq_to_bfloat(x))              \
    X(KQ_FLOAT32, float32, float, f32, x, x)                                                       \
    X(KQ_FLOAT64, float64, double, f64, x, x)

#define KQ_DEFINE_ELEMENT(constant, name, stored, domain, widened, narrowed)                       \
    typedef stored kq_stored_##name;                                                               \
    KQ_INLINE kq_##domain kq_widen_##name(kq_stored_##name x)                                      \
    {                                                                                              \
        return (kq_##domain)(widened);                                                             \
    }                                                                                              \
    KQ_INLINE kq_stored_##name kq_narrow_##name(kq_##domain x)                                     \
    {                                                                                              \
        return (kq_stored_##name)(narrowed);                                                       \
    }
KQ_ELEMENTS(KQ_DEFINE_ELEMENT)

/* C leaves a float that is out of range undefined. Here it saturates, and NaN gives 0. */
KQ_INLINE kq_i64 kq_saturate_signed(double x)
{
    if (fabs(x) < 9223372036854775808.0)
        return (kq_i64)x;
    return isnan(x) ? 0 : (kq_i64)((~0ULL >> 1) + (x < 0));
}

KQ_INLINE kq_u64 kq_saturate_unsigned(double x)
{
    if (x >= 18446744073709551616.0)
        return ~0ULL;
    return x > 0 ? (kq_u64)x : 0;
}

/* X(to, from, `x` converted) */
#define KQ_CONVERSIONS_FROM(X, from, as_signed, as_unsigned)                                       \
    X(f32, from, x) X(f64, from, x) X(i64, from, as_signed) X(u64, from, as_unsigned)
#define KQ_CONVERSIONS(X)                                                                          \
    KQ_CONVERSIONS_FROM(X, f32, kq_saturate_signed(x), kq_saturate_unsigned(x))                    \
    KQ_CONVERSIONS_FROM(X, f64, kq_saturate_signed(x), kq_saturate_unsigned(x))                    \
    KQ_CONVERSIONS_FROM(X, i64, x, x)                                                              \
    KQ_CONVERSIONS_FROM(X, u64, x, x)

#define KQ_DEFINE_CONVERSION(to, from, converted)                                                  \
    KQ_INLINE kq_##to kq_##to##_from_##from(kq_##from x)                                           \
    {                                                                                              \
        return (kq_##to)(converted);                                                               \
    }
KQ_CONVERSIONS(KQ_DEFINE_CONVERSION)
