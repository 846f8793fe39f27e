/* Strict reading of JSON. Errors say what was expected and what came; callers add where. */
#pragma once

#include <jansson.h>

#include "common/tensor.h"

/* The text must hold one object. A byte order mark is skipped, and repeated keys are refused. */
json_t *kq_json_parse(kq_bytes text, kq_error *err);

/* Sets "expected WHAT, got VALUE". `value` may be NULL. */
void kq_json_mismatch(const json_t *value, const char *what, kq_error *err);
#define kq_json_expected(value, what, err) (kq_json_mismatch(value, what, err), false)

/* Passes an object whose keys are all among the NULL-terminated `known`. */
bool kq_json_fields(const json_t *object, const char *const *known, kq_error *err);
#define KQ_FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})

bool kq_json_integer(const json_t *value, int64_t least, int64_t most, int64_t *integer,
                     kq_error *err);

bool kq_json_list(const json_t *list, size_t least, size_t most, kq_error *err);

/* Reads the object's "dtype". */
bool kq_json_dtype(const json_t *object, kq_dtype *dtype, kq_error *err);

/* Fills `count` elements from a flat list, or from one number for all. */
bool kq_json_elements(const json_t *values, kq_dtype dtype, int64_t count, void *elements,
                      kq_error *err);
