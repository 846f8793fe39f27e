/* Sends jobs to a store, and times each until its result is in hand, as `kernq bench` does. */
#pragma once

#include <stdio.h>

#include "tools/bench/latency.h"
#include "tools/bench/peers/client/store.h"

typedef struct {
    const char *address;
    kq_store_shape shape;
    kq_bytes pool; /* job N's input starts at element N, which wraps around */
    uint64_t element_bytes;
    uint64_t streams;  /* 0, or a multiple of the producers */
    uint64_t window;   /* each producer's jobs in flight */
    uint64_t chunk;    /* the most jobs in one round trip */
    uint64_t rate;     /* jobs a second in all, each timed from when it is due; 0 for no limit */
    bool gives_floats; /* which must be finite */
} kq_load;

/* It lasts as long as the process, which makes one run. */
typedef struct kq_producer kq_producer;

kq_producer *kq_producer_open(const kq_load *load, size_t index);

/* Sends jobs between those times, on threads of its own. It may be started again once joined. */
void kq_producer_start(kq_producer *producer, int64_t start_us, int64_t end_us);

/* Waits for one result of each job, and adds their latencies to `sum`. */
void kq_producer_join(kq_producer *producer, kq_latencies *sum);

/* Writes some of its results as records: the first steps of stream 0, or else recent ones. */
void kq_producer_write_samples(const kq_producer *producer, FILE *file);
