#include "broker/core/dispatch.h"

#include "broker/core/apply.h"
#include "broker/core/catalog.h"
#include "broker/core/fit.h"
#include "broker/core/jobs.h"
#include "broker/core/leases.h"
#include "broker/core/rebuild.h"
#include "broker/core/rope.h"
#include "broker/core/streams.h"
#include "broker/core/tenures.h"

/* A worker holds enough work to hide the round trip and no more, since what it holds cannot be
 * overtaken by a more urgent job or go to another worker. */
#define LEASE_NS 100e6        /* the device time that a full lease aims at */
#define SHORT_NS 10e6         /* with less than this in hand, a worker may hold all its credit */
#define WORTH_SHARING_NS 1e6  /* less work than this is not split among workers */
#define UNKNOWN_JOB_NS 12.5e6 /* makes a version's first lease eight jobs */
#define OVERDUE_US (300 * KQ_MS)

enum {
    MAX_SOLO_JOBS = 64,
    MAX_CREDIT = 8
};

typedef struct {
    kq_core *core;
    kq_lease *lease;
    size_t limit;
    kq_buffer orders;
    kq_buffer ids;   /* of the jobs that are not reruns */
    kq_buffer state; /* of the job in hand */
    kq_rope data;
} filler;

static double job_ns(const kq_version *version)
{
    return version->job_ns > 0 ? version->job_ns : UNKNOWN_JOB_NS;
}

void kq_dispatch_account(kq_lease *lease, uint64_t device_ns)
{
    kq_version *version = lease->form->version;
    double spent_ns = MAX(device_ns, 1);
    double each_ns = spent_ns / lease->slots->len;
    lease->queue->spent_ns += (spent_ns - lease->estimate_ns) / lease->queue->weight;
    lease->queue->device_ns += device_ns;
    lease->worker->device_ns += device_ns;
    version->job_ns = version->job_ns > 0 ? (version->job_ns + each_ns) / 2 : each_ns;
    if (version->quickest_ns == 0 || spent_ns < version->quickest_ns)
        version->quickest_ns = spent_ns;
}

/* ---- Filling a lease ---- */

static bool load_inputs(filler *fill, kq_job *job)
{
    kq_core *core = fill->core;
    kq_buffer *links = &core->scratch;
    kq_error err;
    links->size = 0;
    void *inputs = kq_rope_extend(&fill->data, job->form->layout->inputs.size);
    if (kq_job_resolve_links(core, job, links, &err) &&
        kq_journal_load_inputs(core->journal, &job->inputs, kq_buffer_bytes(links), inputs, &err))
        return true;
    kq_rope_retract(&fill->data, job->form->layout->inputs.size);
    kq_error_prefix(&err, "the inputs of job %" PRIu64 " are damaged", job->id);
    if (job->is_rerun)
        kq_rebuild_refuse(core, job->stream, "%s", err.message);
    else
        kq_job_doom(core, job, g_strdup(err.message));
    return false;
}

/* Adds the job's inputs and any state that goes with them, or else nothing. */
static bool add_data(filler *fill, kq_job *job, kq_order *order)
{
    kq_bytes inputs;
    GBytes *owner =
        job->has_links ? NULL : kq_journal_view(fill->core->journal, &job->inputs, &inputs);
    if (!owner && !load_inputs(fill, job))
        return false;
    fill->state.size = 0;
    if (job->stream &&
        !kq_stream_dispatch(fill->core, job, fill->lease->worker, order, &fill->state)) {
        kq_rope_retract(&fill->data, owner ? 0 : job->form->layout->inputs.size);
        return false;
    }
    if (owner)
        kq_rope_share(&fill->data, owner, inputs);
    if (fill->state.size)
        memcpy(kq_rope_extend(&fill->data, fill->state.size), fill->state.data, fill->state.size);
    return true;
}

static void take_job(filler *fill, kq_job *job)
{
    kq_lease *lease = fill->lease;
    kq_order *order = kq_buffer_extend(&fill->orders, sizeof *order);
    *order = (kq_order){.id = job->id, .seed = job->seed, .timeout_ms = job->timeout_ms};
    kq_lanes_remove(fill->core, job);
    if (!add_data(fill, job, order)) {
        fill->orders.size -= sizeof *order;
        return;
    }
    job->lease = lease;
    job->slot = (uint16_t)lease->slots->len;
    kq_lease_add_slot(
        lease, (kq_slot){.job = job, .flags = order->flags, .state_bytes = order->state_bytes});
    if (job->is_rerun)
        return;
    kq_buffer_append(&fill->ids, &job->id, sizeof job->id);
    kq_histogram_add(&fill->core->meters.wait_us, fill->core->now_us - job->accepted_us);
}

