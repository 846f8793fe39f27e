/* /metrics and /health. The listener is a client of the broker on a thread of its own, so that it
 * cannot slow the broker, and can tell when the broker has stopped answering. */
#pragma once

#include "common/error.h"

typedef struct kq_http kq_http;

/* Binds "PORT", which is on 127.0.0.1, or "HOST:PORT". Port 0 picks a free one. */
kq_http *kq_http_open(const char *address, kq_error *err);
void kq_http_close(kq_http *http); /* Accepts NULL. */

const char *kq_http_url(const kq_http *http);

/* Starts to answer, for the broker at `endpoint` whose folder is `dir`. */
void kq_http_start(kq_http *http, const char *endpoint, const char *dir);
