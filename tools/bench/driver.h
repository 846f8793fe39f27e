/* Sends a benchmark's traffic through libkernq, one call for each job, and times each job from its
 * call until its result is in hand. */
#pragma once

#include <signal.h>

#include "tools/bench/checker.h"

typedef struct {
    double seconds;
    int64_t p50_us;
    int64_t p99_us;
    int64_t max_us;
} kq_bench_timing;

typedef struct {
    kernq_client *client;
    const char *pipeline;
    kq_checker *checker;
    uint64_t window; /* jobs in flight; 1 makes blocking calls */
    const volatile sig_atomic_t *is_interrupted;
} kq_bench_driver;

/* Runs the jobs from `first` up to `end`. If a call fails, `call_error` tells why and `err` is not
 * set; otherwise its code is KERNQ_OK. */
bool kq_bench_drive(const kq_bench_driver *driver, uint64_t first, uint64_t end,
                    kq_bench_timing *timing, kernq_error *call_error, kq_error *err);
