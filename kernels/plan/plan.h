/* What one job computes for given dimensions, as a list of a few kinds of node. Ops are lowered
 * to these, so a backend implements the kinds and knows nothing of ops. */
#pragma once

#include "kernels/format/graph.h"
#include "kernels/math/formulas.h"

#define KQ_FORMULA_CONSTANT(name, real, integer) KQ_##name,
typedef enum {
    KQ_FORMULAS(KQ_FORMULA_CONSTANT) KQ_FORMULA_COUNT
} kq_formula;

/* The types that formulas compute in; see math/elements.h. */
typedef enum {
    KQ_DOMAIN_f32,
    KQ_DOMAIN_f64,
    KQ_DOMAIN_i64,
    KQ_DOMAIN_u64,
    KQ_DOMAIN_COUNT,
} kq_domain;

kq_domain kq_domain_of(kq_dtype dtype);

typedef enum {
    KQ_SPACE_WEIGHTS, /* these two are shared by all jobs */
    KQ_SPACE_CONSTANTS,
    KQ_SPACE_INPUTS,
    KQ_SPACE_OUTPUTS,
    KQ_SPACE_SCRATCH,
    KQ_SPACE_COUNT,
} kq_space;

enum {
    KQ_BLOCK_ALIGNMENT = 32, /* bytes */
    KQ_NO_BLOCK = -1,
    KQ_MAX_OPERANDS = 24, /* of a map */
    KQ_MAX_TERMS = 96,
    KQ_GUARD_BYTE = 0xa5,
};

/* Memory for one tensor. In a batch, the jobs' copies of a block lie back to back. */
typedef struct {
    kq_space space;
    size_t size;
    size_t offset; /* for a batch of one */
    size_t maker;  /* until fusion: the index plus 1 of a node whose epilogue could grow */
} kq_allocation;

/* A tensor as a strided window on a block, or, with no block, one number in every element. */
typedef struct {
    kq_dtype dtype;
    int block;
    kq_shape shape;
    int64_t strides[KQ_MAX_RANK]; /* in elements, like `first` */
    int64_t first;
    uint64_t number; /* its bits in the dtype's domain */
} kq_view;

typedef struct {
    kq_view view;
    bool written;
} kq_operand;

typedef enum {
    KQ_TERM_LOAD,    /* from operand `index` */
    KQ_TERM_GATHER,  /* likewise, but args[0] elements further on */
    KQ_TERM_STORE,   /* args[0] to operand `index` */
    KQ_TERM_FOLD,    /* from `number`, `formula` over args[0] in each span; to operand `index` */
    KQ_TERM_NUMBER,  /* `number` */
    KQ_TERM_FORMULA, /* formula `index` of the args */
    KQ_TERM_CAST,    /* args[0], rounded to `dtype` */
    KQ_TERM_INDEX,   /* the element's row-major position */
    KQ_TERM_UNIFORM, /* from random stream `number` */
    KQ_TERM_NORMAL,
    KQ_TERM_REQUIRE, /* unless args[0], the job fails with reason `index`; the highest wins */
} kq_term_kind;

/* One instruction of a map. Its args are earlier terms; those that it does not use are 0. */
typedef struct {
    kq_term_kind kind;
    kq_dtype dtype;
    int args[3];
    int index;
    kq_formula formula;
    uint64_t number; /* last, since kernels that differ only in it are the same */
} kq_term;

/* Only the operands of a map or an attention, and the first of a scan, may have gaps. */
typedef enum {
    KQ_NODE_MAP,            /* evaluates `terms` for each element of `shape` */
    KQ_NODE_SCAN,           /* running sums along each row of `shape` */
    KQ_NODE_SCATTER,        /* folds rows of updates, in order, into a target at their offsets */
    KQ_NODE_PRODUCT,        /* float32 matrix products */
    KQ_NODE_TENSOR_PRODUCT, /* those that suit tensor cores: 16-bit floats and TF32 */
    KQ_NODE_CONVOLUTION,
    KQ_NODE_NORMALIZATION, /* of each row of `shape` */
    KQ_NODE_ATTENTION,
    KQ_NODE_FOURIER, /* forward float32 transforms of rows */
    KQ_NODE_KERNEL,
    KQ_NODE_PLUGIN,
    KQ_NODE_LOOK, /* shows its operands to an observer */
    KQ_NODE_KIND_COUNT,
} kq_node_kind;

/* How a node's elements divide into rows, and those into spans. The operand of a KQ_TERM_FOLD has
 * one element for each span, back to back, and strides of 0. */
typedef struct {
    kq_formula formula; /* of a scan or scatter */
    int64_t length;     /* of a row; 0 in a map that does not fold */
    int64_t span;       /* the last of a row may be shorter */
} kq_fold;

/* `count` times [rows, depth] x [depth, columns]. */
typedef struct {
    int64_t count;
    int64_t rows;
    int64_t depth;
    int64_t columns;
    bool transposed; /* the right matrix is stored as [columns, depth] */
    bool shared;     /* one right matrix serves all jobs, and `count` is 1 */
} kq_product;

/* [images, height, width, channels] with shared [features, height, width, channels / groups]. */
typedef struct {
    int64_t images;
    int64_t channels;
    int64_t features;
    int64_t groups;
    int64_t size[2];
    int64_t kernel[2];
    int64_t stride[2];
    int64_t dilation[2];
    int64_t padding[2]; /* on both sides */
    int64_t count[2];   /* of windows */
} kq_convolution;

/* The operands of a product, convolution or normalization. The last multiplies by its weights. */
enum {
    KQ_DATA,
    KQ_WEIGHTS,
    KQ_RESULT,
};

