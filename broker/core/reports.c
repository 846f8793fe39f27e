#include "broker/core/reports.h"

#include "broker/core/dispatch.h"
#include "broker/core/jobs.h"
#include "broker/core/leases.h"
#include "broker/core/outcomes.h"
#include "broker/core/rebuild.h"
#include "broker/core/stream_events.h"
#include "broker/core/streams.h"
#include "broker/core/tenures.h"

enum {
    MAX_CAUSE_BYTES = 4096
};

/* One slot's part of a result. */
typedef struct {
    kq_report report;
    kq_bytes outputs;
    kq_bytes snapshot; /* empty unless one was ordered */
    char *cause;       /* NULL when done */
    uint64_t device_ns;
} answer;

static void record_failure(kq_core *core, kq_job *job, const char *error)
{
    kq_job_conclude(core, job,
                    &(kq_event){.finished = {.status = KQ_FAILED, .error = kq_text(error)}});
}

static bool record_success(kq_core *core, kq_job *job, const answer *got)
{
    kq_buffer *links = &core->scratch;
    kq_error err;
    links->size = 0;
    if (!kq_job_resolve_links(core, job, links, &err)) {
        kq_job_doom(core, job, g_strdup(err.message));
        return false;
    }
    kq_event event = {.finished = {.status = KQ_DONE, .device_ns = got->device_ns}};
    kq_finished_event *finished = &event.finished;
    finished->outputs = kq_journal_store(core->journal, got->outputs);
    if (job->has_links)
        finished->links = kq_buffer_bytes(links);
    if (job->stream) {
        finished->position = job->stream->record.position + 1;
        finished->state_before = got->report.state_before;
        finished->state_after = got->report.state_after;
        finished->previous_step = job->stream->record.last_step;
    }
    kq_job_conclude(core, job, &event);
    return true;
}

/* A failure leaves the state as it was, so the steps behind it stand if the stream goes on. */
static void take_failed_step(kq_core *core, kq_job *job, const answer *got)
{
    kq_stream *stream = job->stream;
    record_failure(core, job, got->cause);
    if (!stream->record.has_digest || stream->leaving ||
        (stream->record.blocked_by && !kq_stream_is_settled(stream)))
        kq_stream_break(core, stream);
}

static bool take_done_step(kq_core *core, kq_job *job, const answer *got)
{
    kq_stream *stream = job->stream;
    if (stream->record.has_digest && got->report.state_before != stream->record.digest) {
        kq_rebuild_failed(core, stream, job->id, "the device's state was not the journal's");
        return false;
    }
    stream->failed_rebuilds = 0;
    return record_success(core, job, got);
}

/* Results count only in the stream's order, on a state that nothing has put in doubt. A job that
 * is left in its slot is requeued when the lease closes, which breaks its stream. */
static void take_step(kq_core *core, const kq_slot *slot, const answer *got)
{
    kq_job *job = slot->job;
    kq_stream *stream = job->stream;
    uint32_t verdict = got->report.verdict;
    if (stream->broken || !kq_stream_is_first(job) || verdict == KQ_VERDICT_NO_STATE)
        return;
    bool moved = false;
    if (verdict == KQ_VERDICT_NO_ROOM)
        kq_job_charge(core, job, got->cause);
    else if (job->is_rerun)
        moved = kq_rebuild_check(core, job, &got->report, got->outputs, got->cause);
    else if (verdict == KQ_VERDICT_DONE)
        moved = take_done_step(core, job, got);
    else
        take_failed_step(core, job, got);
    if (moved && (slot->flags & KQ_SNAPSHOT))
        kq_stream_take_snapshot(core, stream, got->snapshot);
    if (moved && (slot->flags & KQ_RELEASE))
        kq_tenure_end(core, stream);
}

static void take_parked(kq_core *core, kq_stream *stream, const answer *got)
{
    if (stream->broken || !kq_stream_is_settled(stream) || got->report.verdict != KQ_VERDICT_DONE)
        return;
    kq_stream_take_snapshot(core, stream, got->snapshot);
    kq_tenure_end(core, stream);
}

