/* A histogram of latencies, exact up to 2 ms and within 0.1% beyond. It starts as {0}. */
#pragma once

#include <stdint.h>

enum {
    KQ_LATENCY_BITS = 10, /* that are kept after a latency's leading one */
    KQ_LATENCY_OCTAVES = 32,
};

typedef struct {
    uint64_t count;
    int64_t max_us;
    uint64_t buckets[KQ_LATENCY_OCTAVES << KQ_LATENCY_BITS];
} kq_latencies;

void kq_latencies_add(kq_latencies *latencies, int64_t latency_us);
void kq_latencies_merge(kq_latencies *sum, const kq_latencies *part);

/* The latency that `percent` of the others stay within; 0 if there are none. */
int64_t kq_latencies_percentile(const kq_latencies *latencies, unsigned percent);
