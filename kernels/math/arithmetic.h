/* Turns the formula table into functions such as kq_Add_f32(a, b, c), one for each domain. */
#pragma once

#include "kernels/math/elements.h"
#include "kernels/math/formulas.h"

#ifndef __CUDACC_RTC__
#include <tgmath.h>
#endif

/* Integers wrap, and division by zero gives 0: no job's data may trap. */
#define KQ_NEGATIVE(x) ((x) < 1 && (x) != 0)
#define KQ_MINUS(x) ((T)(0 - (kq_u64)(x)))
#define KQ_IS_MINUS_ONE(x) (KQ_NEGATIVE(x) && (x) + 1 == 0)
#define KQ_QUOTIENT(x, y) ((y) == 0 ? 0 : KQ_IS_MINUS_ONE(y) ? KQ_MINUS(x) : (x) / (y))
#define KQ_REMAINDER(x, y) ((y) == 0 || KQ_IS_MINUS_ONE(y) ? 0 : (x) % (y))
#define KQ_MODULO(r, y) ((r) != 0 && KQ_NEGATIVE(r) != KQ_NEGATIVE(y) ? (r) + (y) : (r))
#define KQ_REAL_MODULO(r, y)                                                                       \
    ((r) == 0 ? copysign((T)0, y) : ((r) < 0) != ((y) < 0) ? (r) + (y) : (r))
#define KQ_SIGNS(x) (KQ_NEGATIVE(x) ? (T)-1 : 0)

/* The sign of x - y, with NaN above all numbers. */
#define KQ_ORDER(x, y, x_is_nan, y_is_nan) (((x) > (y)) - ((x) < (y)) + !!(x_is_nan) - !!(y_is_nan))

#define KQ_SQRT_HALF ((T)0.70710678118654752440)
#define KQ_GELU_CUBIC(x) ((T)0.79788456080286535588 * ((x) + (T)0.044715 * (x) * (x) * (x)))
#define KQ_UNIT_CLAMP(x) ((x) < 0 ? 0 : (x) > 1 ? 1 : (x))
#define KQ_SOFTPLUS(x) (((x) > 0 ? (x) : 0) + log1p(exp(-fabs(x))))

KQ_INLINE kq_u64 kq_power(kq_u64 base, kq_u64 exponent, int inverted)
{
    if (inverted && base != 1 && base != ~0ULL)
        return 0;
    kq_u64 power = 1;
    for (; exponent; exponent >>= 1) {
        power *= exponent & 1 ? base : 1;
        base *= base;
    }
    return power;
}

#define KQ_DEFINE_IN(domain, name, formula)                                                        \
    KQ_INLINE kq_##domain kq_##name##_##domain(kq_##domain a, kq_##domain b, kq_##domain c)        \
    {                                                                                              \
        typedef kq_##domain T;                                                                     \
        (void)a, (void)b, (void)c;                                                                 \
        return (T)(formula);                                                                       \
    }
#define KQ_DEFINE_FORMULA(name, real, integer)                                                     \
    KQ_DEFINE_IN(f32, name, real)                                                                  \
    KQ_DEFINE_IN(f64, name, real)                                                                  \
    KQ_DEFINE_IN(i64, name, integer)                                                               \
    KQ_DEFINE_IN(u64, name, integer)
KQ_FORMULAS(KQ_DEFINE_FORMULA)
