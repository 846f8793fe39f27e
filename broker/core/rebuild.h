/* Rebuilds a stream's state on a new owner. The steps since its last snapshot go back in line as
 * reruns, batched like any jobs, and each must give the digests that the journal holds. */
#pragma once

#include "broker/core/model.h"
#include "common/work.h"

/* Puts the reruns at the head of the stream. If the journal cannot supply them, marks the stream
 * as diverged and gives false. */
bool kq_rebuild_begin(kq_core *core, kq_stream *stream);

/* Sets the order's flags and appends the state that a tenure starts from. If that is damaged,
 * breaks the stream so that it falls back to an earlier snapshot, and gives false. */
bool kq_rebuild_load_base(kq_core *core, kq_stream *stream, size_t state_bytes, kq_order *order,
                          kq_buffer *data);

/* Judges a rerun's result, and frees the rerun if it holds. `cause` is that of a failure. */
bool kq_rebuild_check(kq_core *core, kq_job *job, const kq_report *report, kq_bytes outputs,
                      const char *cause);

/* A mishap that may pass. Several in a row mark the stream as diverged. */
void kq_rebuild_failed(kq_core *core, kq_stream *stream, uint64_t job, const char *cause);

/* Marks the stream as diverged. It stays so until an operator steps in. */
void kq_rebuild_refuse(kq_core *core, kq_stream *stream, const char *format, ...) KQ_PRINTF(3);
