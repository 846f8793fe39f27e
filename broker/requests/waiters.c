#include "broker/requests/waiters.h"

#include "broker/core/jobs.h"
#include "broker/core/outbox.h"
#include "broker/requests/results.h"
#include "broker/requests/scope.h"

#define STALL_POLL_US (2 * KQ_MS)

enum {
    MAX_WAITING_IDS = 1 << 24,
    IDS_PER_WAITER = 32 /* the cost of a waiter itself */
};

typedef struct {
    kq_pending pending;
    kq_timer progress; /* set off by the job that it watches */
    kq_timer deadline;
    GList stalled_link; /* its data is set while it is in the peer's `stalled` */
    size_t unsure;      /* the ids from here on are final; the one before is watched */
    size_t count;
    uint64_t ids[];
} waiter;

void kq_pending_begin(kq_pending *pending, kq_call *call)
{
    pending->caller = kq_caller_copy(&call->caller);
    pending->link = (GList){.data = pending};
    g_queue_push_tail_link(&call->caller.peer->waiters, &pending->link);
    call->answered_later = true;
}

void kq_pending_end(kq_pending *pending)
{
    g_queue_unlink(&pending->caller.peer->waiters, &pending->link);
    kq_caller_clear(&pending->caller);
}

static void stop_watching(kq_core *core, waiter *waiting)
{
    if (waiting->unsure > 0)
        kq_job_unwatch(core, waiting->ids[waiting->unsure - 1], &waiting->progress);
    waiting->unsure = 0;
    kq_timer_cancel(&waiting->progress);
    kq_timer_cancel(&waiting->deadline);
}

static void drop(kq_core *core, kq_pending *pending)
{
    waiter *waiting = (waiter *)pending;
    kq_peer *peer = pending->caller.peer;
    stop_watching(core, waiting);
    if (waiting->stalled_link.data)
        g_queue_unlink(&peer->stalled, &waiting->stalled_link);
    if (peer->stalled.length == 0)
        kq_timer_cancel(&peer->retry);
    core->waiting_ids -= waiting->count + IDS_PER_WAITER;
    kq_pending_end(pending);
    g_free(waiting);
}

static void answer_stalled(kq_core *core, void *data)
{
    kq_peer *peer = data;
    while (peer->stalled.head && kq_peer_has_room(peer)) {
        waiter *waiting = peer->stalled.head->data;
        kq_results_reply(core, &waiting->pending.caller, waiting->ids, waiting->count);
        drop(core, &waiting->pending);
    }
    if (peer->stalled.head)
        kq_timer_set(core, &peer->retry, core->now_us + STALL_POLL_US);
}

static void answer(kq_core *core, void *data)
{
    waiter *waiting = data;
    kq_peer *peer = waiting->pending.caller.peer;
    stop_watching(core, waiting);
    waiting->stalled_link.data = waiting;
    g_queue_push_tail_link(&peer->stalled, &waiting->stalled_link);
    peer->retry.fire = answer_stalled;
    peer->retry.data = peer;
    answer_stalled(core, peer);
}

/* Jobs mostly finish in order, so watching the last unfinished one mostly takes one look. */
static void watch_next(kq_core *core, void *data)
{
    waiter *waiting = data;
    for (; waiting->unsure > 0; waiting->unsure--) {
        uint64_t id = waiting->ids[waiting->unsure - 1];
        if (kq_status_is_pending(kq_ledger_job(core->ledger, id).status) &&
            !kq_scope_hides(core, waiting->pending.caller.peer, id)) {
            kq_job_watch(core, kq_job_find(core, id), &waiting->progress);
            return;
        }
    }
    answer(core, waiting);
}

bool kq_waiters_check_room(const kq_core *core, size_t count, kq_error *err)
{
    return core->waiting_ids + count <= MAX_WAITING_IDS ||
           kq_fail(err, KQ_ERR_FULL, "too many results are being waited for; read some first");
}

void kq_waiters_add(kq_call *call, const uint64_t *ids, size_t count, uint64_t wait_ms)
{
    kq_core *core = call->core;
    waiter *waiting = g_malloc(sizeof *waiting + count * sizeof *ids);
    *waiting = (waiter){.pending.drop = drop,
                        .progress = {.fire = watch_next, .data = waiting},
                        .deadline = {.fire = answer, .data = waiting},
                        .unsure = count,
                        .count = count};
    memcpy(waiting->ids, ids, count * sizeof *ids);
    core->waiting_ids += count + IDS_PER_WAITER;
    kq_pending_begin(&waiting->pending, call);
    if (wait_ms < KQ_MAX_MS)
        kq_timer_set(core, &waiting->deadline, core->now_us + (int64_t)wait_ms * KQ_MS);
    if (core->options.read_only)
        answer(core, waiting);
    else
        watch_next(core, waiting);
}

void kq_waiters_drop(kq_core *core, kq_peer *peer)
{
    while (peer->waiters.head) {
        kq_pending *pending = peer->waiters.head->data;
        pending->drop(core, pending);
    }
}

void kq_waiters_clear(kq_core *core)
{
    GHashTableIter iterator;
    void *peer;
    g_hash_table_iter_init(&iterator, core->peers);
    while (g_hash_table_iter_next(&iterator, &peer, NULL))
        kq_waiters_drop(core, peer);
}
