/* Runs batches of jobs on the CPU or a GPU. A device and all that it made belong to one thread. */
#pragma once

#include "kernels/pipeline.h"

typedef struct kq_device kq_device;
typedef struct kq_model kq_model; /* a pipeline with its weights on the device */
typedef struct kq_state kq_state; /* one stream's state on the device */

typedef struct {
    const char *name; /* "cpu" or "cuda:N" */
    bool no_graphs;
    size_t cache_bytes;         /* for graphs, plans and their buffers; 0 picks a default */
    size_t memory_bytes;        /* refuse to allocate past this; 0 for what the device has */
    const char *const *plugins; /* NULL-terminated paths of shared libraries; may be NULL */
} kq_device_options;

/* Counts NVIDIA GPUs without starting CUDA, so a supervisor may call it. A GPU that is present
 * but has no working driver, or no backend in this build, is an error and not a count of 0. */
bool kq_device_count_gpus(int *count, kq_error *err);

/* Compiles the pipeline's own CUDA kernels, which needs no GPU. A kernel that does not compile is
 * KQ_ERR_INVALID, with the step and the compiler's words; no compiler is KQ_ERR_UNAVAILABLE. */
bool kq_device_check_kernels(const kq_pipeline *pipeline, kq_error *err);

/* Succeeds only after the device has computed something correctly. */
kq_device *kq_device_open(const kq_device_options *options, kq_error *err);
void kq_device_close(kq_device *device); /* Accepts NULL. Free its models and states first. */

/* One line that names the hardware, libraries and plugins; see kq_pipeline_platform. */
const char *kq_device_description(const kq_device *device);

typedef struct {
    uint64_t launches;
    uint64_t graph_launches;
    uint64_t captures;
    uint64_t evictions;
    /* These four say why a launch was not a graph. */
    uint64_t eager_first_sight; /* its shape and size were new, or still rare */
    uint64_t eager_graphs_off;
    uint64_t eager_capture_failed;
    uint64_t eager_plugin;
    uint64_t cache_bytes;
    uint64_t memory_bytes; /* what the device has in all */
} kq_device_stats;

kq_device_stats kq_device_get_stats(const kq_device *device);

/* Copies the weights. The pipeline must outlive the model. */
kq_model *kq_model_load(kq_device *device, const kq_pipeline *pipeline, kq_bytes weights,
                        kq_error *err);
void kq_model_free(kq_model *model); /* Accepts NULL. None of its launches may be in flight. */

/* Copies packed state, or takes the model's initial state if `bytes` is absent. The state serves
 * any model of the same state layout and may outlive this one. Cheap enough to call for each job
 * of a batch. */
kq_state *kq_state_new(kq_model *model, kq_bytes bytes, kq_error *err);
void kq_state_free(kq_state *state); /* Accepts NULL. No launch in flight may use it. */

/* Copies each state to its target, packed. No launch may be in flight. */
bool kq_device_read_states(kq_device *device, kq_state *const *states, void *const *targets,
                           size_t count, kq_error *err);

/* One job of a launch. Its memory need not be aligned. */
typedef struct {
    const void *inputs; /* packed as in kq_layout */
    void *outputs;
    uint64_t seed;
    kq_state *state; /* NULL if the pipeline has none; at most once in a launch */
    void *snapshot;  /* if not NULL, receives the state as the job leaves it */

    /* Set when the launch finishes. A job that fails leaves its state as it was. */
    const char *failure; /* NULL, or the reason, which lives as long as the model */
    uint64_t state_before;
    uint64_t state_after;
} kq_task;

/* Jobs of one model and one set of dimensions. It and all that it points to must stay put until
 * it has finished. Launches that share a state take effect in the order started. */
typedef struct {
    kq_model *model;
    kq_dims dims;
    kq_task *tasks;
    size_t count;      /* 1 to KQ_MAX_BATCH */
    int64_t device_ns; /* set when it finishes; launches that overlap share the time out */
} kq_launch;

/* How many launches may be in flight at once. */
size_t kq_device_depth(const kq_device *device);

/* Does the slow, once-only work for these dimensions, such as compiling. Optional: it lets the
 * caller keep that time out of a job's run limit. */
bool kq_model_prepare(kq_model *model, const kq_dims *dims, kq_error *err);

/* On failure no job has run and no state has moved. KQ_ERR_MEMORY, with the bytes needed and
 * available, invites a smaller launch or one with nothing else in flight. KQ_ERR_DEVICE ends the
 * use of this device. Any other code is the pipeline's fault and would come again. */
bool kq_device_start(kq_device *device, kq_launch *launch, kq_error *err);

/* Whether kq_device_finish would return at once. */
bool kq_device_ready(kq_device *device);

/* Waits for the oldest launch in flight and fills in its tasks. Fails only with KQ_ERR_DEVICE. */
bool kq_device_finish(kq_device *device, kq_error *err);
