/* Answers the requests that only read, from a data folder and with no broker. It is the broker's
 * own core, folded from the checkpoint and the journal, and it never changes either. */
#pragma once

#include "broker/core.h"

typedef struct kq_viewer kq_viewer;

/* Safe beside a live broker. A folder with no journal is KQ_ERR_NOT_FOUND. */
kq_viewer *kq_viewer_open(const char *dir, kq_horizon horizon, kq_error *err);
void kq_viewer_close(kq_viewer *viewer); /* Accepts NULL. */

/* Replaces `reply` with what a broker would have sent, a refusal included. Nothing waits. */
void kq_viewer_ask(kq_viewer *viewer, kq_bytes request, kq_buffer *reply);
