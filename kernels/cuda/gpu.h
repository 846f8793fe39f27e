/* The parts of the CUDA backend. */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/device/launch.h"
#include "kernels/cuda/libraries.h"
#include "kernels/cuda/source.h"

enum {
    KQ_LANES = 3 /* one batch going up, one computing and one coming down */
};

/* Memory that grows on demand and keeps nothing. */
typedef struct {
    uintptr_t address;
    size_t size;
} kq_area;

typedef struct kq_gpu kq_gpu;
typedef struct kq_gpu_lane kq_gpu_lane;

/* A launch, laid out in its lane's memory. */
typedef struct {
    kq_gpu *gpu;
    kq_gpu_lane *lane;
    kq_program *program;
    kq_launch *launch;
    CUstream stream;
    kq_frame frame;  /* on the device: inputs, `jobs`, outputs, scratch, `workspace` */
    kq_frame staged; /* in pinned memory: inputs, `staged_jobs`, outputs */
    kq_gpu_job *jobs;
    kq_gpu_job *staged_jobs;
    uintptr_t workspace;
    bool is_small; /* Its copies are kernels, and part of its graph. */
} kq_gpu_batch;

/* All that one launch in flight needs to itself. */
struct kq_gpu_lane {
    CUstream stream;
    CUevent started;
    CUevent computed;
    CUevent finished;
    kq_area arena;
    kq_area staging;    /* pinned */
    kq_area states;     /* pinned: states to load, and room for snapshots */
    uint64_t placement; /* changes when `arena` or `staging` moves, which outdates graphs */
    bool is_busy;
    kq_gpu_batch batch;
};

struct kq_gpu {
    kq_engine base;
    CUdevice device;
    CUcontext context;
    int architecture;
    bool uses_graphs;
    size_t used_bytes;
    GHashTable *modules; /* CUmodule by kq_source_identity */
    GHashTable *maps;    /* CUfunction by kq_map_identity */
    CUfunction copy;
    CUfunction copy_each;
    CUfunction enter_states;
    CUfunction leave_states;
    CUfunction seal_states;
    cublasLtHandle_t blas;    /* NULL until needed */
    struct cudnnContext *dnn; /* likewise */
    GHashTable *casts;        /* what audition.c has found */
    GHashTable *recipes;      /* product.c's algorithms */
    GHashTable *transforms;   /* fourier.c's plans */
    GHashTable *free_slots;   /* for states: a size to an array of addresses */
    GArray *slabs;            /* of kq_area */
    CUstream spare_stream;    /* for captures and weights */
    kq_gpu_lane lanes[KQ_LANES];
    GQueue busy;           /* of kq_gpu_lane, the oldest first */
    CUevent last_finished; /* the end of the time that launches have been charged for */
    /* Where the last launch with state went, and what says that it has moved its states. */
    CUstream state_stream;
    CUevent state_event;
};

/* memory.c. Allocating may take the arenas of idle lanes. */

bool kq_gpu_allocate(kq_gpu *gpu, kq_area *area, size_t size, kq_error *err);
void kq_gpu_release(kq_gpu *gpu, kq_area *area);
bool kq_lane_reserve(kq_gpu *gpu, kq_gpu_lane *lane, size_t arena_bytes, size_t staging_bytes,
                     kq_error *err);
bool kq_pinned_reserve(kq_area *area, size_t size, kq_error *err);
void kq_pinned_release(kq_area *area);
bool kq_slot_take(kq_gpu *gpu, kq_state *state, kq_error *err); /* sets its address */
void kq_slot_return(kq_gpu *gpu, kq_state *state);

/* kernels.c */

bool kq_gpu_function(kq_gpu *gpu, const kq_source *source, const char *name, CUfunction *function,
                     kq_error *err);
bool kq_gpu_launch(const kq_gpu_batch *batch, CUfunction function, const unsigned grid[3],
                   const unsigned block[3], unsigned shared_bytes, void **parameters,
                   kq_error *err);
/* For a kernel that loops over `count` items with KQ_EACH. */
bool kq_gpu_sweep(const kq_gpu_batch *batch, CUfunction function, size_t count, void **parameters,
                  kq_error *err);
bool kq_gpu_copy(const kq_gpu_batch *batch, uintptr_t target, uintptr_t source, size_t size,
                 kq_error *err);

/* The operands of a node with an epilogue, from one job on. Those that it lacks are 0. */
typedef struct {
    uintptr_t data;
    uintptr_t weights;
    uintptr_t result;
    uintptr_t bias;
    uintptr_t residual;
} kq_addresses;

kq_addresses kq_addresses_of(const kq_gpu_batch *batch, const kq_node *node, size_t job);

/* How one kind of node is run. `prepare` may raise the workspace that each launch gets. */
typedef struct {
    void *(*prepare)(kq_gpu *gpu, kq_program *program, const kq_node *node, size_t *workspace_bytes,
                     kq_error *err);
    bool (*enqueue)(const kq_gpu_batch *batch, const kq_node *node, void *prepared, kq_error *err);
    void (*release)(kq_gpu *gpu, void *prepared); /* may be NULL */
} kq_gpu_kind;

extern const kq_gpu_kind kq_gpu_generated, kq_gpu_users_kernel, kq_gpu_product, kq_gpu_fourier,
    kq_gpu_look, kq_gpu_normalizer, kq_gpu_attender, kq_gpu_tensor_product, kq_gpu_convolution;

/* program.c */

bool kq_gpu_compile(kq_engine *engine, kq_program *program, kq_error *err);
void kq_gpu_discard(kq_engine *engine, kq_program *program);
size_t kq_program_workspace_bytes(const kq_program *program);
size_t kq_bucket_capacity(size_t count);
/* Enqueues all but a large batch's copies, eagerly or as a graph. */
bool kq_batch_compute(kq_gpu_batch *batch, kq_error *err);

/* states.c */

bool kq_states_stage(kq_gpu_batch *batch, kq_error *err); /* fills in the staged jobs */
bool kq_states_enter(const kq_gpu_batch *batch, kq_error *err);
bool kq_states_leave(const kq_gpu_batch *batch, kq_error *err);
void kq_states_hand_over(const kq_gpu_batch *batch); /* once the launch is sure to run */
void kq_states_collect(const kq_gpu_batch *batch);
bool kq_states_read(kq_engine *engine, kq_state *const *states, void *const *targets, size_t count,
                    kq_error *err);

/* lanes.c */

bool kq_lane_open(kq_gpu_lane *lane, kq_error *err);
void kq_lane_close(kq_gpu *gpu, kq_gpu_lane *lane);
bool kq_gpu_start(kq_engine *engine, kq_program *program, kq_launch *launch, kq_error *err);
bool kq_gpu_ready(kq_engine *engine);
bool kq_gpu_finish(kq_engine *engine, kq_error *err);

/* After any failure: waits for the device, and reports a sticky error as the true cause. */
void kq_gpu_diagnose(kq_error *err);
