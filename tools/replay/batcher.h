/* Gathers jobs into full launches, keeps the device busy with them, and has each job judged. Its
 * memory is bounded, whatever the number of jobs. */
#pragma once

#include "tools/replay/catalog.h"
#include "tools/replay/verdict.h"

typedef struct kq_replay_batcher kq_replay_batcher;

kq_replay_batcher *kq_replay_batcher_new(kq_device *device, kq_journal *journal,
                                         kq_replay_report *report);
void kq_replay_batcher_free(kq_replay_batcher *batcher); /* Accepts NULL. Judges nothing more. */

/* A state, and the last batch that moves it. */
typedef struct {
    kq_state *state;
    uint64_t last_batch;
} kq_replay_state;

/* Adds a done job. The version's model must be loaded. Jobs that share a `state`, which may be
 * NULL, run in the order added. */
bool kq_replay_batcher_add(kq_replay_batcher *batcher, const kq_replay_version *version,
                           const kq_accepted_event *accepted, const kq_finished_event *finished,
                           kq_replay_role role, kq_replay_state *state, kq_error *err);

/* Runs and judges all that was added, after which states and models may be freed. */
bool kq_replay_batcher_drain(kq_replay_batcher *batcher, kq_error *err);
