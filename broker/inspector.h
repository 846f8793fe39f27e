/* Answers the requests that only read, from a data folder and with no broker. It is the broker's
 * own core, folded from the checkpoint and the journal, and it never changes either. */
#pragma once

#include "broker/core.h"

typedef struct kq_inspector kq_inspector;

/* Safe beside a live broker. A folder with no journal is KQ_ERR_NOT_FOUND. */
kq_inspector *kq_inspector_open(const char *dir, kq_horizon horizon, kq_error *err);
void kq_inspector_close(kq_inspector *inspector); /* Accepts NULL. */

/* Replaces `reply` with what a broker would have sent, a refusal included. Nothing waits. */
void kq_inspector_ask(kq_inspector *inspector, kq_bytes request, kq_buffer *reply);
