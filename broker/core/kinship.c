#include "broker/core/kinship.h"

/* A failed job may be retried, and a stream's step run again. */
bool kq_kinship_holds(const kq_accepted_event *child, kq_status status)
{
    bool may_run_again = status == KQ_FAILED || (status == KQ_DONE && child->stream.size);
    return kq_status_is_pending(status) || (may_run_again && child->links.size);
}

/* The parents that it links to come first in its `after`. */
static void adjust(kq_core *core, const kq_accepted_event *child, kq_claims change)
{
    for (size_t i = 0; i < kq_id_count(child->after); i++) {
        uint64_t parent = kq_id_at(child->after, i);
        if (!kq_ledger_job(core->ledger, parent).accepted)
            continue;
        kq_claims claims = kq_ledger_claims(core->ledger, parent);
        claims.holds += change.holds;
        claims.links += i < kq_link_count(child->links) ? change.links : 0;
        claims.last_child = MAX(claims.last_child, change.last_child);
        claims.last_use = MAX(claims.last_use, change.last_use);
        kq_ledger_set_claims(core->ledger, parent, &claims);
    }
}

void kq_kinship_accepted(kq_core *core, const kq_accepted_event *child)
{
    if (child->after.size)
        adjust(core, child, (kq_claims){.holds = 1, .links = 1, .last_child = child->id});
}

void kq_kinship_finished(kq_core *core, const kq_accepted_event *child, const kq_event *finished)
{
    bool holds = kq_kinship_holds(child, (kq_status)finished->finished.status);
    adjust(core, child, (kq_claims){.holds = holds - 1, .last_use = finished->address});
}

void kq_kinship_forgotten(kq_core *core, const kq_accepted_event *child, kq_status status)
{
    adjust(core, child, (kq_claims){.holds = -kq_kinship_holds(child, status), .links = -1});
}
