/* The TCP listener: a ROUTER socket, who is let in to it, and which of its connections still stand.
 *
 * A peer chooses its own routing id, so the next connection may take that of one that has closed.
 * The gate therefore numbers connections itself, and nothing is sent to one that is gone. */
#pragma once

#include <zmq.h>

#include "broker/core.h"
#include "common/credentials.h"

typedef struct kq_gate kq_gate;

/* One connection. */
typedef struct {
    uint64_t serial; /* from 1 */
    uint32_t member; /* the number of its key, or KQ_OPERATOR */
    int32_t fd;
} kq_pass;

/* With NULL credentials there is no encryption, and everyone is let in as the operator. */
kq_gate *kq_gate_open(const char *endpoint, const kq_credentials *credentials, kq_error *err);
void kq_gate_close(kq_gate *gate); /* Accepts NULL. */

/* The caller binds it to the endpoint, and sends and receives on it. */
void *kq_gate_socket(const kq_gate *gate);

enum {
    KQ_GATE_POLL_ITEMS = 2
};

/* What to wait for, beside that socket, before the next kq_gate_tend. */
void kq_gate_poll_items(const kq_gate *gate, zmq_pollitem_t items[KQ_GATE_POLL_ITEMS]);

/* Whose connection a frame came on. False if it must be dropped. */
bool kq_gate_identify(kq_gate *gate, const kq_core *core, const zmq_msg_t *frame, kq_pass *pass);

/* Answers handshakes, notes closed connections, and cuts those of revoked keys. It must come
 * between receiving and sending, since a routing id becomes free only while receiving. */
void kq_gate_tend(kq_gate *gate, const kq_core *core);

bool kq_gate_may_send(const kq_gate *gate, const kq_core *core, const kq_pass *pass);