static void prefetch_next_in_lane(const kq_job *job)
{
    const kq_job *next = KQ_JOB_OF(job->lane_link.next, lane_link);
    if (!next)
        return;
    kq_job_prefetch(KQ_JOB_OF(next->lane_link.next, lane_link));
    kq_job_prefetch_stream(next);
}

static void take_from(filler *fill, const kq_lane_key *key, size_t count)
{
    const kq_lease *lease = fill->lease;
    for (; count > 0 && lease->slots->len < fill->limit; count--) {
        kq_job *job = kq_lanes_first(fill->core, key);
        if (!job || fill->data.size + lease->result_bytes >= KQ_LEASE_BYTES)
            break;
        prefetch_next_in_lane(job);
        take_job(fill, job);
    }
    kq_lanes_rerank(fill->core, key);
}

static size_t lease_limit(const kq_worker *worker, const kq_lane_key *key)
{
    const kq_version *version = key->route.version;
    if (key->suspicion == KQ_EXCLUSIVE || !version->signature->batches)
        return 1;
    /* Twice the quickest lease lets a batch grow where a lone job leaves the device half idle. */
    double affordable = MAX(LEASE_NS, 2 * version->quickest_ns) / job_ns(version);
    size_t most =
        key->suspicion == KQ_SOLO ? MIN(worker->max_batch, MAX_SOLO_JOBS) : worker->max_batch;
    return (size_t)CLAMP(affordable, 1, most);
}

static size_t fair_share(kq_core *core, const kq_lane_key *key)
{
    size_t waiting = kq_lanes_count(core, key);
    double trivial = WORTH_SHARING_NS / job_ns(key->route.version);
    if (waiting <= trivial)
        return waiting;
    size_t takers = MAX(kq_route_worker_count(core, &key->route), 1);
    return MAX((waiting + takers - 1) / takers, (size_t)trivial);
}

/* Taking a stream's job puts its next one at the back of the worker's own lane. So that lane is
 * drained last, and gives rounds in which each stream appears once. */
static void take_jobs(filler *fill, const kq_lane_key *chosen)
{
    kq_lane_key shared = *chosen;
    kq_lane_key own = *chosen;
    shared.route.owner = NULL;
    if (fill->lease->worker->memory_bytes >= chosen->form->least_bytes)
        shared.route.least_bytes = chosen->form->least_bytes;
    own.route =
        (kq_route){chosen->route.queue, chosen->route.version, .owner = fill->lease->worker};
    size_t own_count = kq_lanes_count(fill->core, &own);
    size_t kept = MIN(own_count, chosen->route.owner ? (fill->limit + 1) / 2 : fill->limit / 2);
    size_t count = MIN(fair_share(fill->core, &shared), fill->limit - kept);

    size_t expected = MIN(count + own_count, fill->limit);
    fill->data.expected_size = MIN(expected * chosen->form->layout->inputs.size, KQ_LEASE_BYTES);
    kq_buffer_reserve(&fill->orders, expected * sizeof(kq_order));
    kq_buffer_reserve(&fill->ids, expected * sizeof(uint64_t));
    take_from(fill, &shared, count);
    take_from(fill, &own, SIZE_MAX);
}

static void grant(filler *fill)
{
    kq_core *core = fill->core;
    kq_lease *lease = fill->lease;
    kq_event event = {KQ_EVENT_LEASED, .leased = {.number = core->last_serial + 1,
                                                  .worker = lease->worker->id,
                                                  .jobs = kq_buffer_bytes(&fill->ids)}};
    if (fill->ids.size)
        kq_emit(core, &event);
    kq_histogram_add(&core->meters.batch_jobs, lease->slots->len);
    kq_worker_fit(core, lease->worker, lease->form->version)->is_loaded = true;
    lease->event = event.address;
    lease->estimate_ns = lease->slots->len * job_ns(lease->form->version);
    lease->queue->last_lease = event.leased.number;
    core->spent_ns = MAX(core->spent_ns, lease->queue->spent_ns);
    lease->queue->spent_ns = core->spent_ns + lease->estimate_ns / lease->queue->weight;
    kq_lease_send(core, lease, kq_buffer_bytes(&fill->orders), kq_rope_finish(&fill->data));
}

