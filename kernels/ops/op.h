/* An op checks a step and lowers it to a plan's nodes. A new op is a row in table.c, a function
 * named in lowerings.h, and the file that defines it. */
#pragma once

#include "kernels/plan/builder.h"

typedef struct {
    kq_builder *build;
    const kq_step *step;
    kq_view *values; /* all of the pipeline's, for the dimensions being planned */
} kq_op_call;

typedef enum {
    KQ_NEEDS_NOTHING,
    KQ_NEEDS_BLAS,
    KQ_NEEDS_FFT,
    KQ_NEEDS_DNN,
    KQ_NEEDS_GPU,
    KQ_NEEDS_PLUGIN,
} kq_need;

/* Sets the step's outputs, or reports through kq_build_error. */
typedef void kq_lowering(kq_op_call *call);

typedef struct kq_op {
    const char *name;
    kq_lowering *lower;
    const char *kinds; /* of dtype for the first input, as in kq_dtype_kind; NULL for any */
    size_t inputs;
    size_t optional_inputs;
    size_t optional_outputs;
    const char *attrs[11]; /* NULL-terminated */
    double defaults[2];    /* of a formula's attributes, which follow its inputs as arguments */
    kq_formula formula;
    kq_need needs;
    bool variadic;
    bool has_body;
    bool is_ours; /* ONNX has no such op */
} kq_op;

const kq_op *kq_op_at(size_t index); /* NULL past the last */
const kq_op *kq_op_find(const char *name);
bool kq_op_lower(kq_op_call *call);

/* Access to the step (call.c). After an error these return values that are safe to go on with. */

bool kq_has_input(const kq_op_call *call, size_t index);
kq_view kq_input_at(const kq_op_call *call, size_t index);
void kq_set_output(kq_op_call *call, size_t index, kq_view x); /* Ignores one that is omitted. */
bool kq_has_output(const kq_op_call *call, size_t index);
/* The step that makes a value, if it has that op and the value has `uses` uses. */
const kq_step *kq_maker(const kq_op_call *call, int value, const char *op, size_t uses);
bool kq_expect_shape(kq_op_call *call, kq_view x, kq_shape shape);
bool kq_expect_dtype(kq_op_call *call, kq_view x, kq_dtype dtype);
bool kq_expect_rank(kq_op_call *call, kq_view x, int least, int most);

typedef struct {
    int count;
    int64_t at[KQ_MAX_KNOWN];
} kq_integers;

/* An input that must follow from dimensions and constants, since it decides a shape. Empty if it
 * is omitted. The first returns the count. */
int kq_known_reals(kq_op_call *call, size_t index, kq_number numbers[KQ_MAX_KNOWN]);
kq_integers kq_known_integers(kq_op_call *call, size_t index);
int64_t kq_known_integer(kq_op_call *call, size_t index, int64_t fallback);
kq_shape kq_shape_from(kq_op_call *call, const kq_integers *dims);

/* Negative axes count from the end. */
int kq_axis(kq_op_call *call, int64_t axis, int rank);
unsigned kq_axes_mask(kq_op_call *call, const kq_integers *axes, int rank);

const json_t *kq_attr(const kq_op_call *call, const char *name); /* NULL if absent */
void kq_refuse_attr(kq_op_call *call, const char *name, const char *expected);
int64_t kq_attr_integer(kq_op_call *call, const char *name, int64_t fallback);
bool kq_attr_flag(kq_op_call *call, const char *name, bool fallback);
double kq_attr_number(kq_op_call *call, const char *name, double fallback);
kq_integers kq_attr_integers(kq_op_call *call, const char *name); /* They may be expressions. */
kq_dtype kq_attr_dtype(kq_op_call *call, const char *name, kq_dtype fallback);
/* The index among NULL-terminated choices. The first is the default. */
int kq_attr_choice(kq_op_call *call, const char *name, const char *const *choices);
