/* Every elementwise formula, once: X(name, for floats, for integers), of `a`, `b` and `c`.
 * Those up to Sqrt, but for Pow, give the same bits on any device. T is the domain.
 * A 0 stands where the op table admits no such dtype. */
#pragma once

// clang-format off
#define KQ_FORMULAS(X)                                                                             \
    X(Add,             a + b,                               (kq_u64)a + (kq_u64)b)                 \
    X(Sub,             a - b,                               (kq_u64)a - (kq_u64)b)                 \
    X(Mul,             a * b,                               (kq_u64)a * (kq_u64)b)                 \
    X(Div,             a / b,                               KQ_QUOTIENT(a, b))                     \
    X(Fmod,            fmod(a, b),                          KQ_REMAINDER(a, b))                    \
    X(Mod,             KQ_REAL_MODULO(fmod(a, b), b),       KQ_MODULO(KQ_REMAINDER(a, b), b))      \
    X(Pow,             b == 2 ? a * a : pow(a, b),          kq_power(a, b, KQ_NEGATIVE(b)))        \
    X(Max,             a > b || isnan(a) ? a : b,           a > b ? a : b)                         \
    X(Min,             a < b || isnan(a) ? a : b,           a < b ? a : b)                         \
    X(Neg,             -a,                                  0 - (kq_u64)a)                         \
    X(Abs,             fabs(a),                             KQ_NEGATIVE(a) ? KQ_MINUS(a) : a)      \
    X(Sign,            isnan(a) ? a : (a > 0) - (a < 0),    (a > 0) - KQ_NEGATIVE(a))              \
    X(Equal,           a == b,                              a == b)                                \
    X(Less,            a < b,                               a < b)                                 \
    X(LessOrEqual,     a <= b,                              a <= b)                                \
    X(Greater,         a > b,                               a > b)                                 \
    X(GreaterOrEqual,  a >= b,                              a >= b)                                \
    X(Order,           KQ_ORDER(a, b, isnan(a), isnan(b)),  (a > b) - (a < b))                     \
    X(Second,          b,                                   b)                                     \
    X(NonZero,         a != 0,                              a != 0)                                \
    X(IsNaN,           isnan(a) != 0,                       0)                                     \
    X(IsInf,           isinf(a) && (a < 0 ? b : c) != 0,    0)                                     \
    X(IsFinite,        isfinite(a) != 0,                    1)                                     \
    X(Where,           a != 0 ? b : c,                      a != 0 ? b : c)                        \
    X(Not,             0,                                   !a)                                    \
    X(BitwiseNot,      0,                                   ~a)                                    \
    X(And,             0,                                   a & b)                                 \
    X(Or,              0,                                   a | b)                                 \
    X(Xor,             0,                                   a ^ b)                                 \
    X(ShiftLeft,       0,                                   (kq_u64)b < 64 ? (kq_u64)a << b : 0)   \
    X(ShiftRight,      0,                                   (kq_u64)b < 64 ? a >> b : KQ_SIGNS(a)) \
    X(Reciprocal,      1 / a,                               0)                                     \
    X(Floor,           floor(a),                            0)                                     \
    X(Ceil,            ceil(a),                             0)                                     \
    X(Round,           rint(a),                             0)                                     \
    X(Sqrt,            sqrt(a),                             0)                                     \
    X(Exp,             exp(a),                              0)                                     \
    X(Log,             log(a),                              0)                                     \
    X(Log1p,           log1p(a),                            0)                                     \
    X(Expm1,           expm1(a),                            0)                                     \
    X(Erf,             erf(a),                              0)                                     \
    X(Sin,             sin(a),                              0)                                     \
    X(Cos,             cos(a),                              0)                                     \
    X(Tan,             tan(a),                              0)                                     \
    X(Asin,            asin(a),                             0)                                     \
    X(Acos,            acos(a),                             0)                                     \
    X(Atan,            atan(a),                             0)                                     \
    X(Sinh,            sinh(a),                             0)                                     \
    X(Cosh,            cosh(a),                             0)                                     \
    X(Tanh,            tanh(a),                             0)                                     \
    X(Asinh,           asinh(a),                            0)                                     \
    X(Acosh,           acosh(a),                            0)                                     \
    X(Atanh,           atanh(a),                            0)                                     \
    X(Relu,            a < 0 ? 0 : a,                       KQ_NEGATIVE(a) ? 0 : a)                \
    X(LeakyRelu,       a < 0 ? a * b : a,                   0)                                     \
    X(ThresholdedRelu, a > b ? a : 0,                       0)                                     \
    X(Elu,             a < 0 ? b * expm1(a) : a,            0)                                     \
    X(Celu,            a < 0 ? b * expm1(a / b) : a,        0)                                     \
    X(Selu,            c * (a > 0 ? a : b * expm1(a)),      0)                                     \
    X(Sigmoid,         1 / (1 + exp(-a)),                   0)                                     \
    X(HardSigmoid,     KQ_UNIT_CLAMP(b * a + c),            0)                                     \
    X(HardSwish,       a * KQ_UNIT_CLAMP(a / 6 + (T)0.5),   0)                                     \
    X(Swish,           a / (1 + exp(-b * a)),               0)                                     \
    X(Softplus,        KQ_SOFTPLUS(a),                      0)                                     \
    X(Softsign,        a / (1 + fabs(a)),                   0)                                     \
    X(Mish,            a * tanh(KQ_SOFTPLUS(a)),            0)                                     \
    X(Gelu,            a / 2 * (1 + erf(a * KQ_SQRT_HALF)), 0)                                     \
    X(GeluTanh,        a / 2 * (1 + tanh(KQ_GELU_CUBIC(a))), 0)
// clang-format on
