#include "tools/bench/driver.h"

#include <sys/prctl.h>

#include "common/clock.h"
#include "tools/bench/latency.h"

/* A producer sleeps until this share of its window is free, so that it is woken seldom. */
#define REFILL_DIVISOR 8
#define FIRST_WINDOW 16

typedef struct producer producer;

typedef struct {
    _Atomic(producer *) owner; /* NULL while it is free */
    uint64_t number;
    int64_t start_us;
} slot;

struct producer {
    kq_driver *driver;
    size_t index;
    GThread *thread;
    slot *slots; /* a window of them */
    size_t next_slot;
    uint64_t sent;
    uint64_t allowed; /* how many it may have sent before it must look at its window again */
    GMutex lock;
    GCond has_room;

    kq_latencies latencies; /* this also keeps the sender's fields and the callbacks' apart */
    atomic_uint_fast64_t answered;
    atomic_uint_fast64_t wake_at; /* the count of answers that the sender sleeps for */
};

struct kq_driver {
    kq_driver_options options;
    producer *producers;

    kq_driver_limits limits;
    int64_t start_us;
    atomic_bool has_failed; /* whoever sets it fills in one of the errors */
    kernq_error *call_error;
    kq_error *err;
};

kq_driver *kq_driver_new(const kq_driver_options *options)
{
    kq_driver *driver = g_new0(kq_driver, 1);
    driver->options = *options;
    driver->producers = g_new0(producer, options->producer_count);
    for (size_t i = 0; i < options->producer_count; i++) {
        producer *self = &driver->producers[i];
        self->driver = driver;
        self->index = i;
        self->slots = g_new0(slot, options->window);
        g_mutex_init(&self->lock);
        g_cond_init(&self->has_room);
    }
    return driver;
}

void kq_driver_free(kq_driver *driver)
{
    for (size_t i = 0; i < driver->options.producer_count; i++) {
        g_free(driver->producers[i].slots);
        g_mutex_clear(&driver->producers[i].lock);
        g_cond_clear(&driver->producers[i].has_room);
    }
    g_free(driver->producers);
    g_free(driver);
}

static void check(kq_driver *driver, uint64_t number, const kernq_result *result,
                  const kernq_error *call_error)
{
    kq_error err;
    if (!call_error && kq_checker_take(driver->options.checker, number, result, &err))
        return;
    if (atomic_exchange(&driver->has_failed, true))
        return;
    if (call_error)
        *driver->call_error = *call_error;
    else
        *driver->err = err;
}

static void on_result(void *data, size_t index G_GNUC_UNUSED, const kernq_result *result,
                      const kernq_error *call_error)
{
    slot *job = data;
    producer *self = job->owner;
    kq_latencies_add(&self->latencies, kq_clock_us() - job->start_us);
    check(self->driver, job->number, result, call_error);
    atomic_store_explicit(&job->owner, NULL, memory_order_release);
    if (++self->answered == self->wake_at) {
        g_mutex_lock(&self->lock);
        g_cond_signal(&self->has_room);
        g_mutex_unlock(&self->lock);
    }
}

/* The window opens as results come, or slow jobs would fill it and far outlast the run. */
static uint64_t open_window(const producer *self)
{
    return MIN(self->answered + FIRST_WINDOW, self->driver->options.window);
}

static void await_room(producer *self)
{
    uint64_t window = open_window(self);
    uint64_t wanted = self->sent + MAX(window / REFILL_DIVISOR, 1);
    g_mutex_lock(&self->lock);
    self->wake_at = wanted > window ? wanted - window : 0;
    while (self->answered < self->wake_at)
        g_cond_wait(&self->has_room, &self->lock);
    g_mutex_unlock(&self->lock);
    self->allowed = self->answered + open_window(self);
}

