#include "common/tensor.h"

#include <glib.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

_Static_assert(G_BYTE_ORDER == G_LITTLE_ENDIAN, "tensors and journals are little-endian");

#define MAX_ELEMENTS ((int64_t)1 << 48)

static const struct {
    const char *name;
    size_t size;
    char kind;
    int fraction_bits;
} dtypes[KQ_DTYPE_COUNT] = {
    [KQ_BOOL] = {"bool", 1, 'b', 0},         [KQ_INT8] = {"int8", 1, 'i', 0},
    [KQ_UINT8] = {"uint8", 1, 'u', 0},       [KQ_INT16] = {"int16", 2, 'i', 0},
    [KQ_UINT16] = {"uint16", 2, 'u', 0},     [KQ_INT32] = {"int32", 4, 'i', 0},
    [KQ_UINT32] = {"uint32", 4, 'u', 0},     [KQ_INT64] = {"int64", 8, 'i', 0},
    [KQ_UINT64] = {"uint64", 8, 'u', 0},     [KQ_FLOAT16] = {"float16", 2, 'f', 10},
    [KQ_BFLOAT16] = {"bfloat16", 2, 'f', 7}, [KQ_FLOAT32] = {"float32", 4, 'f', 23},
    [KQ_FLOAT64] = {"float64", 8, 'f', 52},
};

const char *kq_dtype_name(kq_dtype dtype)
{
    return dtypes[dtype].name;
}

size_t kq_dtype_size(kq_dtype dtype)
{
    return dtypes[dtype].size;
}

char kq_dtype_kind(kq_dtype dtype)
{
    return dtypes[dtype].kind;
}

bool kq_dtype_parse(kq_bytes name, kq_dtype *dtype, kq_error *err)
{
    for (int candidate = KQ_DTYPE_COUNT - 1; candidate >= 0; candidate--) {
        if (kq_bytes_is(name, dtypes[candidate].name)) {
            *dtype = (kq_dtype)candidate;
            return true;
        }
    }
    return kq_fail(err, KQ_ERR_INVALID, "expected a dtype such as float32 or int64, got \"%.*s\"",
                   KQ_TEXT(name));
}

/* The exponent bias of a 16-bit float with that many fraction bits. */
static int narrow_bias(int fraction_bits)
{
    return (1 << (14 - fraction_bits)) - 1;
}

static uint16_t narrow_from_number(kq_number number, int fraction_bits)
{
    int bias = narrow_bias(fraction_bits);
    unsigned infinity = (2U * bias + 1) << fraction_bits;
    unsigned sign = signbit(number) ? 0x8000 : 0;
    if (!isfinite(number))
        return sign | infinity | (isnan(number) ? 1U << (fraction_bits - 1) : 0);
    int exponent = number == 0 ? 1 - bias : MAX(ilogbl(number), 1 - bias);
    unsigned units = (unsigned)rintl(ldexpl(fabsl(number), fraction_bits - exponent));
    unsigned bits = ((unsigned)(exponent + bias - 1) << fraction_bits) + units;
    return sign | MIN(bits, infinity);
}

static kq_number narrow_to_number(uint16_t bits, int fraction_bits)
{
    int bias = narrow_bias(fraction_bits);
    int exponent = (bits & 0x7fff) >> fraction_bits;
    int units = bits & ((1 << fraction_bits) - 1);
    kq_number magnitude = units ? NAN : INFINITY;
    if (exponent <= 2 * bias)
        magnitude = ldexpl(units + (exponent ? 1 << fraction_bits : 0),
                           MAX(exponent, 1) - bias - fraction_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static bool store_float(kq_number number, kq_dtype dtype, void *element)
{
    if (dtype == KQ_FLOAT64)
        memcpy(element, &(double){(double)number}, sizeof(double));
    else if (dtype == KQ_FLOAT32)
        memcpy(element, &(float){(float)number}, sizeof(float));
    else
        memcpy(element, &(uint16_t){narrow_from_number(number, dtypes[dtype].fraction_bits)}, 2);
    return !isfinite(number) || isfinite(kq_number_load(dtype, element));
}

static bool store_integer(kq_number number, kq_dtype dtype, void *element)
{
    if (!(number >= (kq_number)INT64_MIN && number <= (kq_number)UINT64_MAX))
        return false;
    uint64_t bits = number < 0 ? (uint64_t)(int64_t)number : (uint64_t)number;
    memcpy(element, &bits, dtypes[dtype].size);
    return kq_number_load(dtype, element) == number;
}

bool kq_number_store(kq_number number, kq_dtype dtype, void *element, kq_error *err)
{
    bool is_float = dtypes[dtype].kind == 'f';
    if (is_float ? store_float(number, dtype, element) : store_integer(number, dtype, element))
        return true;
    return kq_fail(err, KQ_ERR_INVALID, "expected a number that %s can hold, got %.17Lg",
                   dtypes[dtype].name, number);
}

kq_number kq_number_load(kq_dtype dtype, const void *element)
{
    union {
        uint64_t bits;
        float float32;
        double float64;
    } value = {0};
    memcpy(&value, element, dtypes[dtype].size);
    int spare_bits = 64 - 8 * (int)dtypes[dtype].size;
    if (dtype == KQ_FLOAT64)
        return value.float64;
    if (dtype == KQ_FLOAT32)
        return value.float32;
    if (dtypes[dtype].kind == 'f')
        return narrow_to_number((uint16_t)value.bits, dtypes[dtype].fraction_bits);
    if (dtypes[dtype].kind == 'i')
        return (int64_t)(value.bits << spare_bits) >> spare_bits;
    return dtype == KQ_BOOL ? value.bits != 0 : value.bits;
}

int64_t kq_shape_count(const kq_shape *shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t dim = shape->dims[axis];
        if (dim < 0 || __builtin_mul_overflow(count, dim, &count) || count > MAX_ELEMENTS)
            return -1;
    }
    return count;
}

bool kq_shape_equal(const kq_shape *a, const kq_shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof a->dims[0]) == 0;
}

kq_shape_string kq_shape_text(const kq_shape *shape)
{
    kq_shape_string string = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        used += snprintf(string.text + used, sizeof string.text - used, "%s%" PRId64,
                         axis ? ", " : "", shape->dims[axis]);
    string.text[used] = ']';
    return string;
}