/* What follows the sums of such a node, before they are rounded. Absent operands are 0. */
typedef struct {
    int bias;     /* shared, with an element for each column */
    int residual; /* like the result */
    bool rectifies;
} kq_epilogue;

typedef struct {
    float epsilon;
    bool centres;
} kq_normalization;

/* Softmax(queries x transposed keys * scale + mask) x values, in 16-bit floats. Each operand is
 * [stacks, heads, rows, columns]. Rows are contiguous and 16-byte aligned, but for the mask's. */
enum {
    KQ_QUERIES,
    KQ_KEYS,
    KQ_VALUES,
    KQ_ATTENDED,
    KQ_MASK, /* may be absent */
};

typedef struct {
    float scale;        /* positive */
    bool absorbs_empty; /* a row that is all masked gives zeros, and not NaN */
    bool absorbs_nan;   /* so does one with a NaN score */
} kq_attention;

typedef struct {
    int64_t rows;
    int64_t length;
    bool real; /* real rows give length / 2 + 1 complex numbers; `length` is then even */
} kq_fourier;

typedef struct {
    enum {
        KQ_ARG_POINTER, /* to operand `value` */
        KQ_ARG_SCALAR,  /* the element of operand `value` */
        KQ_ARG_INTEGER,
        KQ_ARG_SEED,
    } kind;
    int value;
} kq_kernel_arg;

typedef struct {
    int rank;
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    size_t arg_count;
} kq_kernel;

/* Its operands are a step's named outputs. For users' code a guard for each output follows: the
 * bytes past its end, which were filled with KQ_GUARD_BYTE. */
typedef struct {
    bool is_first; /* it stands before all steps, and has no operands */
    size_t output_count;
} kq_look;

typedef struct {
    kq_node_kind kind;
    size_t step;           /* the first that it serves */
    const kq_step *origin; /* that step, or the one inside it */
    kq_shape shape;
    kq_operand *operands;
    int operand_count;
    kq_term *terms;
    int term_count;
    kq_kernel_arg *args;
    kq_epilogue epilogue;
    union {
        kq_fold fold;
        kq_product product;
        kq_convolution convolution;
        kq_normalization normalization;
        kq_attention attention;
        kq_fourier fourier;
        kq_kernel kernel;
        kq_look look;
    };
} kq_node;

typedef struct {
    const kq_pipeline *pipeline;
    kq_layout *layout;
    GArray *blocks;      /* of kq_allocation */
    GPtrArray *nodes;    /* of kq_node, in the order of execution */
    GPtrArray *failures; /* the reasons of KQ_TERM_REQUIRE */
    /* The block of each port. Backends fill inputs and states before the first node. */
    int inputs[KQ_MAX_PORTS];
    int outputs[KQ_MAX_PORTS];
    int states[KQ_MAX_PORTS];
    int next_states[KQ_MAX_PORTS];
    size_t space_bytes[KQ_SPACE_COUNT]; /* for each job; set by kq_plan_place */
} kq_plan;

/* Checks each step's types and lowers it. The pipeline must outlive the plan. */
kq_plan *kq_plan_new(const kq_pipeline *pipeline, const kq_dims *dims, kq_error *err);
void kq_plan_free(kq_plan *plan); /* Accepts NULL. */

/* The same with a KQ_NODE_LOOK around each step, across which nothing is fused. */
kq_plan *kq_plan_new_observed(const kq_pipeline *pipeline, const kq_dims *dims, kq_error *err);

/* Drops unused work and joins maps. No result changes by a bit. */
void kq_plan_fuse(kq_plan *plan);

/* Gives each block its offset. Blocks whose lives do not overlap share memory. */
void kq_plan_place(kq_plan *plan);

/* About how much host memory the plan takes. */
size_t kq_plan_bytes(const kq_plan *plan);

int kq_node_add_operand(kq_node *node, kq_view view, bool written); /* These return the index. */
int kq_node_add_term(kq_node *node, kq_term term);
void kq_node_free(void *node);

static inline kq_allocation *kq_plan_block(const kq_plan *plan, int index)
{
    return &g_array_index(plan->blocks, kq_allocation, index);
}

/* Such code always runs, and may read the zeros that its outputs start as. */
static inline bool kq_node_is_users_code(const kq_node *node)
{
    return node->kind == KQ_NODE_KERNEL || node->kind == KQ_NODE_PLUGIN;
}

static inline bool kq_node_folds(const kq_node *node)
{
    return node->kind == KQ_NODE_MAP && node->fold.length > 0;
}

static inline bool kq_term_is_random(const kq_term *term)
{
    return term->kind == KQ_TERM_UNIFORM || term->kind == KQ_TERM_NORMAL;
}

static inline bool kq_dtype_is_short_float(kq_dtype dtype)
{
    return dtype == KQ_FLOAT16 || dtype == KQ_BFLOAT16;
}

static inline bool kq_block_is_shared(const kq_allocation *block)
{
    return block->space < KQ_SPACE_INPUTS;
}

/* The memory of a batch with room for `capacity` jobs, on the host or a device. */
typedef struct {
    const kq_plan *plan;
    uintptr_t spaces[KQ_SPACE_COUNT];
    size_t capacity;
} kq_frame;

/* Where job 0 has something, and how far each job's copy is from the one before. */
typedef struct {
    uintptr_t address;
    size_t job_stride;
} kq_place;

kq_place kq_frame_block(const kq_frame *frame, int block);
kq_place kq_frame_operand(const kq_frame *frame, const kq_node *node, int operand);

static inline void *kq_place_of_job(kq_place place, size_t job)
{
    return (void *)(place.address + job * place.job_stride);
}
