/* Runs one job a step at a time, and shows what each step made. No result changes by a bit. */
#pragma once

#include "kernels/device.h"

size_t kq_pipeline_step_count(const kq_pipeline *pipeline);
const char *kq_pipeline_step_op(const kq_pipeline *pipeline, size_t step);

/* Whether it carries CUDA source of its own, which a device would compile and run. */
bool kq_pipeline_has_kernels(const kq_pipeline *pipeline);

/* The packed state that a new stream starts from. Release with g_free. */
void *kq_pipeline_initial_state(const kq_pipeline *pipeline, kq_bytes weights);

/* A step that has ended. Its tensors die with the call, and the names live with the pipeline. */
typedef struct {
    size_t step; /* from 0 */
    const char *const *names;
    const kq_tensor *tensors;
    size_t count;
    int64_t elapsed_us;
    bool has_failed;     /* the job, at this step or an earlier one */
    const char *overrun; /* the output whose end a user's kernel or plugin wrote past, if any */
} kq_sight;

/* The device is idle during both calls, so a fault belongs to the step that was last begun. */
typedef struct {
    void (*begin)(size_t step, void *data);
    void (*end)(const kq_sight *sight, void *data);
    void *data;
} kq_observer;

/* Starts and finishes a launch of one job. Nothing else may be in flight. */
bool kq_device_inspect(kq_device *device, kq_launch *launch, const kq_observer *observer,
                       kq_error *err);
