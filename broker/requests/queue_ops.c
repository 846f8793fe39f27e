/* The ops on the broker as a whole, its queues and its workers. */
#include "broker/core/apply.h"
#include "broker/core/catalog.h"
#include "broker/core/fit.h"
#include "broker/core/health.h"
#include "broker/core/leases.h"
#include "broker/core/tenures.h"
#include "broker/core/workers.h"
#include "broker/requests/handlers.h"
#include "broker/requests/reasons.h"

enum {
    MAX_WEIGHT = 1000
};

static void describe_queue(kq_collection *map, const kq_queue *queue)
{
    kq_pack_string(kq_key(map, "name"), queue->name);
    kq_pack_uint(kq_key(map, "weight"), queue->weight);
    kq_pack_bool(kq_key(map, "paused"), queue->paused);
    kq_pack_uint(kq_key(map, "jobs"), queue->job_count);
    kq_pack_uint(kq_key(map, "running"), queue->running_count);
}

static void describe_backlog(kq_core *core, kq_collection *map, const kq_backlog *backlog)
{
    kq_pack_uint(kq_key(map, "ready"), backlog->count);
    if (!backlog->oldest)
        return;
    g_autofree char *reason = kq_lane_obstacle(core, backlog->oldest);
    kq_put_span_ms(map, "oldest_ms", core->now_us - backlog->oldest->accepted_us);
    kq_put_text(map, "reason", kq_text(reason));
}

static void describe_queues(kq_core *core, kq_buffer *out)
{
    g_autofree kq_backlog *backlogs = kq_lanes_survey(core);
    kq_collection list = kq_begin_array(out);
    for (guint number = 1; number < core->queues->len; number++) {
        const kq_queue *queue = core->queues->pdata[number];
        kq_collection map = kq_begin_map(kq_item(&list));
        describe_queue(&map, queue);
        if (core->options.read_only)
            continue;
        kq_pack_real(kq_key(&map, "device_ms"), (double)queue->device_ns / 1e6);
        describe_backlog(core, &map, &backlogs[number]);
    }
}

static const char *aside_reason(const kq_core *core, const kq_worker *worker)
{
    if (worker->aside_until_us > core->now_us)
        return "it failed several jobs in a row that then passed on other workers";
    return worker->fault;
}

static const char *worker_state(const kq_core *core, const kq_worker *worker)
{
    if (worker->draining)
        return "draining";
    if (aside_reason(core, worker))
        return "set_aside";
    return kq_worker_is_ready(core, worker) ? "ready" : "starting";
}

static size_t running_count(const kq_worker *worker)
{
    size_t count = 0;
    for (const GList *link = worker->leases.head; link; link = link->next) {
        const kq_lease *lease = link->data;
        for (guint i = 0; i < lease->slots->len; i++)
            count += kq_lease_slot(lease, i)->job != NULL;
    }
    return count;
}

/* What a worker says for people is passed on as it came, if it is a map. */
static void relay_map(kq_buffer *out, const kq_buffer *packed)
{
    kq_unpacker unpacker = {0};
    kq_error err;
    const kq_value *map = packed->size ? kq_unpack(&unpacker, kq_buffer_bytes(packed), &err) : NULL;
    if (map && map->type == MSGPACK_OBJECT_MAP)
        kq_pack_object(out, map);
    else
        kq_pack_map(out, 0);
    kq_unpacker_free(&unpacker);
}

static void describe_worker(const kq_core *core, kq_collection *map, const kq_worker *worker)
{
    kq_pack_uint(kq_key(map, "id"), worker->id);
    kq_pack_string(kq_key(map, "host"), worker->host);
    kq_put_text(map, "key", kq_text(worker->member ? worker->member->name : NULL));
    kq_pack_uint(kq_key(map, "pid"), worker->pid);
    kq_pack_uint(kq_key(map, "executor_pid"), worker->executor_pid);
    kq_pack_string(kq_key(map, "device"), worker->device);
    kq_pack_string(kq_key(map, "platform"), worker->description);
    kq_pack_string(kq_key(map, "state"), worker_state(core, worker));
    if (aside_reason(core, worker))
        kq_pack_string(kq_key(map, "reason"), aside_reason(core, worker));
    kq_pack_uint(kq_key(map, "running"), running_count(worker));
    kq_pack_uint(kq_key(map, "streams"), kq_tenure_count(worker));
    kq_pack_uint(kq_key(map, "done"), worker->done);
    kq_pack_uint(kq_key(map, "restarts"), MAX(worker->newest_session, 1) - 1);
    kq_pack_uint(kq_key(map, "device_ms"), worker->device_ns / 1000000);
    if (worker->leases.length > 0)
        kq_put_span_ms(map, "batch_age_ms", core->now_us - worker->progress_us);
    relay_map(kq_key(map, "stats"), &worker->stats);
    relay_map(kq_key(map, "gpu"), &worker->gauges);
}

static void describe_limits(const kq_core *core, kq_buffer *out)
{
    kq_collection map = kq_begin_map(out);
    kq_pack_uint(kq_key(&map, "frame_bytes"), KQ_MAX_FRAME_BYTES);
    kq_pack_uint(kq_key(&map, "request_bytes"), KQ_MAX_REQUEST_BYTES);
    kq_pack_uint(kq_key(&map, "job_bytes"), KQ_MAX_JOB_BYTES);
    kq_pack_uint(kq_key(&map, "request_jobs"), KQ_MAX_REQUEST_JOBS);
    kq_pack_uint(kq_key(&map, "name_bytes"), KQ_MAX_NAME_BYTES);
    kq_pack_uint(kq_key(&map, "label_bytes"), KQ_MAX_LABEL_BYTES);
    kq_pack_uint(kq_key(&map, "parents"), KQ_MAX_PARENTS);
    kq_pack_uint(kq_key(&map, "attempts"), KQ_MAX_ATTEMPTS);
    kq_pack_uint(kq_key(&map, "queues"), KQ_MAX_QUEUES);
    kq_pack_uint(kq_key(&map, "keys"), KQ_MAX_KEYS);
    kq_pack_uint(kq_key(&map, "queued_jobs"), core->options.max_jobs);
    kq_pack_uint(kq_key(&map, "queued_bytes"), core->options.max_bytes);
}

