#include "broker/core/apply.h"

#include "broker/core/catalog.h"
#include "broker/core/history.h"
#include "broker/core/jobs.h"
#include "broker/core/kinship.h"
#include "broker/core/streams.h"

/* What to make of an event about a job that is not unfinished. */
static bool pass_over(const kq_core *core, uint64_t id, kq_error *err)
{
    return kq_folds_gaps(core) ||
           kq_fail(err, KQ_ERR_CORRUPT, "job %" PRIu64 " is unknown or already finished", id);
}

static void move_job(kq_core *core, kq_job *job, kq_status status, kq_address last)
{
    core->totals.counts[job->running ? KQ_RUNNING : KQ_QUEUED]--;
    core->totals.counts[status]++;
    job->queue->running_count += (status == KQ_RUNNING) - job->running;
    job->running = status == KQ_RUNNING;
    kq_ledger_move_job(core->ledger, job->id, status, last);
}

static void save_and_stir(kq_core *core, kq_stream *stream)
{
    kq_stream_save(core, stream);
    kq_stream_stir(core, stream);
}

static void open_record(kq_core *core, kq_stream *stream, uint64_t version, kq_address address)
{
    if (stream->record.version != 0)
        return;
    stream->record = (kq_stream_record){.version = version, .since = address};
    save_and_stir(core, stream);
}

static void join_stream(kq_core *core, kq_job *job, const kq_accepted_event *accepted)
{
    kq_stream *stream = kq_stream_get(core, job->form->version, accepted->stream);
    open_record(core, stream, accepted->version, job->accepted);
    if (accepted->goes_first && accepted->retry_of == stream->record.blocked_by) {
        stream->record.blocked_by = 0;
        save_and_stir(core, stream);
    }
    kq_stream_add_job(core, stream, job, accepted->goes_first);
}

static kq_job *enter_job(kq_core *core, const kq_event *event, kq_error *err)
{
    const kq_accepted_event *accepted = &event->accepted;
    kq_job *job = kq_job_allocate(core);
    kq_queues_fill_gap(core, accepted->queue);
    if (!kq_job_init(core, job, event, err)) {
        g_free(job);
        return NULL;
    }
    if (accepted->delay_ms)
        kq_job_extend(job)->not_before_us = event->time_us + (int64_t)accepted->delay_ms * KQ_MS;
    if (accepted->deadline_ms)
        kq_job_extend(job)->deadline_us = event->time_us + (int64_t)accepted->deadline_ms * KQ_MS;
    kq_roster_add(&core->jobs, job->id, job);
    job->queue->job_count++;
    core->queued_bytes += job->inputs.size;
    core->owed_bytes += kq_form_owed_bytes(job->form);
    if (accepted->stream.size)
        join_stream(core, job, accepted);
    return job;
}

static bool apply_accepted(kq_core *core, const kq_event *event, kq_error *err)
{
    const kq_accepted_event *accepted = &event->accepted;
    if (accepted->id <= core->totals.last_id)
        return kq_fail(err, KQ_ERR_CORRUPT, "job %" PRIu64 " is out of order", accepted->id);
    kq_job *job = enter_job(core, event, err);
    if (!job)
        return false;
    core->totals.last_id = job->id;
    core->totals.counts[KQ_QUEUED]++;
    job->form->version->job_count++;
    kq_ledger_add_job(
        core->ledger, event,
        kq_tags_of(job->queue, job->form->version->family, accepted->stream, accepted->group));
    if (accepted->key.size)
        kq_ledger_set_key(core->ledger, job->form->version->signature->name, accepted->key,
                          job->id);
    if (accepted->retry_of && kq_ledger_job(core->ledger, accepted->retry_of).accepted)
        kq_ledger_set_retry(core->ledger, accepted->retry_of, job->id);
    kq_kinship_accepted(core, accepted);
    if (core->serving)
        kq_job_admit(core, job);
    return true;
}

static bool apply_leased(kq_core *core, const kq_leased_event *leased, kq_error *err)
{
    for (size_t i = 0; i < kq_id_count(leased->jobs); i++) {
        if (i + KQ_LOOKAHEAD_JOBS < kq_id_count(leased->jobs))
            kq_job_prefetch_entries(core, kq_id_at(leased->jobs, i + KQ_LOOKAHEAD_JOBS));
        kq_job *job = kq_job_find(core, kq_id_at(leased->jobs, i));
        if (job)
            move_job(core, job, KQ_RUNNING, 0);
        else if (!pass_over(core, kq_id_at(leased->jobs, i), err))
            return false;
    }
    return true;
}

