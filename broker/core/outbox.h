/* Peers, and the messages on their way to them. */
#pragma once

#include "broker/core/model.h"
#include "common/work.h"

void kq_outbox_init(kq_core *core);
void kq_outbox_clear(kq_core *core);

/* The peer lasts until the next kq_peers_sweep, or for as long as it is held. */
kq_peer *kq_peer_get(kq_core *core, kq_bytes address);
kq_peer *kq_peer_hold(kq_peer *peer);
void kq_peer_release(kq_peer *peer); /* Accepts NULL. */

/* Forgets peers that nothing uses, and large requests that were never completed. */
void kq_peers_sweep(kq_core *core);
void kq_peer_drop_parts(kq_core *core, kq_peer *peer);

/* Whether it has read enough of what it was sent to be sent something large. */
bool kq_peer_has_room(const kq_peer *peer);

typedef enum {
    KQ_AT_ONCE,
    KQ_WHEN_DURABLE, /* once all that has been journaled so far is */
} kq_timing;

/* Both take over `head` and `data`, which is as in a kq_letter. A peer gets its messages in order.
 */
void kq_send(kq_core *core, kq_peer *peer, kq_buffer *head, GPtrArray *data, kq_timing timing);
void kq_send_work(kq_core *core, const kq_worker *worker, kq_work *message, GPtrArray *data,
                  kq_timing timing);
