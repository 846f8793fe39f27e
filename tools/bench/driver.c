#include "tools/bench/driver.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/clock.h"

/* The sender sleeps until this share of the window is free, so that it is woken seldom. */
#define REFILL_DIVISOR 8

typedef struct run run;

typedef struct {
    run *owner;
    int64_t time_us; /* of its call, and then its latency */
} timed_job;

struct run {
    const kq_bench_driver *driver;
    uint64_t first;
    timed_job *jobs;

    atomic_uint_fast64_t answered;
    atomic_uint_fast64_t wake_at; /* the count of answers that the sender sleeps for */
    atomic_bool has_failed;
    GMutex lock;
    GCond has_room;

    kernq_error *call_error;
    kq_error *err;
};

static void on_result(void *data, size_t index G_GNUC_UNUSED, const kernq_result *result,
                      const kernq_error *call_error)
{
    timed_job *job = data;
    run *self = job->owner;
    job->time_us = kq_clock_us() - job->time_us;
    if (!self->has_failed) {
        uint64_t number = self->first + (job - self->jobs);
        if (call_error)
            *self->call_error = *call_error;
        if (call_error || !kq_checker_take(self->driver->checker, number, result, self->err))
            self->has_failed = true;
    }
    if (++self->answered == self->wake_at) {
        g_mutex_lock(&self->lock);
        g_cond_signal(&self->has_room);
        g_mutex_unlock(&self->lock);
    }
}

/* Gives the number of jobs that may have been sent before it must be called again. */
static uint64_t await_room(run *self, uint64_t sent)
{
    uint64_t window = self->driver->window;
    uint64_t refill = MAX(window / REFILL_DIVISOR, 1);
    g_mutex_lock(&self->lock);
    self->wake_at = sent + refill > window ? sent + refill - window : 0;
    while (self->answered < self->wake_at)
        g_cond_wait(&self->has_room, &self->lock);
    g_mutex_unlock(&self->lock);
    return self->answered + window;
}

static void send_job(run *self, uint64_t index)
{
    const kq_bench_driver *driver = self->driver;
    timed_job *job = &self->jobs[index];
    kq_traffic_job made;
    kernq_error cause;
    kq_traffic_make_job(driver->checker->traffic, self->first + index, &made);
    kernq_batch batch = {.pipeline = driver->pipeline, .jobs = &made.job, .count = 1};
    job->time_us = kq_clock_us();
    if (driver->window == 1) {
        kernq_result *result = kernq_run(driver->client, &batch, &cause);
        on_result(job, 0, result, result ? NULL : &cause);
        kernq_results_free(result);
    } else if (!kernq_run_async(driver->client, &batch, on_result, job, &cause)) {
        kernq_flush(driver->client, NULL);
        on_result(job, 0, NULL, &cause);
    }
}

static int compare_times(const void *a, const void *b)
{
    int64_t gap_us = ((const timed_job *)a)->time_us - ((const timed_job *)b)->time_us;
    return (gap_us > 0) - (gap_us < 0);
}

bool kq_bench_drive(const kq_bench_driver *driver, uint64_t first, uint64_t end,
                    kq_bench_timing *timing, kernq_error *call_error, kq_error *err)
{
    uint64_t count = end - first;
    g_assert(count > 0);
    g_autofree timed_job *jobs = g_new(timed_job, count);
    run self = {
        .driver = driver, .first = first, .jobs = jobs, .call_error = call_error, .err = err};
    for (uint64_t i = 0; i < count; i++)
        jobs[i].owner = &self;
    call_error->code = KERNQ_OK;
    g_mutex_init(&self.lock);
    g_cond_init(&self.has_room);

    int64_t start_us = kq_clock_us();
    for (uint64_t sent = 0, allowed = 0; sent < count && !self.has_failed; sent++) {
        if (*driver->is_interrupted)
            break;
        if (sent == allowed)
            allowed = await_room(&self, sent);
        send_job(&self, sent);
    }
    kernq_flush(driver->client, NULL);
    timing->seconds = (double)(kq_clock_us() - start_us) / KQ_SECOND;

    g_cond_clear(&self.has_room);
    g_mutex_clear(&self.lock);
    if (self.has_failed)
        return false;
    if (*driver->is_interrupted)
        return kq_fail(err, KQ_ERR_IO, "interrupted");
    qsort(jobs, count, sizeof *jobs, compare_times);
    timing->p50_us = jobs[count / 2].time_us;
    timing->p99_us = jobs[count * 99 / 100].time_us;
    timing->max_us = jobs[count - 1].time_us;
    return true;
}
