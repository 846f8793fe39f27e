/* Integer expressions of a pipeline's dimensions, such as "(n+1)/2". None of this allocates. */
#pragma once

#include "kernels/format/json.h"
#include "kernels/pipeline.h"

typedef struct {
    size_t count;
    const char *names[KQ_MAX_DIMS];
    kq_dims dims;
} kq_scope;

/* The dimension's index, or -1. */
int kq_scope_find(const kq_scope *scope, kq_bytes name);

/* `value` is an integer, or a string with + - * / % and parentheses. Division rounds down. */
bool kq_expression_value(const json_t *value, const kq_scope *scope, int64_t *result,
                         kq_error *err);

/* `list` holds such values. The shape has at most KQ_MAX_ELEMENTS elements. */
bool kq_expression_shape(const json_t *list, const kq_scope *scope, kq_shape *shape, kq_error *err);

/* Reads an object's "dtype" and "shape". */
bool kq_expression_type(const json_t *object, const kq_scope *scope, kq_dtype *dtype,
                        kq_shape *shape, kq_error *err);

/* Refuses a shape with a negative dimension, or with more than KQ_MAX_ELEMENTS elements once
 * its empty axes are set aside. */
bool kq_shape_check(const kq_shape *shape, kq_error *err);
