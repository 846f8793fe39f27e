#include "broker/core/outcomes.h"

#include "broker/core/apply.h"
#include "broker/core/fit.h"
#include "broker/core/jobs.h"
#include "broker/core/rebuild.h"
#include "common/log.h"

#define FIRST_BACKOFF_US (100 * KQ_MS)
#define MAX_BACKOFF_US (60 * KQ_SECOND)
#define ASIDE_US (60 * KQ_SECOND)

enum {
    MAX_STRIKES = 3,
    MAX_CAUSE_BYTES = 1024
};

static void emit_finished(kq_core *core, kq_job *job, kq_event *event)
{
    event->type = KQ_EVENT_FINISHED;
    event->finished.id = job->id;
    event->finished.accepted = job->accepted;
    event->finished.returned = job->extra ? job->extra->returned : 0;
    kq_emit(core, event);
}

void kq_job_end(kq_core *core, kq_job *job, kq_status status, const char *error)
{
    kq_event event = {.finished = {.status = status,
                                   .attempts = kq_job_attempts(job),
                                   .lease = job->lease ? job->lease->event : 0,
                                   .error = kq_text(error)}};
    emit_finished(core, job, &event);
}

/* A job that failed on one worker and passes on another counts against the first. */
static void strike(kq_core *core, uint64_t worker_id)
{
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *worker = core->workers->pdata[i];
        if (worker->id != worker_id || ++worker->strikes < MAX_STRIKES)
            continue;
        if (worker->aside_until_us <= core->now_us)
            kq_log(KQ_WARN, "worker %" PRIu64 " is set aside: it fails jobs that pass elsewhere",
                   worker->id);
        worker->aside_until_us = core->now_us + ASIDE_US;
    }
}

void kq_job_conclude(kq_core *core, kq_job *job, kq_event *event)
{
    kq_worker *worker = job->lease->worker;
    kq_finished_event *finished = &event->finished;
    finished->attempts = kq_job_attempts(job) + 1;
    finished->lease = job->lease->event;
    finished->platform = kq_worker_fit(core, worker, job->form->version)->platform;
    if (finished->status == KQ_DONE) {
        if (job->extra && job->extra->avoid && job->extra->avoid != worker->id)
            strike(core, job->extra->avoid);
        worker->strikes = 0;
        worker->done++;
    }
    kq_histogram_add(&core->meters.latency_us, core->now_us - job->accepted_us);
    kq_job_leave_lease(job);
    emit_finished(core, job, event);
}

static kq_returned_event return_of(const kq_job *job)
{
    return (kq_returned_event){.id = job->id,
                               .attempts = kq_job_attempts(job),
                               .suspicion = job->suspicion,
                               .spared = job->extra && job->extra->spared,
                               .lease = job->lease ? job->lease->event : 0,
                               .previous = job->extra ? job->extra->returned : 0};
}

static void emit_returned(kq_core *core, kq_job *job, const kq_returned_event *returned)
{
    if (job->is_rerun)
        kq_job_withdraw(core, job);
    else
        kq_emit(core, &(kq_event){KQ_EVENT_RETURNED, .returned = *returned});
}

void kq_job_requeue(kq_core *core, kq_job *job)
{
    kq_returned_event returned = return_of(job);
    emit_returned(core, job, &returned);
}

void kq_job_suspect(kq_core *core, kq_job *job)
{
    kq_returned_event returned = return_of(job);
    returned.suspicion = MAX(returned.suspicion, KQ_SOLO);
    if (job->is_rerun)
        job->stream->rebuild_solo = true;
    emit_returned(core, job, &returned);
}

void kq_job_lose(kq_core *core, kq_job *job, const char *cause)
{
    kq_returned_event returned = return_of(job);
    returned.suspicion++;
    if (job->suspicion == KQ_EXCLUSIVE)
        kq_job_charge(core, job, cause);
    else
        emit_returned(core, job, &returned);
}

char *kq_job_causes(kq_core *core, const kq_job *job)
{
    GString *text = g_string_new(NULL);
    kq_event event;
    kq_error err;
    kq_address address = job->extra->returned;
    while (address && kq_journal_read(core->journal, address, KQ_EVENT_RETURNED, &event, &err)) {
        const kq_returned_event *returned = &event.returned;
        g_autofree char *line = g_strdup_printf("attempt %" PRIu64 ": %.*s%s", returned->attempts,
                                                KQ_TEXT(returned->cause), text->len ? "; " : "");
        if (returned->cause.data)
            g_string_prepend(text, line);
        address = returned->previous;
    }
    return g_string_free(text, false);
}

/* The first failure could be the worker's, so it is free if another worker can settle that. */
static bool deserves_sparing(kq_core *core, kq_job *job)
{
    if (!job->lease)
        return false;
    kq_job_extra *extra = kq_job_extend(job);
    kq_route elsewhere = {.version = job->form->version, .avoid = job->lease->worker->id};
    if (extra->spared || kq_route_worker_count(core, &elsewhere) == 0)
        return false;
    extra->avoid = elsewhere.avoid;
    return true;
}

void kq_job_charge(kq_core *core, kq_job *job, const char *cause)
{
    if (job->is_rerun) {
        kq_rebuild_failed(core, job->stream, job->id, cause);
        kq_job_suspect(core, job);
        return;
    }
    kq_returned_event returned = return_of(job);
    returned.suspicion = MAX(returned.suspicion, KQ_SOLO);
    if (deserves_sparing(core, job)) {
        returned.spared = true;
        emit_returned(core, job, &returned);
        return;
    }
    g_autofree char *text = g_utf8_make_valid(cause, (gssize)strnlen(cause, MAX_CAUSE_BYTES));
    returned.cause = kq_text(text);
    returned.not_before_us =
        core->now_us + MIN(FIRST_BACKOFF_US << MIN(returned.attempts, 16), MAX_BACKOFF_US);
    returned.attempts++;
    kq_log(KQ_WARN, "job %" PRIu64 ", attempt %" PRIu64 ": %s", job->id, returned.attempts, text);
    emit_returned(core, job, &returned);
}