/* One is free, since there is room in the window. */
static slot *take_slot(producer *self)
{
    slot *job;
    do {
        job = &self->slots[self->next_slot];
        if (++self->next_slot == self->driver->options.window)
            self->next_slot = 0;
    } while (job->owner);
    atomic_store_explicit(&job->owner, self, memory_order_release);
    return job;
}

static void send_job(producer *self, int64_t start_us)
{
    const kq_driver_options *options = &self->driver->options;
    kernq_client *client = options->clients[self->index];
    slot *job = take_slot(self);
    kq_traffic_job made;
    kernq_error cause;
    job->number = self->sent++ * options->producer_count + self->index;
    job->start_us = start_us;
    kq_traffic_make_job(options->checker->traffic, job->number, &made);
    kernq_batch batch = {.pipeline = options->pipelines[job->number % options->pipeline_count],
                         .jobs = &made.job,
                         .count = 1};
    if (options->window == 1) {
        kernq_result *result = kernq_run(client, &batch, &cause);
        on_result(job, 0, result, result ? NULL : &cause);
        kernq_results_free(result);
    } else if (!kernq_run_async(client, &batch, on_result, job, &cause)) {
        kernq_flush(client, NULL);
        on_result(job, 0, NULL, &cause);
    }
}

/* Sends the job that has this place in the run, unless the run is over. */
static bool take_turn(producer *self, uint64_t place)
{
    const kq_driver *driver = self->driver;
    const kq_driver_limits *limits = &driver->limits;
    uint64_t rate = driver->options.rate;
    if ((limits->jobs && place >= limits->jobs) || driver->has_failed ||
        *driver->options.is_interrupted)
        return false;
    if (self->sent == self->allowed)
        await_room(self);
    int64_t now_us = kq_clock_us();
    int64_t due_us = rate ? driver->start_us + (int64_t)(place * KQ_SECOND / rate) : now_us;
    if (place && limits->duration_us &&
        MAX(now_us, due_us) - driver->start_us >= limits->duration_us)
        return false;
    if (due_us > now_us)
        g_usleep(due_us - now_us);
    send_job(self, due_us);
    return true;
}

static void *produce(void *data)
{
    producer *self = data;
    const kq_driver_options *options = &self->driver->options;
    prctl(PR_SET_TIMERSLACK, 1); /* or each sleep would add 50 us to a job's latency */
    for (uint64_t place = self->index; take_turn(self, place);)
        place += options->producer_count;
    kernq_flush(options->clients[self->index], NULL);
    return NULL;
}

static void sum_up(kq_driver *driver, kq_driver_timing *timing)
{
    g_autofree kq_latencies *sum = g_new0(kq_latencies, 1);
    timing->seconds = (double)(kq_clock_us() - driver->start_us) / KQ_SECOND;
    for (size_t i = 0; i < driver->options.producer_count; i++) {
        kq_latencies_merge(sum, &driver->producers[i].latencies);
        memset(&driver->producers[i].latencies, 0, sizeof *sum);
    }
    timing->jobs = sum->count;
    timing->p50_us = kq_latencies_percentile(sum, 50);
    timing->p99_us = kq_latencies_percentile(sum, 99);
    timing->max_us = sum->max_us;
}

bool kq_driver_run(kq_driver *driver, kq_driver_limits limits, kq_driver_timing *timing,
                   kernq_error *call_error, kq_error *err)
{
    call_error->code = KERNQ_OK;
    driver->call_error = call_error;
    driver->err = err;
    driver->limits = limits;
    driver->start_us = kq_clock_us();
    for (size_t i = 0; i < driver->options.producer_count; i++)
        driver->producers[i].thread = g_thread_new("producer", produce, &driver->producers[i]);
    for (size_t i = 0; i < driver->options.producer_count; i++)
        g_thread_join(driver->producers[i].thread);
    sum_up(driver, timing);
    return !driver->has_failed &&
           (!*driver->options.is_interrupted || kq_fail(err, KQ_ERR_IO, "interrupted"));
}
