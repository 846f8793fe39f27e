/* Finds where a job's state came from: the nearest sound saved state, and the steps since. States
 * are known by their digests, so no table of streams is needed and memory is bounded. */
#pragma once

#include "tools/replay/history.h"

typedef struct kq_lineage kq_lineage;

kq_lineage *kq_lineage_new(kq_history *history);
void kq_lineage_free(kq_lineage *lineage);

/* A walk must show it all events of these types, in order. */
#define KQ_LINEAGE_EVENTS                                                                          \
    (KQ_EVENT_BIT(KQ_EVENT_FINISHED) | KQ_EVENT_BIT(KQ_EVENT_STATE) | KQ_EVENT_BIT(KQ_EVENT_STREAM))
bool kq_lineage_note(kq_lineage *lineage, const kq_event *event, kq_error *err);

/* Loads the state before a done job, if the walk has passed a sound snapshot of it. */
bool kq_lineage_load_snapshot(kq_lineage *lineage, const kq_past_job *job, kq_buffer *state);

/* For the walk's current job, done or failed. `state` ends up empty for the initial state, and
 * `steps` gets the addresses of the outcomes that lead from it to the job, the newest first. */
bool kq_lineage_trace(kq_lineage *lineage, const kq_past_job *job, kq_buffer *state, GArray *steps,
                      kq_error *err);
