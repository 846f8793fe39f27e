#include "broker/core/tenures.h"

#include "broker/core/leases.h"
#include "broker/core/streams.h"

#define IDLE_US (30 * KQ_SECOND)
#define HIGH_WATER 0.9
#define LOW_WATER 0.8

static GQueue *list_of(kq_stream *stream)
{
    return stream->is_idle ? &stream->owner->idle : &stream->owner->busy;
}

/* For these totals, which include the visitors. */
static bool is_above(const kq_worker *worker, size_t count, size_t bytes, double level)
{
    count -= worker->visitor_count;
    bytes -= worker->visitor_bytes;
    return count > level * worker->max_streams || bytes > level * worker->max_state_bytes;
}

/* Addresses rise with time. Such a stream would push out one that is likelier to be used again. */
static bool is_colder_than_idle_ones(const kq_stream *stream, const kq_worker *worker)
{
    const kq_stream *longest_idle = worker->idle.head ? worker->idle.head->data : NULL;
    return longest_idle && stream->jobs.length == 1 &&
           stream->record.last_step < longest_idle->record.last_step;
}

static bool may_stay(const kq_stream *stream, const kq_worker *worker, size_t state_bytes)
{
    size_t count = kq_tenure_count(worker) + 1;
    size_t bytes = worker->state_bytes + state_bytes;
    return !is_above(worker, count, bytes,
                     is_colder_than_idle_ones(stream, worker) ? HIGH_WATER : 1);
}

void kq_tenure_begin(kq_core *core, kq_stream *stream, kq_worker *worker, size_t state_bytes)
{
    stream->visiting = !may_stay(stream, worker, state_bytes);
    stream->owner = worker;
    stream->tenure = ++core->last_serial;
    stream->state_bytes = state_bytes;
    stream->unsaved_steps = 0;
    stream->is_idle = false;
    stream->owner_link = (GList){.data = stream};
    g_queue_push_tail_link(&worker->busy, &stream->owner_link);
    worker->state_bytes += state_bytes;
    if (stream->visiting) {
        worker->visitor_count++;
        worker->visitor_bytes += state_bytes;
    }
}

void kq_tenure_end(kq_core *core, kq_stream *stream)
{
    if (stream->parking)
        g_array_index(stream->parking->slots, kq_slot, stream->parking_slot).parked = NULL;
    g_queue_unlink(list_of(stream), &stream->owner_link);
    stream->owner->state_bytes -= stream->state_bytes;
    if (stream->visiting) {
        stream->owner->visitor_count--;
        stream->owner->visitor_bytes -= stream->state_bytes;
    } else if (stream->evicted) {
        stream->owner->evicted_count--;
        stream->owner->evicted_bytes -= stream->state_bytes;
    }
    stream->owner = NULL;
    stream->parking = NULL;
    stream->evicted = false;
    stream->leaving = false;
    kq_stream_stir(core, stream);
}

void kq_tenure_abandon(kq_core *core, kq_stream *stream)
{
    if (!stream->owner)
        return;
    kq_order order = {.tenure = stream->tenure, .flags = KQ_RELEASE};
    if (stream->state_bytes)
        kq_buffer_append(&stream->owner->drops, &order, sizeof order);
    kq_tenure_end(core, stream);
}

void kq_tenure_park(kq_core *core, kq_stream *stream)
{
    stream->leaving = true;
    kq_tenure_set_idle(core, stream, false);
    kq_lease_add_parking(core, stream);
}

void kq_tenure_set_idle(kq_core *core, kq_stream *stream, bool idle)
{
    if (stream->is_idle == idle)
        return;
    g_queue_unlink(list_of(stream), &stream->owner_link);
    stream->is_idle = idle;
    stream->idle_since_us = core->now_us;
    g_queue_push_tail_link(list_of(stream), &stream->owner_link);
}

static void evict(kq_core *core, kq_stream *stream)
{
    if (stream->evicted)
        return;
    stream->evicted = true;
    if (!stream->visiting) {
        stream->owner->evicted_count++;
        stream->owner->evicted_bytes += stream->state_bytes;
    }
    kq_tenure_set_idle(core, stream, false);
    kq_stream_stir(core, stream);
}

/* Once the streams that have been evicted are gone. */
static bool will_be_above(const kq_worker *worker, double level)
{
    return is_above(worker, kq_tenure_count(worker) - worker->evicted_count,
                    worker->state_bytes - worker->evicted_bytes, level);
}

void kq_tenures_evict(kq_core *core, kq_worker *worker)
{
    bool all = worker->draining || worker->aside_until_us > core->now_us;
    bool crowded = will_be_above(worker, HIGH_WATER);
    while (worker->idle.head) {
        kq_stream *stream = worker->idle.head->data;
        crowded = crowded && will_be_above(worker, LOW_WATER);
        if (!all && !crowded && core->now_us - stream->idle_since_us < IDLE_US)
            break;
        evict(core, stream);
    }
    for (GList *link = worker->busy.head; all && link; link = link->next)
        evict(core, link->data);
}

void kq_tenures_lose(kq_core *core, kq_worker *worker)
{
    while (kq_tenure_count(worker) > 0) {
        kq_stream *stream = (worker->idle.head ? worker->idle.head : worker->busy.head)->data;
        kq_stream_break(core, stream);
        kq_tenure_end(core, stream);
    }
    worker->drops.size = 0;
}
