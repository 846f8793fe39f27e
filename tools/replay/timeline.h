/* Writes jobs, batches and workers in the Trace Event Format, which Perfetto opens. */
#pragma once

#include <stdio.h>

#include "tools/replay/selection.h"

typedef struct {
    uint64_t jobs;
    uint64_t batches;
    uint64_t workers;
} kq_timeline_counts;

/* The selected jobs, and each batch that held one. Times are the queue's own clock, set to the
 * wall clock at the first outcome. */
bool kq_timeline_write(const char *dir, const kq_selection *selection, FILE *file,
                       kq_timeline_counts *counts, kq_error *err);
