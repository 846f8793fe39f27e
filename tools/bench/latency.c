#include "tools/bench/latency.h"

#include <glib.h>

#define OCTAVE_BUCKETS (1U << KQ_LATENCY_BITS)

void kq_latencies_add(kq_latencies *latencies, int64_t latency_us)
{
    uint64_t value = MAX(latency_us, 0);
    size_t dropped_bits = g_bit_storage(value | OCTAVE_BUCKETS) - KQ_LATENCY_BITS - 1;
    size_t bucket = dropped_bits * OCTAVE_BUCKETS + (value >> dropped_bits);
    latencies->buckets[MIN(bucket, G_N_ELEMENTS(latencies->buckets) - 1)]++;
    latencies->count++;
    latencies->max_us = MAX(latencies->max_us, latency_us);
}

void kq_latencies_merge(kq_latencies *sum, const kq_latencies *part)
{
    for (size_t i = 0; i < G_N_ELEMENTS(sum->buckets); i++)
        sum->buckets[i] += part->buckets[i];
    sum->count += part->count;
    sum->max_us = MAX(sum->max_us, part->max_us);
}

static int64_t least_in(size_t bucket)
{
    size_t dropped_bits = MAX(bucket / OCTAVE_BUCKETS, 1) - 1;
    return (int64_t)(bucket - dropped_bits * OCTAVE_BUCKETS) << dropped_bits;
}

int64_t kq_latencies_percentile(const kq_latencies *latencies, unsigned percent)
{
    uint64_t seen = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(latencies->buckets); i++)
        if ((seen += latencies->buckets[i]) > latencies->count * percent / 100)
            return least_in(i);
    return latencies->max_us;
}
