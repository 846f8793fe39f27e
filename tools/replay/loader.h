/* Fills jobs' cues with their inputs and outputs from the journal. This is half the work of reading
 * one, so it gets a thread of its own. */
#pragma once

#include "journal/journal.h"
#include "tools/replay/cue.h"

/* Starts with only `journal` set, and for kq_loader_sink also `next`. */
typedef struct {
    kq_journal *journal;
    kq_cue_sink next;
    kq_buffer inputs;
    kq_buffer outputs;
    char *obstacle;
} kq_loader;

void kq_loader_clear(kq_loader *loader);

/* What it loads lasts until the next call. Data that is gone is an obstacle, and not a failure. */
bool kq_loader_fill(kq_loader *loader, kq_job_cue *job, kq_bytes links, kq_error *err);

/* Passes cues on, after filling the jobs that need it. Those have no links. */
kq_cue_sink kq_loader_sink(kq_loader *loader);
