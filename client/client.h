/* The threads around an exchange. Whoever waits also does the work, so a program that only makes
 * blocking calls has no thread of ours to wake. The first asynchronous call starts one. */
#pragma once

#include <pthread.h>

#include "client/exchange.h"

struct kernq_client {
    pthread_mutex_t lock;
    pthread_cond_t progress;
    kq_exchange exchange;
    size_t window_bytes;
    size_t unanswered; /* tickets of asynchronous calls */

    bool is_host_large;
    bool has_thread;
    bool is_closing;
    pthread_t thread;

    /* One thread at a time, the driver, takes replies and calls back. */
    bool has_driver;
    pthread_t driver;
    int64_t asleep_until_us; /* 0 while the driver is awake */
    int wake_fd;
    kq_unpacker unpacker;
    msgpack_zone *scratch;
};

/* A call is one of the two `begin`s, an addition to the exchange, and the matching `end`. A begin
 * that succeeds holds the lock, and the end releases it. */

bool kq_client_begin_blocking(kernq_client *client, kernq_error *err);
void kq_client_end_blocking(kernq_client *client, const size_t *unanswered); /* Waits for 0. */

/* Waits for room in the window, unless it is called from a callback or the deadline is 0. */
bool kq_client_begin_async(kernq_client *client, int64_t deadline_us, kernq_error *err);
void kq_client_end_async(kernq_client *client, size_t ticket_count);

/* A span that can be added to the clock without overflow. */
int64_t kq_client_span_us(uint64_t span_ms);
