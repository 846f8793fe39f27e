#include "broker/core/history.h"

#include "broker/core/apply.h"
#include "broker/core/kinship.h"

kq_status kq_job_status(const kq_core *core, uint64_t id)
{
    kq_status status = kq_ledger_job(core->ledger, id).status;
    return status == KQ_UNKNOWN && id > 0 && id <= core->totals.last_id ? KQ_PRUNED : status;
}

bool kq_job_check_present(const kq_core *core, uint64_t id, kq_error *err)
{
    kq_status status = kq_job_status(core, id);
    if (status == KQ_UNKNOWN)
        return kq_fail(err, KQ_ERR_NOT_FOUND, "there is no job %" PRIu64, id);
    return kq_status_is_present(status) ||
           kq_fail(err, KQ_ERR_NOT_FOUND, "job %" PRIu64 " was %s", id, kq_status_name(status));
}

void kq_forget_job(kq_core *core, const kq_accepted_event *job, kq_status mark)
{
    kq_version *version = core->versions->pdata[job->version];
    const char *name = version->signature->name;
    kq_status status = kq_ledger_job(core->ledger, job->id).status;
    kq_success *recent = &core->successes[job->id % KQ_RECENT_SUCCESSES];
    if (recent->id == job->id)
        recent->id = 0;
    if (job->key.size && kq_ledger_key(core->ledger, name, job->key) == job->id)
        kq_ledger_set_key(core->ledger, name, job->key, 0);
    kq_kinship_forgotten(core, job, status);
    kq_ledger_forget_job(core->ledger, job->id, mark);
    core->totals.counts[status]--;
    version->job_count--;
}

void kq_restate_reach(kq_core *core, kq_compacted_event reach)
{
    reach.last_id = core->totals.last_id;
    kq_emit(core, &(kq_event){KQ_EVENT_COMPACTED, .compacted = reach});
}
