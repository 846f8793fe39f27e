/* The inside of a parsed pipeline: named values and the steps between them. */
#pragma once

#include <glib.h>

#include "kernels/format/expression.h"

enum {
    KQ_DEFINITION_FORMAT = 1,
    KQ_WEIGHT_ALIGNMENT = 256, /* bytes, for weights and constants */
    KQ_MAX_KNOWN = 64,         /* elements of a constant that decides a shape */
    KQ_MAX_VALUE_NAME_BYTES = 255,
    KQ_OMITTED = -1, /* in place of a value's index */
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
    kq_shape shape;              /* for the largest dimensions */
    size_t offset;               /* in the weights or the constants */
    const struct kq_step *maker; /* NULL unless it is a step's output */
    size_t uses;
} kq_symbol;

typedef struct kq_step {
    const struct kq_op *op;
    const char *name;    /* may be NULL */
    const json_t *attrs; /* may be NULL */
    int *inputs;         /* indexes of values */
    int *outputs;
    size_t input_count;
    size_t output_count;
    struct kq_body *body; /* of a Repeat, else NULL */
} kq_step;

/* Inner steps, and for each input of the outer one, two values. */
typedef struct kq_body {
    kq_step *steps;
    size_t step_count;
    int carried[KQ_MAX_PORTS]; /* what a round starts from */
    int next[KQ_MAX_PORTS];    /* what it leaves to the next */
} kq_body;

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
    kq_dims multiples; /* that dimensions are padded to, or 0 */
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
    bool allows_tf32;
};

/* Fills a zeroed pipeline from its `root`. Checks all but the types of the steps. */
bool kq_graph_read(kq_pipeline *pipeline, kq_error *err);

/* Puts "step 3 (MatMul): " before the message. People count steps from 1. */
void kq_step_name(const kq_step *steps, size_t index, kq_error *err);
#define kq_fail_in_step(owner, index, err) (kq_step_name((owner)->steps, index, err), false)

/* Whether `test` passes for the step and for all inside it. */
bool kq_step_all(const kq_step *step, bool (*test)(const kq_step *step, void *data), void *data);
void kq_steps_free(kq_step *steps, size_t count);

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