static void take_answer(kq_core *core, const kq_slot *slot, const answer *got)
{
    if (slot->parked)
        take_parked(core, slot->parked, got);
    else if (!slot->job)
        return;
    else if (slot->job->stream)
        take_step(core, slot, got);
    else if (got->report.verdict == KQ_VERDICT_DONE)
        record_success(core, slot->job, got);
    else if (got->report.verdict == KQ_VERDICT_FAILED)
        record_failure(core, slot->job, got->cause);
    else
        kq_job_charge(core, slot->job, got->cause);
}

static char *cause_of(const kq_result *result, const kq_report *report)
{
    if (report->verdict == KQ_VERDICT_DONE)
        return NULL;
    if (report->cause >= result->causes.size)
        return g_strdup("the worker gave no cause");
    const char *text = (const char *)result->causes.data + report->cause;
    size_t room = MIN(result->causes.size - report->cause, (size_t)MAX_CAUSE_BYTES);
    return g_utf8_make_valid(text, (gssize)strnlen(text, room));
}

static void announce_payloads(kq_core *core, const kq_lease *lease, size_t output_bytes)
{
    g_autofree size_t *sizes = g_new(size_t, 2 * (size_t)lease->slots->len);
    size_t count = 0;
    for (guint i = 0; i < lease->slots->len; i++) {
        size_t snapshot_bytes = kq_slot_snapshot_bytes(kq_lease_slot(lease, i));
        if (output_bytes)
            sizes[count++] = output_bytes;
        if (snapshot_bytes)
            sizes[count++] = snapshot_bytes;
    }
    kq_journal_expect(core->journal, sizes, count);
}

/* First a job, and when that has come, what it leads to. */
static void prefetch_later_slots(kq_core *core, const kq_slot *slot)
{
    const kq_job *soon = slot[KQ_LOOKAHEAD_JOBS / 2].job;
    kq_job_prefetch(slot[KQ_LOOKAHEAD_JOBS].job);
    if (!soon)
        return;
    kq_job_prefetch_stream(soon);
    kq_job_prefetch_entries(core, soon->id);
    kq_prefetch(&core->successes[soon->id % KQ_RECENT_SUCCESSES], sizeof(kq_success));
}

static void take_answers(kq_core *core, kq_lease *lease, const kq_result *result, kq_bytes data)
{
    size_t output_bytes = lease->form ? lease->form->layout->outputs.size : 0;
    size_t offset = 0;
    announce_payloads(core, lease, output_bytes);
    for (guint i = 0; i < lease->slots->len; i++) {
        const kq_slot *slot = kq_lease_slot(lease, i);
        if (i + KQ_LOOKAHEAD_JOBS < lease->slots->len)
            prefetch_later_slots(core, slot);
        size_t snapshot_bytes = kq_slot_snapshot_bytes(slot);
        answer got = {.outputs = kq_bytes_slice(data, offset, output_bytes),
                      .snapshot = kq_bytes_slice(data, offset + output_bytes, snapshot_bytes),
                      .device_ns = result->device_ns / lease->slots->len};
        memcpy(&got.report, (const char *)result->reports.data + i * sizeof got.report,
               sizeof got.report);
        got.cause = cause_of(result, &got.report);
        take_answer(core, slot, &got);
        g_free(got.cause);
        offset += output_bytes + snapshot_bytes;
    }
}

void kq_reports_take(kq_core *core, kq_worker *worker, const kq_result *result, kq_bytes data)
{
    const GList *link = worker->leases.head;
    while (link && ((const kq_lease *)link->data)->number != result->lease)
        link = link->next;
    if (!link)
        return;
    kq_lease *lease = link->data;
    if (result->reports.size == lease->slots->len * sizeof(kq_report) &&
        data.size == lease->result_bytes) {
        if (lease->form)
            kq_dispatch_account(lease, result->device_ns);
        core->progress_us = core->now_us;
        take_answers(core, lease, result, data);
    }
    kq_lease_close(core, lease);
}
