/* Confines a producer to its own jobs and labels. Admins are not confined.
 *
 * A producer's stream, key and group labels are stored as "@NAME/label", so nothing behind the
 * request handlers needs to know of owners. Another's job looks like one that does not exist. */
#pragma once

#include "broker/requests/call.h"

static inline bool kq_scope_confines(const kq_peer *peer)
{
    return peer->member && peer->member->role != KQ_ROLE_ADMIN;
}

/* What its jobs record as their owner. */
static inline uint64_t kq_scope_owner(const kq_peer *peer)
{
    return kq_scope_confines(peer) ? peer->member->owner : 0;
}

bool kq_scope_hides(kq_core *core, const kq_peer *peer, uint64_t id);

/* Refuses a hidden job just as a missing one is refused. */
bool kq_scope_check_job(const kq_call *call, uint64_t id, kq_error *err);

/* How all of the caller's stored labels begin. It lasts as long as the request. */
kq_bytes kq_scope_prefix(kq_call *call);

/* Turns a label that the caller gave, if it gave one, into the stored one. */
bool kq_scope_qualify(kq_call *call, const char *field, kq_bytes *label, kq_error *err);

/* The other way. */
kq_bytes kq_scope_unqualify(const kq_peer *peer, kq_bytes label);

/* The `producer` id to record for the one that the caller gave. */
uint64_t kq_scope_producer(const kq_peer *peer, uint64_t producer);
