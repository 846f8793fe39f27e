/* Requests for results that are answered later: when their jobs are final or their time is up, and
 * the peer has room. A waiter holds only ids, so a slow reader costs little. */
#pragma once

#include "broker/requests/call.h"

bool kq_waiters_check_room(const kq_core *core, size_t count, kq_error *err);

/* Takes over answering the call. */
void kq_waiters_add(kq_call *call, const uint64_t *ids, size_t count, uint64_t wait_ms);

/* A request that is not answered yet. It is in its peer's list, from which `drop` must take it. */
typedef struct kq_pending kq_pending;
struct kq_pending {
    kq_caller caller;
    GList link;
    void (*drop)(kq_core *core, kq_pending *pending); /* frees it unanswered */
};

void kq_pending_begin(kq_pending *pending, kq_call *call);
void kq_pending_end(kq_pending *pending);

void kq_waiters_drop(kq_core *core, kq_peer *peer);
void kq_waiters_clear(kq_core *core);