static void note_return(kq_job *job, const kq_event *event)
{
    kq_job_extra *extra = kq_job_extend(job);
    job->suspicion = MIN(event->returned.suspicion, KQ_EXCLUSIVE);
    extra->attempts = event->returned.attempts;
    extra->spared = event->returned.spared;
    extra->not_before_us = event->returned.not_before_us;
    extra->returned = event->address;
}

static bool apply_returned(kq_core *core, const kq_event *event, kq_error *err)
{
    kq_job *job = kq_job_find(core, event->returned.id);
    if (!job)
        return pass_over(core, event->returned.id, err);
    move_job(core, job, KQ_QUEUED, event->address);
    note_return(job, event);
    kq_job_withdraw(core, job);
    if (core->serving)
        kq_job_schedule(core, job);
    return true;
}

static bool apply_step(kq_core *core, const kq_job *job, const kq_event *event, kq_error *err)
{
    const kq_finished_event *finished = &event->finished;
    kq_stream_record *record = &job->stream->record;
    if (finished->status == KQ_FAILED && !job->form->version->signature->skips_failures)
        record->blocked_by = job->id;
    if (finished->status == KQ_DONE) {
        bool follows = finished->position == record->position + 1 &&
                       (!record->has_digest || finished->state_before == record->digest);
        if (!follows && !kq_folds_gaps(core))
            return kq_fail(err, KQ_ERR_CORRUPT, "job %" PRIu64 " breaks its stream's chain",
                           job->id);
        record->version = job->form->version->number;
        record->position = finished->position;
        record->digest = finished->state_after;
        record->has_digest = true;
        record->last_step = event->address;
        record->adopting = false;
        if (job->form->layout->state.size == 0)
            record->state_position = record->position;
    }
    kq_stream_save(core, job->stream);
    return true;
}

static void remember_success(kq_core *core, const kq_job *job, const kq_finished_event *finished)
{
    kq_success *entry = &core->successes[job->id % KQ_RECENT_SUCCESSES];
    if (entry->form)
        kq_form_release(core, entry->form);
    *entry = (kq_success){job->id, job->seed, finished->attempts, finished->outputs,
                          kq_form_hold(core, job->form)};
}

static void release_parents(kq_core *core, const kq_job *job, const kq_event *finished)
{
    kq_event accepted;
    kq_error err; /* its parents then stay held, which is safe */
    if (job->has_parents &&
        kq_journal_read(core->journal, job->accepted, KQ_EVENT_ACCEPTED, &accepted, &err))
        kq_kinship_finished(core, &accepted.accepted, finished);
}

static void retire_job(kq_core *core, kq_job *job, const kq_event *finished)
{
    kq_status status = (kq_status)finished->finished.status;
    move_job(core, job, status, finished->address);
    job->queue->job_count--;
    core->queued_bytes -= job->inputs.size;
    core->owed_bytes -= kq_form_owed_bytes(job->form);
    release_parents(core, job, finished);
    kq_job_announce(core, job, status);
    kq_roster_remove(&core->jobs, job->id);
    kq_job_free(core, job);
}

static bool apply_finished(kq_core *core, const kq_event *event, kq_error *err)
{
    uint64_t status = event->finished.status;
    kq_job *job = kq_job_find(core, event->finished.id);
    if (!job)
        return pass_over(core, event->finished.id, err);
    if (status < KQ_DONE || status >= KQ_STATUS_COUNT)
        return kq_fail(err, KQ_ERR_CORRUPT, "job %" PRIu64 " has no valid outcome", job->id);
    if (job->stream && !apply_step(core, job, event, err))
        return false;
    if (status == KQ_DONE && core->serving)
        remember_success(core, job, &event->finished);
    retire_job(core, job, event);
    return true;
}

/* In a fold, a job may seem unfinished because its outcome has already left the files. */
static bool apply_erased(kq_core *core, const kq_event *event, kq_error *err)
{
    for (size_t i = 0; i < kq_id_count(event->erased.jobs); i++) {
        uint64_t id = kq_id_at(event->erased.jobs, i);
        kq_job *job = kq_job_find(core, id);
        kq_event accepted;
        if (job)
            retire_job(core, job,
                       &(kq_event){.address = event->address, .finished.status = KQ_CANCELLED});
        if (!kq_ledger_job(core->ledger, id).accepted)
            kq_ledger_forget_job(core->ledger, id, KQ_ERASED);
        else if (kq_job_read_acceptance(core, id, &accepted, err))
            kq_forget_job(core, &accepted.accepted, KQ_ERASED);
        else
            return false;
    }
    if (event->erased.extents.size)
        core->totals.reach.erased = event->address;
    return true;
}

