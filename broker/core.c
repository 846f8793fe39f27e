#include "broker/core.h"

#include "broker/core/apply.h"
#include "broker/core/catalog.h"
#include "broker/core/dispatch.h"
#include "broker/core/health.h"
#include "broker/core/history.h"
#include "broker/core/jobs.h"
#include "broker/core/members.h"
#include "broker/core/outbox.h"
#include "broker/core/outcomes.h"
#include "broker/core/recovery.h"
#include "broker/core/streams.h"
#include "broker/core/workers.h"
#include "broker/requests/requests.h"
#include "broker/requests/waiters.h"
#include "common/huddle.h"
#include "common/log.h"

static void tick(kq_core *core, void *data G_GNUC_UNUSED)
{
    kq_workers_tick(core);
    kq_health_tick(core);
    kq_peers_sweep(core);
    if (core->scratch.alloc > 16 * KQ_MIB)
        kq_buffer_free(&core->scratch);
    kq_timer_set(core, &core->tick, core->now_us + core->options.heartbeat_us);
}

kq_core *kq_core_recover(kq_journal *journal, kq_index *index, const kq_core_options *options,
                         kq_error *err)
{
    kq_core *core = g_new0(kq_core, 1);
    core->journal = journal;
    core->ledger = kq_ledger_new(index);
    core->options = *options;
    core->room_bytes = UINT64_MAX;
    core->timers = g_sequence_new(NULL);
    core->tick.fire = tick;
    core->workers = g_ptr_array_new();
    kq_catalog_init(core);
    kq_jobs_init(core);
    kq_streams_init(core);
    kq_lanes_init(core);
    kq_outbox_init(core);
    if (kq_recover(core, err))
        return core;
    kq_core_free(core);
    return NULL;
}

void kq_core_free(kq_core *core)
{
    if (!core)
        return;
    kq_waiters_clear(core);
    kq_jobs_clear(core);
    kq_streams_clear(core);
    kq_workers_clear(core);
    kq_lanes_clear(core);
    kq_outbox_clear(core);
    kq_catalog_clear(core);
    g_sequence_free(core->timers);
    kq_ledger_free(core->ledger);
    kq_unpacker_free(&core->unpacker);
    kq_buffer_free(&core->scratch);
    g_free(core);
}

void kq_core_set_time(kq_core *core, int64_t clock_us, int64_t wall_us)
{
    core->now_us = MAX(core->now_us, clock_us + core->clock_offset_us);
    core->wall_us = wall_us;
}

void kq_core_start(kq_core *core, int64_t clock_us, int64_t wall_us)
{
    /* Only the wall clock can tell how long the broker was down. */
    int64_t downtime_us = core->totals.epoch ? MAX(wall_us - core->totals.wall_us, 0) : 0;
    core->clock_offset_us = core->totals.time_us + downtime_us - clock_us;
    kq_core_set_time(core, clock_us, wall_us);
    core->started_us = core->now_us;
    core->progress_us = core->now_us;
    kq_emit(core, &(kq_event){KQ_EVENT_EPOCH, .epoch.number = core->totals.epoch + 1});

    g_autoptr(GPtrArray) jobs = kq_roster_list(&core->jobs);
    for (guint i = 0; i < jobs->len; i++) {
        kq_job *job = jobs->pdata[i];
        if (job->running)
            kq_job_lose(core, job, "the broker stopped while it was running alone");
        kq_job_admit(core, job);
    }
    core->serving = true;
    kq_timer_set(core, &core->tick, core->now_us);
}

void kq_core_start_viewing(kq_core *core)
{
    const kq_totals *totals = &core->totals;
    core->wall_us = core->options.horizon.wall_us ? core->options.horizon.wall_us : totals->wall_us;
    core->now_us = totals->time_us + MAX(core->wall_us - totals->wall_us, 0);
    g_autoptr(GPtrArray) jobs = kq_roster_list(&core->jobs);
    for (guint i = 0; i < jobs->len; i++) {
        kq_job *job = jobs->pdata[i];
        if (job->has_parents)
            kq_job_admit(core, job);
    }
}

void kq_core_stop(kq_core *core)
{
    kq_workers_dismiss(core);
}

void kq_core_receive_from(kq_core *core, uint32_t member, kq_bytes address, kq_bytes head,
                          GBytes *frame)
{
    kq_peer *peer = kq_peer_get(core, address);
    core->heard_count++;
    kq_bytes data = {0};
    if (frame)
        data.data = g_bytes_get_data(frame, &data.size);
    kq_error err;
    kq_work message;
    peer->member = kq_numbered(core->members, member);
    kq_journal_offer(core->journal, frame);
    const kq_value *value = kq_unpack(&core->unpacker, head, &err);
    if (!value) {
        kq_requests_refuse(core, peer, &err);
    } else if (!kq_work_recognise(value)) {
        kq_requests_receive(core, peer, value, head.size, data);
    } else if (kq_peer_role(peer) == KQ_ROLE_PRODUCER) {
        kq_error_set(&err, KQ_ERR_DENIED,
                     "the key %s has the role producer, and cannot run a worker",
                     peer->member->name);
        kq_requests_refuse(core, peer, &err);
    } else if (kq_work_decode(&message, value, &err)) {
        kq_workers_receive(core, peer, &message, data);
    } else {
        kq_log(KQ_WARN, "a worker's message is malformed: %s", err.message);
    }
    kq_journal_offer(core->journal, NULL);
    kq_forms_trim(core);
}

void kq_core_unreachable(kq_core *core, kq_peer *peer)
{
    kq_workers_unreachable(core, peer);
    kq_waiters_drop(core, peer);
}

int64_t kq_core_step(kq_core *core)
{
    do {
        do
            kq_streams_review(core);
        while (kq_timers_fire_one(core));
        kq_dispatch(core);
    } while (core->stirred.head || kq_timers_next_us(core) <= core->now_us);
    kq_forms_trim(core);
    return kq_timers_next_us(core) - core->clock_offset_us;
}

void kq_core_checkpoint(kq_core *core)
{
    g_assert(kq_journal_open_bytes(core->journal) == 0);
    kq_freeze(core, kq_journal_end(core->journal));
}

uint64_t kq_core_owed_bytes(const kq_core *core)
{
    return core->owed_bytes;
}

void kq_core_set_room(kq_core *core, uint64_t room_bytes)
{
    core->room_bytes = room_bytes;
}

int64_t kq_core_time_us(const kq_core *core)
{
    return core->now_us;
}

bool kq_core_is_quiet(const kq_core *core)
{
    return core->jobs.count + core->held.length <= KQ_HUDDLE_JOBS &&
           core->queued_bytes + kq_journal_unsettled_bytes(core->journal) <= KQ_HUDDLE_BYTES;
}

bool kq_core_is_idle(const kq_core *core)
{
    return core->jobs.count == 0 && core->held.length <= 1;
}

uint64_t kq_core_activity(const kq_core *core)
{
    return 2 * core->totals.last_id - core->jobs.count;
}

void kq_core_restate(kq_core *core)
{
    kq_restate_reach(core, core->totals.reach);
}

kq_address kq_core_erased(const kq_core *core)
{
    return core->totals.reach.erased;
}
