/* An executor's side of the protocol, with no socket: messages in, launches, messages out. The
 * executor process and the simulator both drive it. */
#pragma once

#include <glib.h>

#include "worker/watch.h"
#include "worker/worker.h"

typedef struct kq_runner kq_runner;

/* `data` may be NULL. The sender takes references of its own, and may lose the message. */
typedef void kq_sender(void *context, GBytes *head, GBytes *data);

kq_runner *kq_runner_new(kq_device *device, const kq_worker_options *options, kq_watch *watch,
                         kq_sender *send, void *context);
void kq_runner_free(kq_runner *runner);

/* Call it at the start, and then once in each kq_runner_heartbeat_us. */
void kq_runner_say_hello(kq_runner *runner);
int64_t kq_runner_heartbeat_us(const kq_runner *runner);

size_t kq_runner_job_count(const kq_runner *runner); /* that it has in hand */

/* `data` may be NULL. Like kq_runner_step, it fails only when the device is lost. */
bool kq_runner_receive(kq_runner *runner, kq_bytes head, GBytes *data, kq_error *err);

typedef enum {
    KQ_RUNNER_BUSY,      /* step again at once */
    KQ_RUNNER_WAITING,   /* for the device, or a message */
    KQ_RUNNER_IDLE,      /* until a message comes */
    KQ_RUNNER_DISMISSED, /* it has drained */
} kq_runner_state;

/* Starts or finishes at most one launch, so that messages are read in between. */
bool kq_runner_step(kq_runner *runner, kq_runner_state *state, kq_error *err);
