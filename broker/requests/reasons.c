#include "broker/requests/reasons.h"

#include "broker/core/fit.h"
#include "broker/core/streams.h"

char *kq_lane_obstacle(kq_core *core, const kq_job *job)
{
    if (job->queue->paused)
        return g_strdup_printf("the queue %s is paused", job->queue->name);
    if (!job->lane || core->options.read_only)
        return NULL;
    return kq_route_obstacle(core, kq_lane_route(job->lane));
}

char *kq_stream_reason(kq_core *core, const kq_stream *stream)
{
    kq_event event;
    kq_error err;
    if (stream->record.diverged) {
        bool read =
            kq_journal_read(core->journal, stream->record.diverged, KQ_EVENT_STREAM, &event, &err);
        kq_bytes why = read ? event.stream.reason : kq_text(err.message);
        return g_strdup_printf("the stream's state cannot be rebuilt: %.*s", KQ_TEXT(why));
    }
    if (stream->record.blocked_by)
        return g_strdup_printf("job %" PRIu64 " failed and blocks the stream; retry or cancel it",
                               stream->record.blocked_by);
    return stream->cursor ? kq_lane_obstacle(core, stream->cursor->data) : NULL;
}

static char *own_obstacle(const kq_core *core, const kq_job_extra *extra)
{
    double seconds = (double)(extra->not_before_us - core->now_us) / KQ_SECOND;
    if (extra->doom)
        return g_strdup_printf("it will fail in its turn: %s", extra->doom);
    if (extra->parents_left)
        return g_strdup_printf("it waits for %zu other job%s", extra->parents_left,
                               extra->parents_left == 1 ? "" : "s");
    if (seconds <= 0)
        return NULL;
    if (extra->attempts)
        return g_strdup_printf("attempt %" PRIu64 " failed; the next starts in %.1f s",
                               extra->attempts, seconds);
    return g_strdup_printf("it is delayed for another %.1f s", seconds);
}

char *kq_job_reason(kq_core *core, const kq_job *job)
{
    char *reason = job->extra ? own_obstacle(core, job->extra) : NULL;
    if (!reason && job->stream)
        reason = kq_stream_reason(core, job->stream);
    if (!reason)
        reason = kq_lane_obstacle(core, job);
    if (reason)
        return reason;
    if (job->stream && job->stream->rerun_count)
        return g_strdup("the stream's state is being rebuilt");
    return g_strdup(job->stream && !kq_stream_is_first(job) && !job->lane
                        ? "it waits for earlier jobs of its stream"
                        : "it waits its turn for a worker");
}