static void lease_from(kq_core *core, kq_worker *worker, const kq_lane_key *key)
{
    filler fill = {.core = core, .lease = kq_lease_new(worker), .limit = lease_limit(worker, key)};
    fill.lease->form = kq_form_hold(core, key->form);
    fill.lease->queue = key->route.queue;
    fill.lease->suspicion = key->suspicion;
    take_jobs(&fill, key);
    if (fill.lease->slots->len > 0)
        grant(&fill);
    else
        kq_lease_free(core, fill.lease);
    kq_buffer_free(&fill.orders);
    kq_buffer_free(&fill.ids);
    kq_buffer_free(&fill.state);
    kq_buffer_free(&fill.data.copies);
}

/* ---- Choosing workers ---- */

static bool is_overdue(const kq_core *core, const kq_worker *worker)
{
    return worker->leases.length > 0 && core->now_us - worker->progress_us > OVERDUE_US;
}

static bool wants_work(const kq_core *core, const kq_worker *worker)
{
    double held_ns = 0;
    for (const GList *link = worker->leases.head; link; link = link->next) {
        const kq_lease *lease = link->data;
        if (lease->suspicion == KQ_EXCLUSIVE)
            return false;
        held_ns += lease->estimate_ns;
    }
    return kq_worker_is_ready(core, worker) && worker->leases.length < worker->credit &&
           !is_overdue(core, worker) &&
           held_ns <= (worker->leases.length < 2 ? 2 * LEASE_NS : SHORT_NS);
}

static void offer_work(kq_core *core, kq_worker *worker, bool only_if_loaded)
{
    kq_lane_key key;
    if (!wants_work(core, worker) || !kq_lanes_choose(core, worker, &key))
        return;
    if ((key.suspicion != KQ_EXCLUSIVE || worker->leases.length == 0) &&
        (!only_if_loaded || kq_worker_fit(core, worker, key.route.version)->is_loaded))
        lease_from(core, worker, &key);
}

static void offer_round(kq_core *core, guint held, bool only_if_loaded)
{
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *worker = core->workers->pdata[i];
        if (worker->leases.length == held)
            offer_work(core, worker, only_if_loaded);
    }
}

static bool could_move(kq_core *core, const kq_lease *lease, kq_worker *idle)
{
    for (guint i = 0; i < lease->slots->len; i++) {
        const kq_job *job = kq_lease_slot(lease, i)->job;
        if (job && job->stream)
            return false;
    }
    return lease->form && !lease->queue->paused &&
           kq_worker_fit(core, idle, lease->form->version)->platform;
}

/* Takes back a lease that is stuck behind a slow one, for a worker with nothing to do. */
static void relieve(kq_core *core, kq_worker *stuck)
{
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *idle = core->workers->pdata[i];
        kq_lease *last = g_queue_peek_tail(&stuck->leases);
        if (idle->leases.length == 0 && kq_worker_is_ready(core, idle) &&
            could_move(core, last, idle)) {
            kq_lease_close(core, last);
            kq_leases_send_roll(core, stuck);
            return;
        }
    }
}

static void look_after(kq_core *core, kq_worker *worker)
{
    kq_tenures_evict(core, worker);
    kq_leases_flush(core, worker);
    if (worker->leases.length > 1 && is_overdue(core, worker))
        relieve(core, worker);
    if (worker->draining && !worker->dismissed && worker->leases.length == 0 &&
        kq_tenure_count(worker) == 0) {
        worker->dismissed = true;
        kq_leases_send_roll(core, worker);
    }
}

void kq_dispatch(kq_core *core)
{
    /* The workers that hold least are served first, and of those, the ones that need no weights. */
    for (guint held = 0; held < MAX_CREDIT && g_hash_table_size(core->routes) > 0; held++) {
        offer_round(core, held, true);
        offer_round(core, held, false);
    }
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *worker = core->workers->pdata[i];
        if (worker->executor)
            look_after(core, worker);
    }
}
