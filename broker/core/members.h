/* The allow-list: the keys that may connect over TCP, and the role of each. */
#pragma once

#include "broker/core/model.h"

bool kq_members_apply(kq_core *core, const kq_event *event, kq_error *err);
void kq_member_free(void *member); /* Accepts NULL. */

/* Revoked ones too. NULL if there is none. */
const kq_member *kq_member_with_key(const kq_core *core, const char *public_key);

/* "producer", "worker", "admin" or "revoked". */
const char *kq_role_name(kq_role role);

static inline kq_role kq_peer_role(const kq_peer *peer)
{
    return peer->member ? peer->member->role : KQ_ROLE_ADMIN;
}
