#include "broker/core/rebuild.h"

#include "broker/core/fit.h"
#include "broker/core/jobs.h"
#include "broker/core/stream_events.h"
#include "broker/core/streams.h"
#include "common/log.h"

enum {
    MAX_FAILED_REBUILDS = 3
};

void kq_rebuild_refuse(kq_core *core, kq_stream *stream, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *reason = g_utf8_make_valid(text, -1);
    kq_log(KQ_ERROR, "stream %.*s is blocked: %s", KQ_TEXT(stream->name), reason);
    kq_stream_mark(core, stream, KQ_STREAM_DIVERGED, reason);
}

void kq_rebuild_failed(kq_core *core, kq_stream *stream, uint64_t job, const char *cause)
{
    if (++stream->failed_rebuilds >= MAX_FAILED_REBUILDS)
        kq_rebuild_refuse(core, stream, "job %" PRIu64 ": %s", job, cause);
}

/* The newest state event that is not known to be damaged; zeros stand for the stream's start. */
static bool find_base(kq_core *core, const kq_stream *stream, kq_state_event *base, kq_error *err)
{
    kq_address address = stream->record.last_state;
    for (unsigned passed = 0; address; passed++) {
        kq_event event;
        if (!kq_journal_read(core->journal, address, KQ_EVENT_STATE, &event, err))
            return false;
        *base = event.state;
        if (passed == stream->bad_snapshots)
            return true;
        if (base->origin != KQ_STATE_SNAPSHOT)
            return kq_fail(err, KQ_ERR_CORRUPT,
                           "the state at position %" PRIu64 " is damaged, and no steps lead to it",
                           base->position);
        address = base->previous;
    }
    *base = (kq_state_event){0};
    return true;
}

static bool load_base(kq_core *core, const kq_stream *stream, size_t state_bytes, kq_order *order,
                      kq_buffer *data, kq_error *err)
{
    kq_state_event base;
    if (!find_base(core, stream, &base, err))
        return false;
    order->flags |= base.bytes.size ? KQ_LOAD_BYTES : KQ_LOAD_INITIAL;
    if (base.bytes.size && base.bytes.size != state_bytes)
        return kq_fail(err, KQ_ERR_CORRUPT, "the snapshot has another size than the state");
    return kq_journal_load(core->journal, &base.bytes, kq_buffer_extend(data, base.bytes.size),
                           err);
}

bool kq_rebuild_load_base(kq_core *core, kq_stream *stream, size_t state_bytes, kq_order *order,
                          kq_buffer *data)
{
    kq_error err;
    if (load_base(core, stream, state_bytes, order, data, &err))
        return true;
    kq_log(KQ_ERROR, "stream %.*s: a snapshot is damaged, so an earlier one is tried: %s",
           KQ_TEXT(stream->name), err.message);
    stream->bad_snapshots++;
    kq_stream_break(core, stream);
    return false;
}

static kq_rerun *make_rerun(kq_core *core, const kq_finished_event *step, kq_error *err)
{
    kq_rerun rerun = {.platform = step->platform,
                      .position = step->position,
                      .outputs_digest = step->outputs.digest,
                      .state_after = step->state_after};
    kq_event accepted;
    if (!kq_journal_read(core->journal, step->accepted, KQ_EVENT_ACCEPTED, &accepted, err) ||
        !kq_job_init(core, &rerun.job, &accepted, err))
        return NULL;
    rerun.job.is_rerun = true;
    return g_memdup2(&rerun, sizeof rerun);
}

static bool crosses_platforms(const kq_stream *stream, const kq_rerun *earlier)
{
    const GList *next = earlier->job.stream_link.next;
    const kq_rerun *later = stream->rerun_count > 1 ? next->data : earlier;
    return !stream->record.adopting && later->job.form->version == earlier->job.form->version &&
           later->platform != earlier->platform;
}

/* Walks back along the chain of steps, putting each before the ones found so far. */
static bool queue_reruns(kq_core *core, kq_stream *stream, kq_error *err)
{
    kq_state_event base;
    if (!find_base(core, stream, &base, err))
        return false;
    kq_address address = stream->record.last_step;
    for (uint64_t position = stream->record.position; position > base.position; position--) {
        kq_event step;
        if (!kq_journal_read(core->journal, address, KQ_EVENT_FINISHED, &step, err))
            return false;
        kq_rerun *rerun = make_rerun(core, &step.finished, err);
        if (!rerun)
            return false;
        rerun->job.suspicion = stream->rebuild_solo ? KQ_SOLO : KQ_TRUSTED;
        kq_stream_add_job(core, stream, &rerun->job, true);
        if (crosses_platforms(stream, rerun))
            return kq_fail(err, KQ_ERR_CORRUPT,
                           "the snapshot at its change of platform, position %" PRIu64
                           ", is damaged",
                           position);
        address = step.finished.previous_step;
    }
    return true;
}

bool kq_rebuild_begin(kq_core *core, kq_stream *stream)
{
    kq_error err;
    if (queue_reruns(core, stream, &err))
        return true;
    kq_rebuild_refuse(core, stream, "%s", err.message);
    return false;
}

bool kq_rebuild_check(kq_core *core, kq_job *job, const kq_report *report, kq_bytes outputs,
                      const char *cause)
{
    const kq_rerun *rerun = (const kq_rerun *)job;
    kq_stream *stream = job->stream;
    bool same_state = report->state_after == rerun->state_after;
    if (report->verdict != KQ_VERDICT_DONE) {
        kq_rebuild_refuse(core, stream, "job %" PRIu64 " failed when it was run again: %s", job->id,
                          cause);
        return false;
    }
    if (!stream->record.adopting && (!same_state || kq_digest(outputs) != rerun->outputs_digest)) {
        kq_rebuild_refuse(core, stream,
                          "job %" PRIu64 " at position %" PRIu64
                          " gave %s when it was run again; accept that with `kernq streams adopt`",
                          job->id, rerun->position, same_state ? "other outputs" : "another state");
        return false;
    }
    if (stream->rerun_count == 1)
        stream->rebuild_solo = false;
    kq_job_leave_lease(job);
    kq_job_free(core, job);
    return true;
}
