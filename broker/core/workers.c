#include "broker/core/workers.h"

#include "broker/core/catalog.h"
#include "broker/core/fit.h"
#include "broker/core/leases.h"
#include "broker/core/outbox.h"
#include "broker/core/outcomes.h"
#include "broker/core/reports.h"
#include "broker/core/rope.h"
#include "broker/core/tenures.h"
#include "common/log.h"

kq_worker *kq_worker_find(const kq_core *core, uint64_t id)
{
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *worker = core->workers->pdata[i];
        if (worker->id == id)
            return worker;
    }
    return NULL;
}

static kq_worker *find_or_add(kq_core *core, const kq_peer *peer, uint64_t id)
{
    kq_worker *worker = kq_worker_find(core, id);
    if (!worker) {
        worker = g_new0(kq_worker, 1);
        worker->id = id;
        worker->member = peer->member;
        worker->fits = g_array_new(false, true, sizeof(kq_fit));
        g_ptr_array_add(core->workers, worker);
    }
    return worker;
}

static void free_worker(kq_core *core, kq_worker *worker)
{
    while (worker->leases.head)
        kq_lease_free(core, g_queue_pop_head(&worker->leases));
    if (worker->parking)
        kq_lease_free(core, worker->parking);
    kq_peer_release(worker->supervisor);
    kq_peer_release(worker->executor);
    kq_worker_forget_fits(worker);
    g_array_unref(worker->fits);
    kq_buffer_free(&worker->drops);
    kq_buffer_free(&worker->stats);
    kq_buffer_free(&worker->gauges);
    g_free(worker->host);
    g_free(worker->device);
    g_free(worker->fault);
    g_free(worker->description);
    g_free(worker);
}

void kq_workers_clear(kq_core *core)
{
    for (guint i = 0; i < core->workers->len; i++)
        free_worker(core, core->workers->pdata[i]);
    g_ptr_array_unref(core->workers);
}

static void replace_text(char **text, kq_bytes bytes)
{
    g_free(*text);
    *text = bytes.data ? kq_bytes_to_string(bytes) : NULL;
}

static void replace_peer(kq_peer **held, kq_peer *peer)
{
    kq_peer_release(*held);
    *held = peer ? kq_peer_hold(peer) : NULL;
}

/* ---- Losing an executor ---- */

static void lose_jobs(kq_core *core, const kq_lease *lease, const char *cause)
{
    for (guint i = 0; i < lease->slots->len; i++)
        if (kq_lease_slot(lease, i)->job)
            kq_job_lose(core, kq_lease_slot(lease, i)->job, cause);
}

static void blame_jobs(kq_core *core, const kq_lease *lease, const kq_blame *blame)
{
    g_autofree char *cause = kq_bytes_to_string(blame->cause);
    for (guint i = 0; i < lease->slots->len; i++) {
        kq_job *job = kq_lease_slot(lease, i)->job;
        if (job && job->id == blame->job)
            kq_job_charge(core, job, cause);
        else if (job && !blame->job)
            kq_job_suspect(core, job);
    }
}

/* With nothing on the device, the executor may still have died of reading its next batch. */
static void judge_crash(kq_core *core, const kq_worker *worker, const kq_blame *blame)
{
    if (blame->session != worker->session && worker->leases.head)
        lose_jobs(core, worker->leases.head->data, "the executor died before it could start it");
    for (const GList *link = worker->leases.head; link; link = link->next) {
        const kq_lease *lease = link->data;
        if (blame->grant == worker->grant && lease->number >= blame->first_lease &&
            lease->number <= blame->last_lease)
            blame_jobs(core, lease, blame);
    }
}

static void detach(kq_core *core, kq_worker *worker)
{
    while (worker->leases.head)
        kq_lease_close(core, worker->leases.head->data);
    kq_tenures_lose(core, worker);
    if (worker->parking)
        kq_lease_free(core, g_steal_pointer(&worker->parking));
    replace_peer(&worker->executor, NULL);
    worker->grant = 0;
    worker->dismissed = false;
}

static void remove_worker(kq_core *core, kq_worker *worker)
{
    detach(core, worker);
    g_ptr_array_remove(core->workers, worker);
    free_worker(core, worker);
}

void kq_workers_dismiss(kq_core *core)
{
    while (core->workers->len > 0)
        remove_worker(core, core->workers->pdata[0]);
}

void kq_workers_expel(kq_core *core, const kq_member *member)
{
    for (guint i = core->workers->len; i-- > 0;) {
        kq_worker *worker = core->workers->pdata[i];
        if (worker->member == member)
            remove_worker(core, worker);
    }
}

/* ---- Supervisors ---- */

static void send_pulse(kq_core *core, const kq_worker *worker)
{
    kq_work pulse = {KQ_WORK_PULSE, .pulse = {core->options.heartbeat_us, worker->draining}};
    if (worker->supervisor)
        kq_send_work(core, worker, &pulse, NULL, KQ_AT_ONCE);
}

void kq_worker_drain(kq_core *core, kq_worker *worker)
{
    worker->draining = true;
    send_pulse(core, worker);
}

