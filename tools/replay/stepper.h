/* Runs one trial again and again, and keeps the logbook saying which step is on the device. */
#pragma once

#include "kernels/inspect.h"
#include "tools/replay/edition.h"
#include "tools/replay/logbook.h"

typedef struct {
    kq_logbook *logbook;
    kq_device *device;
    const kq_trial *trial;
    kq_model *model;

    void (*see)(const kq_sight *sight, void *data);
    void *data;

    kq_task task; /* as the last run left it */
    kq_buffer outputs;
} kq_stepper;

/* Needs the first three fields. Clear it also after a failure. */
bool kq_stepper_load(kq_stepper *stepper, kq_error *err);
void kq_stepper_clear(kq_stepper *stepper);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_stepper, kq_stepper_clear)

/* Step by step if `see` is set, and otherwise fused, as a worker would. */
bool kq_stepper_run(kq_stepper *stepper, kq_error *err);
