/* Runs one job a step at a time, and finds the step that fails, makes a NaN, varies from run to
 * run, or parts from another pipeline, input or device. */
#pragma once

#include "tools/replay/edition.h"
#include "tools/replay/logbook.h"
#include "tools/replay/options.h"

typedef struct {
    kq_trial trial;
    kq_trial recorded; /* the same, unless the replay is an experiment */
    kq_terms terms;
    kq_ending ending; /* as recorded */
} kq_subject;

/* Writes to the logbook's notes. Nothing may be in flight. */
bool kq_inspect(const kq_replay_options *options, kq_logbook *logbook, kq_device *device,
                const kq_subject *subject, kq_error *err);
