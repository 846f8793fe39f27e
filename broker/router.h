/* Carries messages between a ZeroMQ ROUTER socket and the core. */
#pragma once

#include "broker/core.h"

typedef struct kq_router kq_router;

kq_router *kq_router_open(const char *endpoint, kq_error *err);

/* Lingers briefly for the last replies. Afterwards no kq_letter is in use. Accepts NULL. */
void kq_router_close(kq_router *router);

void *kq_router_socket(const kq_router *router); /* to poll */

/* Passes on a bounded amount, and says whether more may be waiting. */
bool kq_router_receive(kq_router *router, kq_core *core);

/* Sends all that the core lets go. */
void kq_router_send(kq_router *router, kq_core *core);
