/* Gathers jobs into full batches, runs them as a worker does, and has each job judged. */
#pragma once

#include "kernels/device.h"
#include "tools/replay/cue.h"
#include "tools/replay/edition.h"
#include "tools/replay/verdict.h"
#include "worker/watch.h"

typedef struct kq_batcher kq_batcher;

/* With `reads_states`, verdicts also see the state that each job leaves. */
kq_batcher *kq_batcher_new(kq_device *device, kq_watch *watch, kq_replay_report *report,
                           bool reads_states);
void kq_batcher_free(kq_batcher *batcher); /* Accepts NULL. Judges nothing more. */

/* A state on the device. Starts as {0}, which is none. */
typedef struct {
    uint64_t tenure;
    size_t size;
    bool is_loaded;
    uint64_t last_batch; /* that moves it */
} kq_berth;

/* Gives up the berth's state. The next job in it starts from that of its trial. */
void kq_batcher_open_berth(kq_batcher *batcher, kq_berth *berth, size_t state_bytes);
void kq_batcher_close_berth(kq_batcher *batcher, kq_berth *berth);

/* Copies what it needs. Jobs that share a berth, which may be NULL, run in the order added. With no
 * `terms` the job is not judged. Variants must last until the next drain. */
bool kq_batcher_add(kq_batcher *batcher, const kq_trial *trial, kq_berth *berth,
                    const kq_terms *terms, const kq_ending *recorded, kq_error *err);

/* Runs and judges all that was added, and frees the states that were given up. */
bool kq_batcher_drain(kq_batcher *batcher, kq_error *err);

/* These two need a drained batcher. The first takes a loaded berth's state off the device. */
bool kq_batcher_fetch_state(kq_batcher *batcher, kq_berth *berth, kq_buffer *state, kq_error *err);
void kq_batcher_unload_models(kq_batcher *batcher);
