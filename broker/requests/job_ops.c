/* The ops on jobs that exist. */
#include "broker/core/apply.h"
#include "broker/core/catalog.h"
#include "broker/core/jobs.h"
#include "broker/core/outcomes.h"
#include "broker/core/stream_events.h"
#include "broker/core/streams.h"
#include "broker/requests/handlers.h"
#include "broker/requests/scope.h"
#include "broker/requests/waiters.h"

typedef struct {
    kq_list ids;
    uint64_t wait_ms;
    bool terse;
    bool frames;
} selection;

/* `cancel` and `retry` take only the first. */
static const kq_field selection_fields[] = {
    KQ_IDS_FIELD(selection),
    KQ_FIELD(selection, wait_ms, KQ_UINT, .max = KQ_MAX_MS),
    KQ_FIELD(selection, terse, KQ_FLAG),
    KQ_FIELD(selection, frames, KQ_FLAG),
};

static uint64_t *read_selection(kq_call *call, bool waits, selection *chosen, kq_error *err)
{
    kq_schema schema = {selection_fields, waits ? G_N_ELEMENTS(selection_fields) : 1};
    *chosen = (selection){0};
    if (!kq_record_read_map(schema, call->body, chosen, err) ||
        !kq_waiters_check_room(call->core, chosen->ids.count, err))
        return NULL;
    call->caller.is_terse = chosen->terse;
    call->caller.takes_frames = chosen->frames;
    return kq_call_read_ids(call, chosen->ids, "ids", err);
}

bool kq_handle_results(kq_call *call, kq_error *err)
{
    selection chosen;
    const uint64_t *ids = read_selection(call, true, &chosen, err);
    if (ids)
        kq_waiters_add(call, ids, chosen.ids.count, chosen.wait_ms);
    return ids != NULL;
}

/* A failed job keeps its outcome, but cancelling it lets its stream go on without it. */
static void give_up_failed(kq_core *core, uint64_t id, kq_address accepted)
{
    kq_event event;
    kq_error err;
    if (!kq_journal_read(core->journal, accepted, KQ_EVENT_ACCEPTED, &event, &err) ||
        event.accepted.stream.size == 0)
        return;
    const kq_version *version = core->versions->pdata[event.accepted.version];
    kq_stream *stream = kq_stream_get(core, version, event.accepted.stream);
    if (stream->record.blocked_by == id)
        kq_stream_mark(core, stream, KQ_STREAM_UNBLOCKED, NULL);
}

bool kq_handle_cancel(kq_call *call, kq_error *err)
{
    kq_core *core = call->core;
    selection chosen;
    const uint64_t *ids = read_selection(call, false, &chosen, err);
    if (!ids)
        return false;
    for (size_t i = 0; i < chosen.ids.count; i++) {
        if (kq_scope_hides(core, call->caller.peer, ids[i]))
            continue;
        kq_job_entry entry = kq_ledger_job(core->ledger, ids[i]);
        if (kq_status_is_pending(entry.status))
            kq_job_end(core, kq_job_find(core, ids[i]), KQ_CANCELLED, NULL);
        else if (entry.status == KQ_FAILED)
            give_up_failed(core, ids[i], entry.accepted);
    }
    kq_waiters_add(call, ids, chosen.ids.count, 0);
    return true;
}

static uint64_t latest_retry(kq_core *core, uint64_t id)
{
    for (uint64_t retry = id; retry; retry = kq_ledger_retry(core->ledger, id))
        id = retry;
    return id;
}

/* Parents that failed and were retried are replaced by their retries. */
static void follow_retries(kq_call *call, kq_accepted_event *job)
{
    uint64_t *parents = kq_call_allocate(call, job->after.size);
    kq_link *links = kq_call_allocate(call, job->links.size);
    for (size_t i = 0; i < kq_id_count(job->after); i++)
        parents[i] = latest_retry(call->core, kq_id_at(job->after, i));
    for (size_t i = 0; i < kq_link_count(job->links); i++) {
        links[i] = kq_link_at(job->links, i);
        links[i].job = latest_retry(call->core, links[i].job);
    }
    job->after.data = job->after.size ? parents : NULL;
    job->links.data = job->links.size ? links : NULL;
}

static bool read_retryable(kq_core *core, uint64_t id, kq_event *event, kq_error *err)
{
    kq_job_entry entry = kq_ledger_job(core->ledger, id);
    if (entry.status == KQ_DONE || kq_status_is_pending(entry.status))
        return kq_fail(err, KQ_ERR_CONFLICT,
                       "job %" PRIu64 " is %s; expected failed, cancelled or expired", id,
                       kq_status_name(entry.status));
    return kq_job_read_acceptance(core, id, event, err);
}

/* With inputs of its own the new job can outlive the old. If they are damaged, it fails as that. */
static void copy_inputs(kq_core *core, kq_accepted_event *job)
{
    kq_error err;
    core->scratch.size = 0;
    if (kq_journal_load(core->journal, &job->inputs,
                        kq_buffer_extend(&core->scratch, job->inputs.size), &err))
        job->inputs = kq_journal_store(core->journal, kq_buffer_bytes(&core->scratch));
}

static bool blocks_its_stream(kq_core *core, const kq_accepted_event *job)
{
    return job->stream.size && kq_stream_get(core, core->versions->pdata[job->version], job->stream)
                                       ->record.blocked_by == job->id;
}

/* The key stays with the old job. */
static uint64_t retry(kq_call *call, uint64_t id)
{
    kq_core *core = call->core;
    kq_event event;
    kq_error err;
    if (kq_ledger_retry(core->ledger, id) == 0 && read_retryable(core, id, &event, &err)) {
        kq_accepted_event *job = &event.accepted;
        job->goes_first = blocks_its_stream(core, job);
        job->id = core->totals.last_id + 1;
        job->retry_of = id;
        job->key = (kq_bytes){0};
        job->fingerprint = 0;
        job->delay_ms = 0;
        copy_inputs(core, job);
        follow_retries(call, job);
        kq_emit(core, &event);
    }
    return kq_ledger_retry(core->ledger, id);
}

/* A full queue does not refuse a retry, which may be just what lets a blocked stream drain. */
bool kq_handle_retry(kq_call *call, kq_error *err)
{
    selection chosen;
    uint64_t *ids = read_selection(call, false, &chosen, err);
    if (!ids)
        return false;
    for (size_t i = 0; i < chosen.ids.count; i++) {
        kq_event event;
        if (!kq_scope_check_job(call, ids[i], err) ||
            !read_retryable(call->core, ids[i], &event, err)) {
            call->job_at_fault = (int64_t)i;
            return false;
        }
    }
    for (size_t i = 0; i < chosen.ids.count; i++)
        ids[i] = retry(call, ids[i]);
    kq_pack_ids(kq_key(&call->reply, "ids"), ids, chosen.ids.count);
    return true;
}
