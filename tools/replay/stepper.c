#include "tools/replay/stepper.h"

#include "common/clock.h"

bool kq_stepper_load(kq_stepper *stepper, kq_error *err)
{
    const kq_variant *variant = stepper->trial->variant;
    kq_buffer_extend(&stepper->outputs, variant->layout->outputs.size);
    stepper->model = kq_model_load(stepper->device, variant->edition->pipeline,
                                   kq_edition_weights(variant->edition), err);
    return stepper->model != NULL;
}

void kq_stepper_clear(kq_stepper *stepper)
{
    kq_model_free(stepper->model);
    kq_buffer_free(&stepper->outputs);
}

static void start_clock(const kq_stepper *stepper)
{
    kq_watch *watch = &stepper->logbook->watch;
    uint64_t limit_ms = MIN(stepper->trial->timeout_ms, UINT32_MAX);
    watch->deadline_us = kq_clock_us() + (int64_t)limit_ms * KQ_MS;
    watch->limit_ms = limit_ms;
}

static void begin_step(size_t step, void *data)
{
    const kq_stepper *stepper = data;
    const kq_pipeline *pipeline = stepper->trial->variant->edition->pipeline;
    kq_logbook *logbook = stepper->logbook;
    g_strlcpy(logbook->step.op, kq_pipeline_step_op(pipeline, step), sizeof logbook->step.op);
    logbook->step.number = step + 1;
    start_clock(stepper);
}

static void end_step(const kq_sight *sight, void *data)
{
    const kq_stepper *stepper = data;
    stepper->logbook->watch.limit_ms = 0;
    stepper->logbook->step.number = 0;
    stepper->see(sight, stepper->data);
}

static bool run_fused(kq_stepper *stepper, kq_launch *launch, kq_error *err)
{
    if (!kq_model_prepare(launch->model, &launch->dims, err))
        return false;
    start_clock(stepper);
    bool ok =
        kq_device_start(stepper->device, launch, err) && kq_device_finish(stepper->device, err);
    stepper->logbook->watch.limit_ms = 0;
    return ok;
}

bool kq_stepper_run(kq_stepper *stepper, kq_error *err)
{
    const kq_trial *trial = stepper->trial;
    kq_task *task = &stepper->task;
    *task = (kq_task){trial->inputs.data, stepper->outputs.data, trial->seed};
    if (trial->variant->layout->state.size &&
        !(task->state = kq_state_new(stepper->model, trial->state, err)))
        return false;
    kq_launch launch = {stepper->model, trial->variant->dims, task, 1};
    kq_observer observer = {begin_step, end_step, stepper};
    bool ok = stepper->see ? kq_device_inspect(stepper->device, &launch, &observer, err)
                           : run_fused(stepper, &launch, err);
    g_clear_pointer(&task->state, kq_state_free);
    return ok;
}
