/* The broker's core with a clock, a disk and workers that move only when a test says so. */
#pragma once

#include "broker/core.h"
#include "common/work.h"
#include "tests/support/memory_disk.h"
#include "tests/support/testing.h"

#define STAGE_STALL_US (60 * G_TIME_SPAN_SECOND)

enum {
    STAGE_WORKERS = 4,
    STAGE_MAX_JOBS = 300000
};

typedef struct {
    uint64_t lease;
    uint64_t first_job;
    size_t count;
    size_t output_bytes;
} stage_batch;

typedef struct {
    uint64_t id;
    uint64_t grant;
    GQueue batches; /* that it has been sent and has not answered */
} stage_worker;

typedef struct {
    memory_disk disk;
    kq_journal *journal;
    kq_index *index;
    kq_core *core;
    int64_t clock_us;
    int64_t wall_us;
    stage_worker workers[STAGE_WORKERS];
    size_t worker_count;
    kq_buffer reply;
    kq_unpacker unpacker;
} stage;

/* A cmocka setup and teardown. The pipelines "plain", "fft" and "large" are there from the start:
 * the second needs an FFT library, and the third gives 8 MiB. */
int stage_open(void **state);
int stage_close(void **state);
#define staged_test(name) cmocka_unit_test_setup_teardown(name, stage_open, stage_close)

/* As after a crash. The workers are gone. */
void stage_restart(stage *self);

/* Lets time pass, with the workers' heartbeats. */
void stage_pass(stage *self, int64_t span_us);

/* Sends a request, written as JSON with ' for ". The reply lasts until the next. */
const kq_value *stage_ask(stage *self, const char *format, ...) KQ_PRINTF(2);

/* What the `job` request says of it. */
const kq_value *stage_show(stage *self, uint64_t id);

/* Submits copies of a job with these fields, and gives the first id. */
uint64_t stage_submit(stage *self, const char *pipeline, const char *queue, size_t count,
                      const char *fields);

/* It is a CPU that takes two batches of up to 64 jobs. `extra` is added to its description. */
stage_worker *stage_add_worker(stage *self, const char *extra, uint64_t memory_bytes);

/* Answers its oldest batch, which took `job_us` for each job, and gives that batch. */
stage_batch stage_finish(stage *self, stage_worker *worker, kq_verdict verdict, int64_t job_us);

/* Each follows a path such as "queues.0.name" into a reply. The text lasts until the next call. */
const kq_value *value_at(const kq_value *value, const char *path);
const char *text_at(const kq_value *value, const char *path);
uint64_t number_at(const kq_value *value, const char *path);
