/* Runs recorded jobs again and compares what comes out with the record. Then it inspects the first
 * job that stands out, to name the step. */
#pragma once

#include "tools/replay/options.h"
#include "tools/replay/verdict.h"

typedef struct {
    kq_replay_report report;
    double seconds;     /* without the inspection */
    json_t *inspection; /* {"job", "steps", "findings"}, or NULL; the caller releases it */
} kq_replay_result;

/* Differences are in the result, and are not a failure. The caller must have no threads. */
bool kq_replay(const kq_replay_options *options, kq_replay_result *result, kq_error *err);
