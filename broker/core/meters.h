/* What the broker has measured since it started. */
#pragma once

#include <stdint.h>

enum {
    KQ_BUCKETS_PER_DOUBLING = 4,
    KQ_BUCKET_COUNT = 63 * KQ_BUCKETS_PER_DOUBLING
};

typedef struct {
    uint64_t count;
    uint64_t sum;
    uint64_t buckets[KQ_BUCKET_COUNT];
} kq_histogram;

typedef struct {
    kq_histogram wait_us;    /* from acceptance to each lease */
    kq_histogram latency_us; /* from acceptance to an attempt's outcome */
    kq_histogram batch_jobs;
    uint64_t refusals; /* requests that found the queue full */
} kq_meters;

/* A value's bucket is given by the leading three bits of the number before it, so that the powers
 * of two are upper bounds. */
static inline void kq_histogram_add(kq_histogram *histogram, uint64_t value)
{
    uint64_t before = value ? value - 1 : 0;
    int dropped_bits = 61 - __builtin_clzll(before | 4);
    histogram->buckets[KQ_BUCKETS_PER_DOUBLING * dropped_bits + (before >> dropped_bits)]++;
    histogram->count++;
    histogram->sum += value;
}

/* The largest value that the bucket holds. */
static inline uint64_t kq_bucket_bound(unsigned bucket)
{
    unsigned dropped_bits = bucket < 4 ? 0 : bucket / KQ_BUCKETS_PER_DOUBLING - 1;
    return (uint64_t)(bucket - KQ_BUCKETS_PER_DOUBLING * dropped_bits + 1) << dropped_bits;
}