static kq_stream *named_stream(kq_core *core, uint64_t number, kq_bytes name, kq_error *err)
{
    const kq_version *version = kq_numbered(core->versions, number);
    if (version && name.size > 0 && name.size <= KQ_MAX_LABEL_BYTES)
        return kq_stream_get(core, version, name);
    kq_error_set(err, KQ_ERR_CORRUPT, "it names no valid stream");
    return NULL;
}

static bool apply_state(kq_core *core, const kq_event *event, kq_error *err)
{
    const kq_state_event *state = &event->state;
    kq_stream *stream = named_stream(core, state->version, state->stream, err);
    if (!stream)
        return false;
    kq_stream_record *record = &stream->record;
    bool fits = state->position == record->position &&
                (state->origin != KQ_STATE_SNAPSHOT || state->digest == record->digest);
    if (!fits && !kq_folds_gaps(core))
        return kq_fail(err, KQ_ERR_CORRUPT, "the state is not where its stream stands");
    open_record(core, stream, state->version, event->address);
    record->position = state->position;
    record->version = state->version;
    record->digest = state->digest;
    record->has_digest = state->origin != KQ_STATE_RESET;
    record->last_state = event->address;
    record->state_position = state->position;
    record->diverged = 0;
    record->adopting = false;
    stream->bad_snapshots = 0;
    stream->broken |= state->origin == KQ_STATE_SET || state->origin == KQ_STATE_RESET;
    save_and_stir(core, stream);
    return true;
}

static bool apply_stream(kq_core *core, const kq_event *event, kq_error *err)
{
    kq_stream *stream = named_stream(core, event->stream.version, event->stream.stream, err);
    if (!stream)
        return false;
    uint64_t change = event->stream.change;
    if (change == KQ_STREAM_UNBLOCKED) {
        stream->record.blocked_by = 0;
    } else if (change == KQ_STREAM_CLOSED) {
        stream->record = (kq_stream_record){0};
    } else {
        stream->record.diverged = change == KQ_STREAM_DIVERGED ? event->address : 0;
        stream->record.adopting = change == KQ_STREAM_ADOPTING;
    }
    stream->broken |= change != KQ_STREAM_UNBLOCKED;
    stream->failed_rebuilds = 0;
    save_and_stir(core, stream);
    return true;
}

bool kq_apply_event(kq_core *core, const kq_event *event, kq_error *err)
{
    core->totals.time_us = MAX(core->totals.time_us, event->time_us);
    core->totals.wall_us = event->wall_us;
    core->totals.last_event = event->address;
    switch (event->type) {
    case KQ_EVENT_EPOCH:
        core->totals.epoch = event->epoch.number;
        return true;
    case KQ_EVENT_REQUEST:
        kq_ledger_set_request(core->ledger, &event->request);
        return true;
    case KQ_EVENT_ACCEPTED:
        return apply_accepted(core, event, err);
    case KQ_EVENT_LEASED:
        return apply_leased(core, &event->leased, err);
    case KQ_EVENT_RETURNED:
        return apply_returned(core, event, err);
    case KQ_EVENT_FINISHED:
        return apply_finished(core, event, err);
    case KQ_EVENT_ERASED:
        return apply_erased(core, event, err);
    case KQ_EVENT_COMPACTED:
        core->totals.reach = event->compacted;
        core->totals.last_id = MAX(core->totals.last_id, event->compacted.last_id);
        return true;
    case KQ_EVENT_STATE:
        return apply_state(core, event, err);
    case KQ_EVENT_STREAM:
        return apply_stream(core, event, err);
    default:
        return kq_catalog_apply(core, event, err);
    }
}

void kq_emit(kq_core *core, kq_event *event)
{
    kq_error err;
    event->time_us = core->now_us;
    event->wall_us = core->wall_us;
    kq_journal_append(core->journal, event);
    if (!kq_apply_event(core, event, &err))
        g_error("%s event: %s", kq_event_name(event->type), err.message);
}

bool kq_restore_job(kq_core *core, uint64_t id, kq_error *err)
{
    kq_job_entry entry = kq_ledger_job(core->ledger, id);
    kq_event event;
    if (!kq_journal_read(core->journal, entry.accepted, KQ_EVENT_ACCEPTED, &event, err))
        return false;
    kq_job *job = enter_job(core, &event, err);
    if (!job)
        return false;
    job->running = entry.status == KQ_RUNNING;
    job->queue->running_count += job->running;
    if (entry.last == 0)
        return true;
    if (!kq_journal_read(core->journal, entry.last, KQ_EVENT_RETURNED, &event, err))
        return false;
    note_return(job, &event);
    return true;
}
