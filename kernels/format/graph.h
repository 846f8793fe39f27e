/* The inside of a parsed pipeline: named values and the steps between them. */
#pragma once

#include <glib.h>

#include "kernels/format/expression.h"

enum {
    KQ_DEFINITION_FORMAT = 1,
    KQ_WEIGHT_ALIGNMENT = 256, /* bytes, for weights and constants */
    KQ_MAX_KNOWN = 64,         /* elements of a constant that decides a shape */
    KQ_OMITTED = -1,           /* in place of a value's index */
};

typedef enum {
    KQ_FROM_INPUT,
    KQ_FROM_STATE,
    KQ_FROM_WEIGHTS,
    KQ_FROM_CONSTANTS,
    KQ_FROM_DIMS, /* a constant whose values are expressions */
    KQ_FROM_STEP,
} kq_origin;

typedef struct {
    const char *name;
    kq_origin origin;
    const json_t *spec; /* its declaration; a step's output has none, nor a type until planned */
    kq_dtype dtype;
    kq_shape shape; /* for the largest dimensions */
    size_t offset;  /* in the weights or the constants */
} kq_symbol;

typedef struct {
    const struct kq_op *op;
    const json_t *attrs; /* may be NULL */
    int *inputs;         /* indexes of values */
    int *outputs;
    size_t input_count;
    size_t output_count;
} kq_step;

typedef struct {
    int value;
    int dims[KQ_MAX_RANK]; /* the dimension that each axis names on its own, or -1 */
    bool is_fixed;
} kq_input_form;

typedef struct {
    int value;
    int next;
    int init;
} kq_state_form;

/* Every string and JSON value in it belongs to `root`. */
struct kq_pipeline {
    kq_signature signature;
    json_t *root;
    kq_scope largest;
    GArray *values;    /* of kq_symbol */
    GHashTable *names; /* a value's name to its index plus 1 */
    kq_buffer constants;
    kq_input inputs[KQ_MAX_PORTS];
    kq_input_form input_forms[KQ_MAX_PORTS];
    kq_state_form states[KQ_MAX_PORTS];
    size_t state_count;
    int outputs[KQ_MAX_PORTS];
    size_t output_count;
    kq_step *steps;
    size_t step_count;
    bool requires_finite;
};

/* Fills a zeroed pipeline from its `root`. Checks all but the types of the steps. */
bool kq_graph_read(kq_pipeline *pipeline, kq_error *err);

/* Puts "step 3 (MatMul): " before the message. People count steps from 1. */
void kq_graph_name_step(const kq_pipeline *pipeline, size_t index, kq_error *err);
#define kq_fail_in_step(pipeline, index, err) (kq_graph_name_step(pipeline, index, err), false)

static inline const kq_symbol *kq_graph_value(const kq_pipeline *pipeline, int index)
{
    return &g_array_index(pipeline->values, kq_symbol, index);
}

static inline size_t kq_tensor_bytes(kq_dtype dtype, const kq_shape *shape)
{
    return kq_shape_count(shape) * kq_dtype_size(dtype);
}

static inline size_t kq_round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

/* Adds zeros up to the next multiple of KQ_WEIGHT_ALIGNMENT, and returns the new size. */
static inline size_t kq_align_weights(kq_buffer *buffer)
{
    size_t padding = kq_round_up(buffer->size, KQ_WEIGHT_ALIGNMENT) - buffer->size;
    memset(kq_buffer_extend(buffer, padding), 0, padding);
    return buffer->size;
}
