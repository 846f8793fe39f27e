/* Checks a benchmark's results: each one for being done and finite as it comes, and afterwards a
 * sample against the same jobs run alone on this process's CPU. */
#pragma once

#include <glib.h>
#include <stdatomic.h>

#include "tools/bench/traffic.h"

enum {
    KQ_CHECKER_SAMPLES = 64
};

typedef struct {
    bool is_taken;
    uint64_t seed;
    kq_buffer outputs;
} kq_checker_sample;

typedef struct {
    const kq_traffic *traffic;
    /* The sample is every so-manyth job: one stream's first steps, or else ever more widely spaced
     * jobs, since the length of a run may not be known. */
    atomic_uint_fast64_t stride;
    GMutex lock;
    kq_checker_sample samples[KQ_CHECKER_SAMPLES];
} kq_checker;

void kq_checker_init(kq_checker *checker, const kq_traffic *traffic);
void kq_checker_clear(kq_checker *checker);

/* Any thread may call it. */
bool kq_checker_take(kq_checker *checker, uint64_t number, const kernq_result *result,
                     kq_error *err);

typedef struct {
    size_t count; /* fewer if they are slow, and 0 if a CPU cannot run the pipeline */
    double largest_error;
} kq_checker_findings;

bool kq_checker_recompute(const kq_checker *checker, kq_bytes weights, const char *const *plugins,
                          kq_checker_findings *findings, kq_error *err);
