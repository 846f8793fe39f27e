/* A lease is a batch that a worker owes an answer to. */
#pragma once

#include "broker/core/model.h"
#include "common/work.h"

#define KQ_LEASE_BYTES (16 * KQ_MIB) /* a lease takes no further job once it moves this much */

kq_lease *kq_lease_new(kq_worker *worker);
/* Numbers it, gives it to its worker and sends the batch. Takes over `data`. */
void kq_lease_send(kq_core *core, kq_lease *lease, kq_bytes orders, GPtrArray *data);

/* Adds the stream to the lease that its owner gets at the next kq_leases_flush. */
void kq_lease_add_parking(kq_core *core, kq_stream *stream);

/* Sends the worker the orders about streams that have gathered. */
void kq_leases_flush(kq_core *core, kq_worker *worker);

/* Requeues the jobs that it still has, and frees it. */
void kq_lease_close(kq_core *core, kq_lease *lease);

/* Frees it and nothing else. */
void kq_lease_free(kq_core *core, kq_lease *lease);

/* Tells the executor which of its leases are still wanted. */
void kq_leases_send_roll(kq_core *core, kq_worker *worker);

static inline kq_slot *kq_lease_slot(const kq_lease *lease, size_t index)
{
    return &g_array_index(lease->slots, kq_slot, index);
}

static inline size_t kq_slot_snapshot_bytes(const kq_slot *slot)
{
    return slot->flags & KQ_SNAPSHOT ? slot->state_bytes : 0;
}

static inline void kq_lease_add_slot(kq_lease *lease, kq_slot slot)
{
    lease->result_bytes += lease->form ? lease->form->layout->outputs.size : 0;
    lease->result_bytes += kq_slot_snapshot_bytes(&slot);
    g_array_set_size(lease->slots, lease->slots->len + 1);
    *kq_lease_slot(lease, lease->slots->len - 1) = slot;
}