static void take_heartbeat(kq_core *core, kq_peer *peer, kq_worker *worker,
                           const kq_heartbeat *beat)
{
    bool is_new = worker->supervisor != peer;
    if (beat->session < worker->newest_session)
        return;
    replace_peer(&worker->supervisor, peer);
    replace_text(&worker->host, beat->host);
    replace_text(&worker->device, beat->device);
    replace_text(&worker->fault, beat->session > worker->session ? beat->fault : (kq_bytes){0});
    worker->gauges.size = 0;
    kq_buffer_append(&worker->gauges, beat->gauges.data, beat->gauges.size);
    worker->pid = beat->pid;
    worker->executor_pid = beat->executor_pid;
    worker->newest_session = beat->session;
    worker->draining |= beat->draining;
    worker->missed = 0;
    if (beat->gone) {
        kq_log(KQ_INFO, "worker %" PRIu64 " has left", worker->id);
        remove_worker(core, worker);
    } else if (worker->fault && worker->executor) {
        kq_log(KQ_WARN, "worker %" PRIu64 " is set aside: %s", worker->id, worker->fault);
        detach(core, worker);
    } else if (is_new) {
        send_pulse(core, worker);
    }
}

/* Peers are read in turn, so after two rounds' worth of messages any heartbeat would have come. */
static bool silence_counts(kq_core *core)
{
    bool counts = !core->is_deaf || core->heard_count >= 2 * g_hash_table_size(core->peers);
    if (counts)
        core->heard_count = 0;
    return counts;
}

void kq_workers_tick(kq_core *core)
{
    unsigned missed = silence_counts(core);
    for (guint i = core->workers->len; i-- > 0;) {
        kq_worker *worker = core->workers->pdata[i];
        worker->missed += missed;
        if (worker->missed <= KQ_MISSED_HEARTBEATS) {
            send_pulse(core, worker);
            continue;
        }
        kq_log(KQ_WARN, "worker %" PRIu64 " is lost", worker->id);
        for (const GList *link = worker->leases.head; link; link = link->next)
            lose_jobs(core, link->data, "its worker vanished while running nothing else");
        remove_worker(core, worker);
    }
}

/* A closed connection is strong evidence, so two of these in a row are enough. */
void kq_workers_unreachable(kq_core *core, const kq_peer *peer)
{
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *worker = core->workers->pdata[i];
        if (worker->supervisor == peer)
            worker->missed += KQ_MISSED_HEARTBEATS / 2;
    }
}

void kq_core_set_deaf(kq_core *core, bool is_deaf)
{
    core->is_deaf = is_deaf;
}

/* ---- Executors ---- */

static void attach(kq_core *core, kq_worker *worker, const kq_hello *hello)
{
    worker->grant = core->totals.epoch << 32 | ++core->grant_count;
    worker->session = hello->session;
    worker->hello_number = 0;
    worker->credit = MAX(hello->credit, 1);
    worker->max_batch = MAX(hello->max_batch, 1);
    worker->max_streams = hello->max_streams;
    worker->max_state_bytes = hello->state_bytes;
    worker->memory_bytes = hello->memory_bytes ? hello->memory_bytes : UINT64_MAX;
    replace_text(&worker->fault, (kq_bytes){0});
    replace_text(&worker->description, hello->description.data ? hello->description : kq_text(""));
    kq_worker_forget_fits(worker);
    kq_log(KQ_INFO, "worker %" PRIu64 " is ready: %s", worker->id, worker->description);
}

static void take_hello(kq_core *core, kq_peer *peer, kq_worker *worker, const kq_hello *hello)
{
    if (hello->session < MAX(worker->session, worker->newest_session))
        return;
    if (worker->executor && hello->session > worker->session) {
        judge_crash(core, worker, &hello->blame);
        detach(core, worker);
    }
    if (!worker->executor)
        attach(core, worker, hello);
    if (hello->number <= worker->hello_number)
        return;
    replace_peer(&worker->executor, peer);
    worker->hello_number = hello->number;
    worker->stats.size = 0;
    kq_buffer_append(&worker->stats, hello->stats.data, hello->stats.size);
    kq_leases_send_roll(core, worker);
}

static void supply_pipeline(kq_core *core, const kq_worker *worker, kq_bytes content_id)
{
    const kq_version *version = kq_version_with_id(core, content_id);
    if (!version)
        return;
    kq_work message = {KQ_WORK_PIPELINE, .supply = {content_id, version->definition.size}};
    kq_rope data = {0};
    kq_error err;
    char *bytes = kq_rope_extend(&data, version->definition.size + version->weights.size);
    if (!kq_journal_load(core->journal, &version->definition, bytes, &err) ||
        !kq_journal_load(core->journal, &version->weights, bytes + version->definition.size,
                         &err)) {
        kq_error_prefix(&err, "pipeline %s is damaged", version->signature->name);
        kq_log(KQ_ERROR, "%s", err.message);
        message.supply.error = kq_text(err.message);
        kq_rope_retract(&data, data.size);
    }
    kq_send_work(core, worker, &message, kq_rope_finish(&data), KQ_AT_ONCE);
}

void kq_workers_receive(kq_core *core, kq_peer *peer, const kq_work *message, kq_bytes data)
{
    kq_worker *worker = kq_worker_find(core, message->worker);
    if (worker && worker->member != peer->member)
        return;
    bool is_current = worker && worker->executor && message->grant == worker->grant;
    if (message->type == KQ_WORK_HEARTBEAT)
        take_heartbeat(core, peer, find_or_add(core, peer, message->worker), &message->heartbeat);
    else if (message->type == KQ_WORK_HELLO)
        take_hello(core, peer, find_or_add(core, peer, message->worker), &message->hello);
    else if (message->type == KQ_WORK_RESULT && is_current)
        kq_reports_take(core, worker, &message->result, data);
    else if (message->type == KQ_WORK_FETCH && is_current)
        supply_pipeline(core, worker, message->supply.version);
}
