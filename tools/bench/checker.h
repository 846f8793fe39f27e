/* Checks a benchmark's results: each one for being done and finite as it comes, and afterwards a
 * sample against the same jobs run alone on this process's CPU. */
#pragma once

#include "kernels/package.h"
#include "tools/bench/workload.h"

enum {
    KQ_CHECKER_SAMPLES = 64
};

typedef struct {
    const kq_traffic *traffic;
    uint64_t stride; /* the sample is every so-manyth job, which for streams is one stream's */
    struct {
        uint64_t seed;
        kq_buffer outputs;
    } samples[KQ_CHECKER_SAMPLES];
} kq_checker;

void kq_checker_init(kq_checker *checker, const kq_traffic *traffic);
void kq_checker_clear(kq_checker *checker);

bool kq_checker_take(kq_checker *checker, uint64_t number, const kernq_result *result,
                     kq_error *err);

bool kq_checker_recompute(const kq_checker *checker, const kq_package *package,
                          double *largest_error, kq_error *err);
