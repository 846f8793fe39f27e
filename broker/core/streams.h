/* Streams: the order of their jobs, and which worker holds their state. */
#pragma once

#include "broker/core/lanes.h"
#include "common/work.h"

/* From memory or the ledger; its record is zero if there is no such stream. It lasts until the
 * next kq_streams_review, and beyond while it is in use. */
kq_stream *kq_stream_get(kq_core *core, const kq_version *version, kq_bytes name);
kq_stream *kq_stream_find(const kq_core *core, const kq_family *family,
                          kq_bytes name); /* or NULL */

/* Writes a changed record to the ledger. */
void kq_stream_save(kq_core *core, kq_stream *stream);

/* Has the next review look at it. */
void kq_stream_stir(kq_core *core, kq_stream *stream);

/* Its owner's state can no longer be trusted: the next review takes back all of its dispatched
 * jobs and has the state rebuilt. */
void kq_stream_break(kq_core *core, kq_stream *stream);

/* Moves each stirred stream on as far as it can go, and forgets those that nothing uses. */
void kq_streams_review(kq_core *core);

void kq_stream_add_job(kq_core *core, kq_stream *stream, kq_job *job, bool first);
void kq_stream_remove_job(kq_core *core, kq_job *job);

/* The job may have become ready, which matters only once it is the stream's next. */
void kq_stream_offer(kq_core *core, kq_job *job);

static inline bool kq_stream_is_first(const kq_job *job)
{
    return job->stream->jobs.head == &job->stream_link;
}

/* Whether no worker has any of its jobs. */
static inline bool kq_stream_is_settled(const kq_stream *stream)
{
    return stream->cursor == stream->jobs.head;
}

/* Whether only its owner, or running steps again, can supply its state. */
static inline bool kq_stream_lacks_snapshot(const kq_stream *stream)
{
    return stream->record.position > stream->record.state_position || stream->bad_snapshots > 0;
}

/* Narrows the route of a stream's next job. */
void kq_stream_route(const kq_job *job, kq_route *route);

/* Hands a stream's next job to the worker: completes its order, appends the state to `data` if
 * that must travel, and puts the job after it in a lane. False if the state cannot be read. */
bool kq_stream_dispatch(kq_core *core, kq_job *job, kq_worker *worker, kq_order *order,
                        kq_buffer *data);

void kq_streams_init(kq_core *core);
void kq_streams_clear(kq_core *core); /* after the jobs and workers */
