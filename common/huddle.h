/* A lone job passes between threads a dozen times, and each that sleeps on a CPU of its own takes
 * 10 to 60 µs to wake. So a thread that trades quick messages huddles: it polls instead of
 * sleeping, and ZeroMQ's thread joins it on its CPU. Each thread has its own state. */
#pragma once

#include <zmq.h>

#include "common/bytes.h"

/* More in hand than either is no light traffic. */
#define KQ_HUDDLE_JOBS 2
#define KQ_HUDDLE_BYTES ((size_t)256 << 10)

/* Says whether this thread's traffic is light. It huddles only then, and only while its waits are
 * short and its CPU is not needed by others. */
void kq_huddle_allow(bool is_allowed);

/* Waits for news until a time on kq_clock_us, which may have passed, and tells whether any came. */
typedef bool kq_waiter(void *data, int64_t deadline_us);
void kq_huddle_wait(kq_waiter *wait, void *data, int64_t deadline_us);

/* The same, as zmq_poll. */
void kq_huddle_poll(zmq_pollitem_t *items, size_t count, int64_t deadline_us);

/* As zmq_msg_init_data. The thread that sends the message then joins this one, or leaves it. */
void kq_huddle_lend(zmq_msg_t *message, kq_bytes bytes, void (*give_back)(void *), void *owner);
