/* What a benchmark sends: jobs for one of the example pipelines, each a function of its number. */
#pragma once

#include "client/kernq.h"
#include "common/error.h"

typedef struct {
    const char *name;  /* of the example */
    const char *input; /* a float32 vector, or a scalar if `length` is 0 */
    size_t length;
    float low; /* its values lie between these two */
    float high;
    uint64_t streams;  /* 0 if the pipeline has no state */
    uint64_t window;   /* jobs in flight, on a GPU */
    uint64_t gpu_jobs; /* enough for a few seconds */
    uint64_t cpu_jobs;
    double tolerance; /* between the CPU's result and any device's */
} kq_workload;

const kq_workload *kq_workload_find(const char *name, kq_error *err);

/* The path of its pipeline file, among the examples installed with this program. For g_free. */
char *kq_workload_pipeline_path(const kq_workload *workload, const char *program, kq_error *err);

typedef struct {
    const kq_workload *workload;
    uint64_t job_count;
    uint64_t stream_count;
    bool has_keys;

    uint64_t salt; /* keeps keys and streams apart from those of other runs */
    float *values; /* job N's input starts at value N, so all inputs differ and cost nothing */
} kq_traffic;

/* Sets the last two fields from the others. */
void kq_traffic_generate(kq_traffic *traffic);
void kq_traffic_clear(kq_traffic *traffic);

/* A job and the memory that it points to. */
typedef struct {
    kernq_job job;
    kernq_input input;
    char key[33];
    char stream[33];
} kq_traffic_job;

/* The first `stream_count` jobs each start a stream, and later ones take turns at them. */
void kq_traffic_make_job(const kq_traffic *traffic, uint64_t number, kq_traffic_job *made);
