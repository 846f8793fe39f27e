/* Carries messages between the ROUTER sockets, one for ipc and perhaps one for TCP, and the core.
 */
#pragma once

#include "broker/gate.h"

typedef struct kq_router kq_router;

kq_router *kq_router_open(const char *ipc_endpoint, kq_error *err);

/* Gives the endpoint with its port, which the system picks for "*" or 0. It lasts as long as the
 * router. `credentials` are as for kq_gate_open. */
const char *kq_router_add_tcp(kq_router *router, const char *endpoint,
                              const kq_credentials *credentials, kq_error *err);

/* Lingers briefly for the last replies. Afterwards no kq_letter is in use. Accepts NULL. */
void kq_router_close(kq_router *router);

enum {
    KQ_ROUTER_POLL_ITEMS = 2 + KQ_GATE_POLL_ITEMS
};

/* What to wait for, and how many of them. Handshakes go on even while it is not reading. */
size_t kq_router_poll_items(const kq_router *router, bool reading, zmq_pollitem_t *items);

/* Passes on a bounded amount, and says whether more may be waiting. */
bool kq_router_receive(kq_router *router, kq_core *core);

/* Sends all that the core lets go. */
void kq_router_send(kq_router *router, kq_core *core);
