/* A job queue on a server that syncs every write. Each program links one implementation.
 *
 * A job or a result is a record: a header and then its bytes. Jobs wait in partitions, one for each
 * worker. Every failure ends the process, since a benchmark has nothing to recover. */
#pragma once

#include "common/bytes.h"

/* streams_worker.py reads and writes the same layout. */
typedef struct {
    uint64_t number;
    int64_t start_us;
    uint32_t producer;
    uint32_t stream;
} kq_store_header;

typedef struct {
    uint64_t input_bytes;
    uint64_t output_bytes;
    uint64_t producers;
    uint64_t workers;
    uint64_t batch;  /* the most jobs that a worker takes at once */
    bool has_groups; /* Redis alone: workers read as a consumer group, and acknowledge each job */
} kq_store_shape;

static inline size_t kq_store_job_bytes(const kq_store_shape *shape)
{
    return sizeof(kq_store_header) + shape->input_bytes;
}

static inline size_t kq_store_result_bytes(const kq_store_shape *shape)
{
    return sizeof(kq_store_header) + shape->output_bytes;
}

/* A connection, for one thread and the life of the process. `index` is that of the producer or
 * worker that it serves. */
typedef struct kq_store kq_store;

kq_store *kq_store_open(const char *address, const kq_store_shape *shape, size_t index);

typedef struct {
    kq_store_header header;
    const void *input;
    size_t partition;
} kq_store_job;

/* Returns once the jobs are on disk. */
void kq_store_submit(kq_store *store, const kq_store_job *jobs, size_t count);

/* These two wait for records, though they may give up, and call `receive` with each. */
typedef void kq_store_receiver(void *data, const char *record);
void kq_store_collect(kq_store *store, kq_store_receiver *receive, void *data);
void kq_store_take(kq_store *store, kq_store_receiver *receive, void *data);

/* In one transaction, retires the jobs last taken and stores a buffer of results for each
 * producer. */
void kq_store_finish(kq_store *store, const kq_buffer *results);
