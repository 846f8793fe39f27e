/* Element types, shapes and tensors. Data is little-endian and row-major. */
#pragma once

#include "common/bytes.h"
#include "common/error.h"

typedef enum {
    KQ_BOOL,
    KQ_INT8,
    KQ_UINT8,
    KQ_INT16,
    KQ_UINT16,
    KQ_INT32,
    KQ_UINT32,
    KQ_INT64,
    KQ_UINT64,
    KQ_FLOAT16,
    KQ_BFLOAT16,
    KQ_FLOAT32,
    KQ_FLOAT64,
    KQ_DTYPE_COUNT,
} kq_dtype;

const char *kq_dtype_name(kq_dtype dtype); /* NumPy's name, or "bfloat16" */
size_t kq_dtype_size(kq_dtype dtype);
char kq_dtype_kind(kq_dtype dtype); /* NumPy's letter: 'b', 'i', 'u' or 'f' */
bool kq_dtype_parse(kq_bytes name, kq_dtype *dtype, kq_error *err);

/* Wide enough to hold every value of every dtype exactly. */
typedef long double kq_number;

/* Floats round to nearest. A number that an integer dtype cannot hold exactly is refused, and so
 * is a finite one that would become infinite. `element` need not be aligned. */
bool kq_number_store(kq_number number, kq_dtype dtype, void *element, kq_error *err);
kq_number kq_number_load(kq_dtype dtype, const void *element);

enum {
    KQ_MAX_RANK = 8
};

typedef struct {
    int rank;
    int64_t dims[KQ_MAX_RANK];
} kq_shape;

/* The number of elements, or -1 for a negative dimension or more than 2^48 elements. */
int64_t kq_shape_count(const kq_shape *shape);
bool kq_shape_equal(const kq_shape *a, const kq_shape *b);

/* "[2, 8]", by value so that it fits in an argument list: kq_shape_text(&shape).text */
typedef struct {
    char text[KQ_MAX_RANK * 22 + 3];
} kq_shape_string;

kq_shape_string kq_shape_text(const kq_shape *shape);

typedef struct {
    kq_dtype dtype;
    kq_shape shape;
    kq_bytes data;
} kq_tensor;
