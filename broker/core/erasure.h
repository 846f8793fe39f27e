/* Gathers what is to be erased, checks that the rest can do without it, and journals the decision.
 * From then on the jobs are forgotten; their bytes leave the files afterwards. */
#pragma once

#include "broker/core/model.h"

typedef struct kq_erasure kq_erasure;

kq_erasure *kq_erasure_new(kq_core *core);
void kq_erasure_free(kq_erasure *erasure);

/* Adds a job with its retries and what it retried, which have the same inputs. */
bool kq_erasure_add_job(kq_erasure *erasure, uint64_t id, kq_error *err);

/* Adds the event if it belongs to the stream. */
void kq_erasure_sift(kq_erasure *erasure, const kq_event *event, const kq_stream *stream);

size_t kq_erasure_job_count(const kq_erasure *erasure);

/* Fails, with nothing changed, if a job is unfinished or others depend on it. `stream` is the one
 * whose events were sifted, or NULL. */
bool kq_erasure_check(kq_erasure *erasure, const kq_stream *stream, kq_error *err);
void kq_erasure_commit(kq_erasure *erasure, kq_stream *stream);
