/* What a benchmark sends: jobs that fit a pipeline's signature, each a function of its number. */
#pragma once

#include "client/kernq.h"
#include "kernels/pipeline.h"

/* How one input is made. Job N's starts at element N of the pool, so that all differ and none
 * costs anything to make. */
typedef struct {
    bool is_sent; /* else it keeps its default */
    double low;
    double high;
    kernq_input largest;
    size_t element_bytes;
    char *pool;
} kq_traffic_input;

typedef struct {
    const kq_pipeline *pipeline;
    uint64_t stream_count;
    bool has_keys;

    kq_dims least; /* a job's dimensions are drawn evenly from these up to `most` */
    kq_dims most;
    bool has_fixed_dims;
    kq_traffic_input inputs[KQ_MAX_PORTS];
    uint64_t distinct_jobs; /* after so many the inputs repeat */
    uint64_t salt;          /* keeps keys and streams apart from those of other runs */
} kq_traffic;

/* Each dimension starts at its maximum, and only the inputs without a default are sent. The
 * pipeline must outlive the traffic. */
void kq_traffic_init(kq_traffic *traffic, const kq_pipeline *pipeline);
void kq_traffic_clear(kq_traffic *traffic);

/* A setting is "NAME=VALUE" or "NAME=LOW..HIGH". A later one for the same name wins. */
bool kq_traffic_set_dim(kq_traffic *traffic, const char *setting, kq_error *err);
bool kq_traffic_set_values(kq_traffic *traffic, const char *setting, kq_error *err);

/* After the settings: checks that the pipeline takes such jobs, and gives the largest one's size.
 */
bool kq_traffic_shape(kq_traffic *traffic, size_t *job_bytes, kq_error *err);

/* After that: draws the values for about so many distinct jobs. */
bool kq_traffic_generate(kq_traffic *traffic, uint64_t job_count, kq_error *err);

/* A job and the memory that it points to. */
typedef struct {
    kernq_job job;
    kq_dims dims;
    kernq_input inputs[KQ_MAX_PORTS];
    char key[33];
    char stream[33];
} kq_traffic_job;

/* The first `stream_count` jobs each start a stream, and later ones take turns at them. Any thread
 * may call it. */
void kq_traffic_make_job(const kq_traffic *traffic, uint64_t number, kq_traffic_job *made);
