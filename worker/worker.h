/* A worker is two processes. The executor runs jobs; the supervisor vouches for it with
 * heartbeats, never touches a device, and replaces it when it crashes or overruns. */
#pragma once

#include "common/contact.h"
#include "kernels/device.h"

typedef struct {
    kq_contact contact;
    kq_device_options device;

    /* 0 picks the default for each of these. */
    uint64_t max_batch;   /* 1,024; at most KQ_MAX_BATCH */
    uint64_t max_streams; /* whose state stays on the device; 65,536 */
    uint64_t state_bytes; /* for that state; a quarter of the device's memory */
} kq_worker_options;

/* Supervises until SIGTERM or SIGINT has drained the worker, which gives true; a second signal
 * stops it at once. Fails if the first executor cannot open the device. `executor_argv` must start
 * this program again and lead to kq_executor_run with the same options. */
bool kq_supervisor_run(const kq_worker_options *options, char *const *executor_argv, kq_error *err);

/* Only for a process that kq_supervisor_run started. Returns its exit code. */
int kq_executor_run(const kq_worker_options *options);