static void describe_service(const kq_core *core, kq_collection *reply)
{
    g_autofree char *problem = kq_health_problem(core);
    kq_pack_int(kq_key(reply, "uptime_ms"), (core->now_us - core->started_us) / KQ_MS);
    kq_pack_bool(kq_key(reply, "healthy"), !problem);
    kq_put_text(reply, "problem", kq_text(problem));
    describe_limits(core, kq_key(reply, "limits"));
}

bool kq_handle_status(kq_call *call, kq_error *err)
{
    kq_core *core = call->core;
    kq_collection *reply = &call->reply;
    kq_storage *storage = kq_journal_storage(core->journal);
    if (!kq_record_read_map((kq_schema){0}, call->body, NULL, err))
        return false;
    kq_pack_uint(kq_key(reply, "protocol"), KQ_PROTOCOL);
    kq_pack_uint(kq_key(reply, "epoch"), core->totals.epoch);
    kq_pack_bool(kq_key(reply, "live"), !core->options.read_only);
    kq_pack_int(kq_key(reply, "at_ms"), core->wall_us / KQ_MS);
    kq_pack_uint(kq_key(reply, "event"), core->totals.last_event);
    kq_pack_uint(kq_key(reply, "queued_bytes"), core->queued_bytes);
    kq_pack_uint(kq_key(reply, "journal_bytes"), storage->size_bytes(storage));
    kq_describe_reach(core, reply);

    kq_collection counts = kq_begin_map(kq_key(reply, "jobs"));
    for (kq_status status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++)
        kq_pack_uint(kq_key(&counts, kq_status_name(status)), core->totals.counts[status]);

    describe_queues(core, kq_key(reply, "queues"));
    kq_collection workers = kq_begin_array(kq_key(reply, "workers"));
    for (guint i = 0; i < core->workers->len; i++) {
        kq_collection map = kq_begin_map(kq_item(&workers));
        describe_worker(core, &map, core->workers->pdata[i]);
    }
    if (!core->options.read_only)
        describe_service(core, reply);
    return true;
}

static void pack_histogram(kq_buffer *out, const kq_histogram *histogram)
{
    kq_collection map = kq_begin_map(out);
    kq_pack_uint(kq_key(&map, "count"), histogram->count);
    kq_pack_uint(kq_key(&map, "sum"), histogram->sum);
    kq_collection buckets = kq_begin_array(kq_key(&map, "buckets"));
    for (unsigned i = 0; i < KQ_BUCKET_COUNT; i++)
        if (histogram->buckets[i])
            kq_pack_ids(kq_item(&buckets), (uint64_t[]){kq_bucket_bound(i), histogram->buckets[i]},
                        2);
}

bool kq_handle_meters(kq_call *call, kq_error *err)
{
    const kq_meters *meters = &call->core->meters;
    if (!kq_handle_status(call, err))
        return false;
    pack_histogram(kq_key(&call->reply, "wait_us"), &meters->wait_us);
    pack_histogram(kq_key(&call->reply, "latency_us"), &meters->latency_us);
    pack_histogram(kq_key(&call->reply, "batch_jobs"), &meters->batch_jobs);
    kq_pack_uint(kq_key(&call->reply, "refusals"), meters->refusals);
    return true;
}

typedef struct {
    kq_bytes queue;
    bool paused;
    uint64_t weight;
    uint64_t worker;
} request;

static const kq_field queue_fields[] = {
    KQ_QUEUE_FIELD(request, .required = true),
    KQ_FIELD(request, paused, KQ_FLAG),
    KQ_FIELD(request, weight, KQ_UINT, .min = 1, .max = MAX_WEIGHT),
};

static const kq_field drain_fields[] = {
    KQ_FIELD(request, worker, KQ_UINT, .required = true),
};

bool kq_handle_set_queue(kq_call *call, kq_error *err)
{
    request asked = {0};
    if (!kq_record_read_map(KQ_SCHEMA(queue_fields), call->body, &asked, err) ||
        !kq_call_check_queue(call, asked.queue, err))
        return false;
    const kq_queue *queue = kq_queue_ensure(call->core, asked.queue);
    /* Read again over the present settings, which the absent fields thus keep. */
    asked = (request){.paused = queue->paused, .weight = queue->weight};
    kq_record_read_map(KQ_SCHEMA(queue_fields), call->body, &asked, err);
    kq_emit(call->core, &(kq_event){KQ_EVENT_QUEUE, .queue = {queue->number, asked.queue,
                                                              asked.weight, asked.paused}});
    describe_queue(&call->reply, queue);
    return true;
}

bool kq_handle_drain(kq_call *call, kq_error *err)
{
    request asked = {0};
    if (!kq_record_read_map(KQ_SCHEMA(drain_fields), call->body, &asked, err))
        return false;
    kq_worker *worker = kq_worker_find(call->core, asked.worker);
    if (!worker)
        return kq_fail(err, KQ_ERR_NOT_FOUND, "worker: there is none with the id %" PRIu64,
                       asked.worker);
    kq_worker_drain(call->core, worker);
    describe_worker(call->core, &call->reply, worker);
    return true;
}
