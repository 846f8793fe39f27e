/* Sends a benchmark's traffic through libkernq, one call for each job, and times each job from its
 * call until its result is in hand. Each producer has its own connection and thread. */
#pragma once

#include <signal.h>

#include "tools/bench/checker.h"

typedef struct kq_driver kq_driver;

/* All that it points to must outlive the driver. */
typedef struct {
    kernq_client **clients; /* one for each producer; they must divide the number of streams */
    size_t producer_count;
    char **pipelines; /* which the jobs take turns at */
    size_t pipeline_count;
    kq_checker *checker;
    uint64_t window; /* each producer's most jobs in flight; 1 makes blocking calls */
    uint64_t rate;   /* jobs a second, each timed from when it is due; 0 for as many as possible */
    const volatile sig_atomic_t *is_interrupted;
} kq_driver_options;

kq_driver *kq_driver_new(const kq_driver_options *options);
void kq_driver_free(kq_driver *driver);

/* Sending stops at the first of these that is reached. 0 is no limit. */
typedef struct {
    uint64_t jobs;
    int64_t duration_us;
} kq_driver_limits;

typedef struct {
    uint64_t jobs;
    double seconds; /* until the last result */
    int64_t p50_us;
    int64_t p99_us;
    int64_t max_us;
} kq_driver_timing;

/* Carries on where the last run ended. If a call fails, `call_error` tells why and `err` is not
 * set; otherwise its code is KERNQ_OK. */
bool kq_driver_run(kq_driver *driver, kq_driver_limits limits, kq_driver_timing *timing,
                   kernq_error *call_error, kq_error *err);
