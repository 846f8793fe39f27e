#include "broker/requests/summary.h"

#include "broker/core/jobs.h"
#include "broker/requests/events.h"
#include "broker/requests/reasons.h"
#include "broker/requests/scope.h"

static void summarise_unfinished(kq_core *core, const kq_job *job, kq_collection *map)
{
    g_autofree char *reason = job->running ? NULL : kq_job_reason(core, job);
    kq_pack_uint(kq_key(map, "attempts"), kq_job_attempts(job));
    kq_put_span_ms(map, "elapsed_ms", core->now_us - job->accepted_us);
    kq_put_text(map, "reason", kq_text(reason));
}

bool kq_summarise_job(const kq_call *call, const kq_event *accepted, kq_collection *map,
                      kq_error *err)
{
    kq_core *core = call->core;
    uint64_t id = accepted->accepted.id;
    kq_job_entry entry = kq_ledger_job(core->ledger, id);
    kq_pack_uint(kq_key(map, "id"), id);
    kq_pack_string(kq_key(map, "status"), kq_status_name(entry.status));
    kq_describe_labels(call, &accepted->accepted, map);
    kq_pack_int(kq_key(map, "accepted_ms"), accepted->wall_us / KQ_MS);
    if (kq_status_is_pending(entry.status)) {
        summarise_unfinished(core, kq_job_find(core, id), map);
        return true;
    }
    kq_event outcome;
    if (!kq_journal_read(core->journal, entry.last, KQ_EVENT_FINISHED, &outcome, err))
        return false;
    kq_pack_uint(kq_key(map, "attempts"), outcome.finished.attempts);
    kq_put_span_ms(map, "elapsed_ms", outcome.time_us - accepted->time_us);
    kq_put_text(map, "error", outcome.finished.error);
    kq_put_nonzero(map, "retried_as", kq_ledger_retry(core->ledger, id));
    return true;
}

void kq_identify_job(const kq_call *call, const kq_accepted_event *job, kq_collection *map)
{
    const kq_core *core = call->core;
    const kq_version *version = core->versions->pdata[job->version];
    kq_pack_uint(kq_key(map, "id"), job->id);
    kq_pack_string(kq_key(map, "pipeline"), version->signature->name);
    kq_put_text(map, "key", kq_scope_unqualify(call->caller.peer, job->key));
    kq_put_nonzero(map, "retried_as", kq_ledger_retry(core->ledger, job->id));
}
