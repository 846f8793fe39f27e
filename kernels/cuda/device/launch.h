/* What the host passes to kernels. The C compiler and NVRTC both read this file. */
#pragma once

enum {
    KQ_GPU_RANK = 8,
    KQ_GPU_PORTS = 64,
    KQ_GPU_WARP = 32,             /* threads */
    KQ_GPU_BLOCK = 256,           /* threads */
    KQ_GPU_PACK = 8,              /* elements that a thread moves at once, where it can */
    KQ_GPU_ATTENTION_BLOCK = 128, /* threads */
};

/* One slot of a batch. It goes up with the inputs and comes back with the outputs, so that a
 * graph holds nothing that differs from job to job. All zeros for a padding slot. */
typedef struct {
    unsigned long long seed;
    unsigned long long *state;        /* packed, and filled up with zeros to whole words */
    const unsigned long long *source; /* in host memory, if the state is not on the device yet */
    unsigned long long *snapshot;     /* in host memory, or NULL */
    unsigned long long sum_before;    /* of kq_state_term */
    unsigned long long sum_after;
    unsigned failure; /* the highest reason plus 1 */
    unsigned live;
    unsigned long long unused;
} kq_gpu_job;

typedef struct {
    char *address; /* for job 0 */
    unsigned long long job_stride;
    int strides[KQ_GPU_RANK];
} kq_gpu_operand;

/* The geometry of a map, scan or scatter. It is a parameter, so a new shape needs no new kernel.
 * Threads run along x within a job, and jobs along y. */
typedef struct {
    kq_gpu_job *jobs;
    unsigned capacity;
    unsigned threads; /* for each job */
    int skips_padding;
    int rank;
    unsigned dims[KQ_GPU_RANK];
    unsigned length; /* this and the rest are for folds and scans */
    unsigned span;
    unsigned run;   /* steps in a row that one thread takes */
    unsigned lanes; /* threads that share a span: a power of 2 up to 32 */
} kq_gpu_walk;

/* An argument of a user's kernel: where a tensor is, or an integer. */
typedef struct {
    long long value;
    unsigned long long job_stride;
} kq_gpu_arg;

/* The blocks that hold a job's state while it runs, or its next state, in the packed order. */
typedef struct {
    kq_gpu_job *jobs;
    unsigned long long words;
    unsigned count;
    struct {
        char *address;
        unsigned long long size;
    } blocks[KQ_GPU_PORTS];
} kq_gpu_states;

typedef struct {
    void *target;
    const void *source;
    unsigned long long size;
} kq_gpu_move;

typedef struct {
    const kq_gpu_job *jobs;
    kq_gpu_operand queries, keys, values, attended, mask;
    int heads;
    int height; /* of the queries */
    int length; /* of the keys */
    float scale;
    int absorbs_empty;
    int absorbs_nan;
} kq_gpu_attention;

/* How an audition fills an operand. Its element i has the channel i / channel_stride % channels,
 * and likewise a feature. */
typedef struct {
    unsigned period; /* elements for each job */
    unsigned channel_stride;
    unsigned channels;
    unsigned feature_stride;
    unsigned features; /* 1 for data, which serves all */
    unsigned salt;
} kq_gpu_pattern;

#ifdef __CUDACC_RTC__
#define KQ_EACH(i, count)                                                                          \
    for (kq_u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += gridDim.x * blockDim.x)

/* An array as a parameter. The host passes the start of a longer one. */
template <typename T, int N> struct kq_list {
    T at[N ? N : 1];
};
#endif
