#include "tools/bench/peers/client/producer.h"

#include <err.h>
#include <math.h>
#include <sys/prctl.h>

#include "common/clock.h"

enum {
    SAMPLES = 32,
    SAMPLE_STRIDE = 101,
};

struct kq_producer {
    const kq_load *load;
    size_t index;
    kq_store *outgoing;
    kq_store *incoming;
    GThread *sender;
    int64_t start_us;
    int64_t end_us;
    uint64_t sent;

    /* The receiver's. Others may look while no job is in flight. */
    kq_latencies latencies;
    uint64_t arrived;    /* and not yet counted in `answered` */
    uint64_t number_sum; /* of all results; it shows if one came twice and another never */
    kq_buffer samples[SAMPLES];

    GMutex lock; /* for `answered` */
    GCond has_answers;
    uint64_t answered;
};

static void check_floats(const char *bytes, size_t size)
{
    for (size_t offset = 0; offset < size; offset += sizeof(float)) {
        float value;
        memcpy(&value, bytes + offset, sizeof value);
        if (!isfinite(value))
            errx(1, "a result is not finite");
    }
}

static void receive_result(void *data, const char *record)
{
    kq_producer *self = data;
    const kq_load *load = self->load;
    kq_store_header header;
    memcpy(&header, record, sizeof header);
    kq_latencies_add(&self->latencies, kq_clock_us() - header.start_us);
    if (load->gives_floats)
        check_floats(record + sizeof header, load->shape.output_bytes);
    self->arrived++;
    self->number_sum += header.number;

    uint64_t stride = load->streams ? load->streams : SAMPLE_STRIDE;
    if (header.number % stride == 0 && (!load->streams || header.number / stride < SAMPLES)) {
        kq_buffer *sample = &self->samples[header.number / stride % SAMPLES];
        sample->size = 0;
        kq_buffer_append(sample, record, kq_store_result_bytes(&load->shape));
    }
}

static void *receive_results(void *data)
{
    kq_producer *self = data;
    for (;; self->arrived = 0) {
        kq_store_collect(self->incoming, receive_result, self);
        g_mutex_lock(&self->lock);
        self->answered += self->arrived;
        g_cond_signal(&self->has_answers);
        g_mutex_unlock(&self->lock);
    }
    return NULL;
}

kq_producer *kq_producer_open(const kq_load *load, size_t index)
{
    kq_producer *self = g_new0(kq_producer, 1);
    self->load = load;
    self->index = index;
    self->outgoing = kq_store_open(load->address, &load->shape, index);
    self->incoming = kq_store_open(load->address, &load->shape, index);
    g_thread_unref(g_thread_new("receiver", receive_results, self));
    return self;
}

static void await_in_flight(kq_producer *self, uint64_t most)
{
    g_mutex_lock(&self->lock);
    while (self->sent > self->answered + most)
        g_cond_wait(&self->has_answers, &self->lock);
    g_mutex_unlock(&self->lock);
}

/* A stream stays with one worker. Other jobs go to each in turn, a round trip's worth at a time. */
static kq_store_job make_job(kq_producer *self, uint64_t round, int64_t start_us)
{
    const kq_load *load = self->load;
    uint64_t number = self->sent++ * load->shape.producers + self->index;
    uint64_t stream = load->streams ? number % load->streams : 0;
    uint64_t starts = (load->pool.size - load->shape.input_bytes) / load->element_bytes + 1;
    return (kq_store_job){{number, start_us, self->index, stream},
                          (const char *)load->pool.data + number % starts * load->element_bytes,
                          (load->streams ? stream : round + self->index) % load->shape.workers};
}

/* When the job that is so far into this producer's run is due. */
static int64_t due_at(const kq_producer *self, uint64_t count, int64_t now_us)
{
    const kq_load *load = self->load;
    uint64_t place = count * load->shape.producers + self->index;
    return load->rate ? self->start_us + (int64_t)(place * KQ_SECOND / load->rate) : now_us;
}

static void *send_jobs(void *data)
{
    kq_producer *self = data;
    uint64_t chunk = MIN(self->load->chunk, self->load->window);
    uint64_t first = self->sent;
    g_autofree kq_store_job *jobs = g_new(kq_store_job, chunk);
    prctl(PR_SET_TIMERSLACK, 1);
    for (uint64_t round = 0;; round++) {
        await_in_flight(self, self->load->window - chunk);
        int64_t now_us = kq_clock_us();
        int64_t due_us = due_at(self, self->sent - first, now_us);
        if (self->sent && MAX(now_us, due_us) >= self->end_us)
            break;
        if (due_us > now_us) {
            g_usleep(due_us - now_us);
            now_us = kq_clock_us();
        }
        size_t count = 0;
        for (; count < chunk && due_us <= now_us; due_us = due_at(self, self->sent - first, now_us))
            jobs[count++] = make_job(self, round, due_us);
        kq_store_submit(self->outgoing, jobs, count);
    }
    await_in_flight(self, 0);
    return NULL;
}

void kq_producer_start(kq_producer *producer, int64_t start_us, int64_t end_us)
{
    producer->start_us = start_us;
    producer->end_us = end_us;
    producer->sender = g_thread_new("sender", send_jobs, producer);
}

void kq_producer_join(kq_producer *producer, kq_latencies *sum)
{
    g_thread_join(producer->sender);
    uint64_t count = producer->sent;
    uint64_t number_sum =
        count * (count - 1) / 2 * producer->load->shape.producers + count * producer->index;
    if (producer->answered != count || producer->number_sum != number_sum)
        errx(1, "the results are not one for each job");
    kq_latencies_merge(sum, &producer->latencies);
    memset(&producer->latencies, 0, sizeof producer->latencies);
}

void kq_producer_write_samples(const kq_producer *producer, FILE *file)
{
    for (size_t i = 0; i < SAMPLES; i++)
        if (producer->samples[i].size)
            fwrite(producer->samples[i].data, producer->samples[i].size, 1, file);
}
