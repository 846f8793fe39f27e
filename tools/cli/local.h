/* A `kernq up` that lasts as long as one command. */
#pragma once

#include <sys/types.h>

#include "tools/cli/cli.h"

bool kq_is_listening(const char *endpoint);

typedef struct {
    pid_t pid;   /* 0 if none was started */
    int lock_fd; /* 0 if none is held */
} kq_local_queue;

/* Starts one on the command's folder, with its device, worker and broker options, and returns
 * once it can run jobs. Does nothing if a broker is already there. Stop it also after a failure. */
bool kq_local_queue_start(kq_local_queue *queue, kq_cli *cli, kq_error *err);

/* The same with no worker, and only on a folder that has a journal. */
bool kq_local_broker_start(kq_local_queue *queue, kq_cli *cli, kq_error *err);

/* Waits until it has drained. Accepts {0}. */
void kq_local_queue_stop(kq_local_queue *queue);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_local_queue, kq_local_queue_stop)
