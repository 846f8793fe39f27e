#include "broker/requests/events.h"

#include "broker/core/catalog.h"
#include "broker/core/members.h"
#include "broker/requests/scope.h"

static void describe_version(const kq_core *core, uint64_t number, kq_collection *map)
{
    const kq_version *version = kq_numbered(core->versions, number);
    if (!version)
        return;
    kq_pack_string(kq_key(map, "pipeline"), version->signature->name);
    kq_pack_string(kq_key(map, "version"), version->signature->version.text);
}

void kq_describe_labels(const kq_call *call, const kq_accepted_event *job, kq_collection *map)
{
    const kq_core *core = call->core;
    const kq_peer *peer = call->caller.peer;
    const kq_member *owner = kq_numbered(core->members, job->owner);
    const kq_queue *queue = kq_numbered(core->queues, job->queue);
    describe_version(core, job->version, map);
    kq_put_text(map, "queue", kq_text(queue ? queue->name : NULL));
    kq_put_text(map, "owner", kq_text(owner ? owner->name : NULL));
    kq_put_text(map, "stream", kq_scope_unqualify(peer, job->stream));
    kq_put_text(map, "group", kq_scope_unqualify(peer, job->group));
    kq_put_text(map, "key", kq_scope_unqualify(peer, job->key));
    if (job->priority)
        kq_pack_int(kq_key(map, "priority"), job->priority);
    kq_put_nonzero(map, "retry_of", job->retry_of);
}

static void describe_queue(const kq_queue_event *queue, kq_collection *map)
{
    kq_put_text(map, "queue", queue->name);
    kq_pack_uint(kq_key(map, "weight"), queue->weight);
    kq_pack_bool(kq_key(map, "paused"), queue->paused);
}

static void describe_leased(const kq_leased_event *leased, kq_collection *map)
{
    kq_pack_uint(kq_key(map, "worker"), leased->worker);
    kq_pack_uint(kq_key(map, "batch"), kq_id_count(leased->jobs));
    if (kq_id_count(leased->jobs) > 0)
        kq_pack_uint(kq_key(map, "first_job"), kq_id_at(leased->jobs, 0));
}

static const char *excuse_for(const kq_returned_event *returned)
{
    if (returned->spared)
        return "not charged: it has failed on one worker, which may be the worker's fault";
    if (returned->suspicion != KQ_TRUSTED)
        return "not charged: its worker or broker was lost, so it will run alone";
    return "not charged: it was taken back";
}

static void describe_returned(const kq_returned_event *returned, kq_collection *map)
{
    kq_pack_uint(kq_key(map, "job"), returned->id);
    kq_pack_uint(kq_key(map, "attempts"), returned->attempts);
    kq_put_text(map, "cause",
                returned->cause.data ? returned->cause : kq_text(excuse_for(returned)));
}

static void describe_finished(const kq_finished_event *finished, kq_collection *map)
{
    kq_pack_uint(kq_key(map, "job"), finished->id);
    kq_pack_string(kq_key(map, "status"), kq_status_name((kq_status)finished->status));
    kq_pack_uint(kq_key(map, "attempts"), finished->attempts);
    if (finished->status == KQ_DONE)
        kq_pack_real(kq_key(map, "device_ms"), (double)finished->device_ns / 1e6);
    kq_put_nonzero(map, "position", finished->position);
    kq_put_text(map, "cause", finished->error);
}

static void describe_state(const kq_core *core, const kq_state_event *state, kq_collection *map)
{
    static const char *const origins[] = {
        [KQ_STATE_SNAPSHOT] = "snapshot",
        [KQ_STATE_SET] = "set",
        [KQ_STATE_RESET] = "reset",
        [KQ_STATE_ADOPTED] = "adopted",
    };
    describe_version(core, state->version, map);
    kq_put_text(map, "stream", state->stream);
    kq_pack_uint(kq_key(map, "position"), state->position);
    if (state->origin < G_N_ELEMENTS(origins))
        kq_put_text(map, "change", kq_text(origins[state->origin]));
}

static void describe_stream(const kq_core *core, const kq_stream_event *stream, kq_collection *map)
{
    static const char *const changes[] = {
        [KQ_STREAM_UNBLOCKED] = "unblocked",
        [KQ_STREAM_DIVERGED] = "diverged",
        [KQ_STREAM_ADOPTING] = "adopting",
        [KQ_STREAM_CLOSED] = "closed",
    };
    describe_version(core, stream->version, map);
    kq_put_text(map, "stream", stream->stream);
    if (stream->change < G_N_ELEMENTS(changes))
        kq_put_text(map, "change", kq_text(changes[stream->change]));
    kq_put_text(map, "cause", stream->reason);
}

static void describe_key(const kq_key_event *key, kq_collection *map)
{
    kq_pack_uint(kq_key(map, "number"), key->number);
    kq_put_text(map, "name", key->name);
    kq_pack_string(kq_key(map, "role"), kq_role_name((kq_role)key->role));
}

void kq_describe_event(const kq_call *call, const kq_event *event, kq_collection *map)
{
    const kq_core *core = call->core;
    kq_pack_uint(kq_key(map, "event"), event->address);
    kq_pack_int(kq_key(map, "at_ms"), event->wall_us / KQ_MS);
    kq_pack_string(kq_key(map, "type"), kq_event_name(event->type));
    switch (event->type) {
    case KQ_EVENT_EPOCH:
        kq_pack_uint(kq_key(map, "epoch"), event->epoch.number);
        break;
    case KQ_EVENT_PIPELINE:
        describe_version(core, event->pipeline.version, map);
        break;
    case KQ_EVENT_ACTIVATED:
        describe_version(core, event->activated.version, map);
        break;
    case KQ_EVENT_QUEUE:
        describe_queue(&event->queue, map);
        break;
    case KQ_EVENT_PLATFORM:
        kq_put_text(map, "platform", event->platform.text);
        break;
    case KQ_EVENT_REQUEST:
        kq_pack_uint(kq_key(map, "producer"), event->request.producer);
        kq_pack_uint(kq_key(map, "seq"), event->request.seq);
        kq_pack_uint(kq_key(map, "jobs"), event->request.count);
        break;
    case KQ_EVENT_ACCEPTED:
        kq_pack_uint(kq_key(map, "job"), event->accepted.id);
        kq_describe_labels(call, &event->accepted, map);
        break;
    case KQ_EVENT_LEASED:
        describe_leased(&event->leased, map);
        break;
    case KQ_EVENT_RETURNED:
        describe_returned(&event->returned, map);
        break;
    case KQ_EVENT_FINISHED:
        describe_finished(&event->finished, map);
        break;
    case KQ_EVENT_STATE:
        describe_state(core, &event->state, map);
        break;
    case KQ_EVENT_KEY:
        describe_key(&event->key, map);
        break;
    case KQ_EVENT_STREAM:
        describe_stream(core, &event->stream, map);
        break;
    case KQ_EVENT_RETIRED:
        describe_version(core, event->retired.version, map);
        break;
    case KQ_EVENT_ERASED:
        kq_pack_uint(kq_key(map, "jobs"), kq_id_count(event->erased.jobs));
        break;
    default:
        break;
    }
}
