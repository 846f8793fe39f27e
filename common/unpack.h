/* Reads msgpack that may come from anyone. */
#pragma once

#include <msgpack.h>

#include "common/tensor.h"

typedef msgpack_object kq_value;

/* Holds the tree of one message at a time and reuses its memory. Starts as {0}. */
typedef struct {
    msgpack_zone *zone;
    kq_value root;
} kq_unpacker;

/* Parses exactly one value. The tree points into `bytes` and dies at the next call. */
const kq_value *kq_unpack(kq_unpacker *unpacker, kq_bytes bytes, kq_error *err);
void kq_unpacker_free(kq_unpacker *unpacker);

/* The contents of a str or bin. */
static inline kq_bytes kq_value_bytes(const kq_value *value)
{
    return (kq_bytes){value->via.str.ptr ? value->via.str.ptr : "", value->via.str.size};
}

/* NULL unless `map` is a map with that key. */
const kq_value *kq_value_find(const kq_value *map, const char *key);

/* Always false: sets "expected EXPECTED, got a string". */
bool kq_value_refuse(const kq_value *value, const char *expected, kq_error *err);

/* Numbers convert between integer and float wherever that is exact, as encoders differ. */
bool kq_value_number(const kq_value *value, kq_number *number); /* also takes a bool */
bool kq_value_uint(const kq_value *value, uint64_t *integer, kq_error *err);
bool kq_value_int(const kq_value *value, int64_t *integer, kq_error *err);
bool kq_value_digest(const kq_value *value, uint64_t *digest, kq_error *err);

/* Reads all of a tensor but its data, of which it sets only the size. */
bool kq_value_tensor_type(kq_bytes dtype, const kq_value *shape, size_t rank, kq_tensor *tensor,
                          kq_error *err);

/* Checks that the data fits the dtype and shape. */
bool kq_value_tensor(const kq_value *value, kq_tensor *tensor, kq_error *err);
