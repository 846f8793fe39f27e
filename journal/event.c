#include "journal/event.h"

#include <inttypes.h>

#include "common/row.h"

/* The order of the fields is the format. A new field goes last, and 0 must be its old meaning. */
// NOLINTBEGIN(bugprone-macro-parentheses): member designators cannot take them
#define FIELD(event, member, type) KQ_NAMED_FIELD(#member, kq_event, event.member, type)
#define TIMES KQ_FIELD(kq_event, time_us, KQ_INT), KQ_FIELD(kq_event, wall_us, KQ_INT)
#define PAYLOAD(event, member)                                                                     \
    FIELD(event, member.address, KQ_UINT), FIELD(event, member.size, KQ_UINT),                     \
        FIELD(event, member.digest, KQ_UINT)
// NOLINTEND(bugprone-macro-parentheses)

static const kq_field epoch_fields[] = {
    TIMES,
    FIELD(epoch, number, KQ_UINT),
};

static const kq_field pipeline_fields[] = {
    TIMES,
    FIELD(pipeline, version, KQ_UINT),
    PAYLOAD(pipeline, definition),
    PAYLOAD(pipeline, weights),
};

static const kq_field activated_fields[] = {
    TIMES,
    FIELD(activated, version, KQ_UINT),
};

static const kq_field queue_fields[] = {
    TIMES,
    FIELD(queue, number, KQ_UINT),
    FIELD(queue, name, KQ_STRING),
    FIELD(queue, weight, KQ_UINT),
    FIELD(queue, paused, KQ_FLAG),
};

static const kq_field platform_fields[] = {
    TIMES,
    FIELD(platform, number, KQ_UINT),
    FIELD(platform, text, KQ_STRING),
};

static const kq_field request_fields[] = {
    TIMES,
    FIELD(request, producer, KQ_UINT),
    FIELD(request, seq, KQ_UINT),
    FIELD(request, first_id, KQ_UINT),
    FIELD(request, count, KQ_UINT),
};

static const kq_field accepted_fields[] = {
    TIMES,
    FIELD(accepted, id, KQ_UINT),
    FIELD(accepted, version, KQ_UINT),
    FIELD(accepted, queue, KQ_UINT),
    FIELD(accepted, seed, KQ_UINT),
    PAYLOAD(accepted, inputs),
    FIELD(accepted, dims, KQ_BINARY),
    FIELD(accepted, stream, KQ_STRING),
    FIELD(accepted, key, KQ_STRING),
    FIELD(accepted, fingerprint, KQ_UINT),
    FIELD(accepted, group, KQ_STRING),
    FIELD(accepted, priority, KQ_INT),
    FIELD(accepted, delay_ms, KQ_UINT),
    FIELD(accepted, deadline_ms, KQ_UINT),
    FIELD(accepted, timeout_ms, KQ_UINT),
    FIELD(accepted, max_attempts, KQ_UINT),
    FIELD(accepted, after, KQ_BINARY),
    FIELD(accepted, links, KQ_BINARY),
    FIELD(accepted, retry_of, KQ_UINT),
    FIELD(accepted, goes_first, KQ_FLAG),
    FIELD(accepted, owner, KQ_UINT),
};

static const kq_field leased_fields[] = {
    TIMES,
    FIELD(leased, number, KQ_UINT),
    FIELD(leased, worker, KQ_UINT),
    FIELD(leased, jobs, KQ_BINARY),
};

static const kq_field returned_fields[] = {
    TIMES,
    FIELD(returned, id, KQ_UINT),
    FIELD(returned, attempts, KQ_UINT),
    FIELD(returned, suspicion, KQ_UINT),
    FIELD(returned, spared, KQ_FLAG),
    FIELD(returned, not_before_us, KQ_INT),
    FIELD(returned, lease, KQ_UINT),
    FIELD(returned, previous, KQ_UINT),
    FIELD(returned, cause, KQ_STRING),
};

static const kq_field finished_fields[] = {
    TIMES,
    FIELD(finished, id, KQ_UINT),
    FIELD(finished, status, KQ_UINT),
    FIELD(finished, attempts, KQ_UINT),
    FIELD(finished, accepted, KQ_UINT),
    FIELD(finished, lease, KQ_UINT),
    FIELD(finished, platform, KQ_UINT),
    PAYLOAD(finished, outputs),
    FIELD(finished, device_ns, KQ_UINT),
    FIELD(finished, position, KQ_UINT),
    FIELD(finished, state_before, KQ_UINT),
    FIELD(finished, state_after, KQ_UINT),
    FIELD(finished, previous_step, KQ_UINT),
    FIELD(finished, returned, KQ_UINT),
    FIELD(finished, error, KQ_STRING),
    FIELD(finished, links, KQ_BINARY),
};

static const kq_field state_fields[] = {
    TIMES,
    FIELD(state, version, KQ_UINT),
    FIELD(state, stream, KQ_STRING),
    FIELD(state, origin, KQ_UINT),
    FIELD(state, position, KQ_UINT),
    FIELD(state, digest, KQ_UINT),
    PAYLOAD(state, bytes),
    FIELD(state, previous, KQ_UINT),
};

static const kq_field stream_fields[] = {
    TIMES,
    FIELD(stream, version, KQ_UINT),
    FIELD(stream, stream, KQ_STRING),
    FIELD(stream, change, KQ_UINT),
    FIELD(stream, reason, KQ_STRING),
};

static const kq_field retired_fields[] = {
    TIMES,
    FIELD(retired, version, KQ_UINT),
};

static const kq_field erased_fields[] = {
    TIMES,
    FIELD(erased, jobs, KQ_BINARY),
    FIELD(erased, extents, KQ_BINARY),
    FIELD(erased, previous, KQ_UINT),
};

static const kq_field compacted_fields[] = {
    TIMES,
    FIELD(compacted, last_id, KQ_UINT),
    FIELD(compacted, first_id, KQ_UINT),
    FIELD(compacted, first_wall_us, KQ_INT),
    FIELD(compacted, erased, KQ_UINT),
};

static const kq_field key_fields[] = {
    TIMES,
    FIELD(key, number, KQ_UINT),
    FIELD(key, name, KQ_STRING),
    FIELD(key, role, KQ_UINT),
    FIELD(key, public_key, KQ_STRING),
};

static const struct {
    const char *name;
    kq_schema schema;
} types[KQ_EVENT_TYPE_END] = {
    [KQ_EVENT_EPOCH] = {"epoch", KQ_SCHEMA_OF(epoch_fields)},
    [KQ_EVENT_PIPELINE] = {"pipeline", KQ_SCHEMA_OF(pipeline_fields)},
    [KQ_EVENT_ACTIVATED] = {"activated", KQ_SCHEMA_OF(activated_fields)},
    [KQ_EVENT_QUEUE] = {"queue", KQ_SCHEMA_OF(queue_fields)},
    [KQ_EVENT_PLATFORM] = {"platform", KQ_SCHEMA_OF(platform_fields)},
    [KQ_EVENT_REQUEST] = {"request", KQ_SCHEMA_OF(request_fields)},
    [KQ_EVENT_ACCEPTED] = {"accepted", KQ_SCHEMA_OF(accepted_fields)},
    [KQ_EVENT_LEASED] = {"leased", KQ_SCHEMA_OF(leased_fields)},
    [KQ_EVENT_RETURNED] = {"returned", KQ_SCHEMA_OF(returned_fields)},
    [KQ_EVENT_FINISHED] = {"finished", KQ_SCHEMA_OF(finished_fields)},
    [KQ_EVENT_STATE] = {"state", KQ_SCHEMA_OF(state_fields)},
    [KQ_EVENT_STREAM] = {"stream", KQ_SCHEMA_OF(stream_fields)},
    [KQ_EVENT_RETIRED] = {"retired", KQ_SCHEMA_OF(retired_fields)},
    [KQ_EVENT_ERASED] = {"erased", KQ_SCHEMA_OF(erased_fields)},
    [KQ_EVENT_COMPACTED] = {"compacted", KQ_SCHEMA_OF(compacted_fields)},
    [KQ_EVENT_KEY] = {"key", KQ_SCHEMA_OF(key_fields)},
};

const char *kq_event_name(kq_event_type type)
{
    return types[type].name;
}

size_t kq_event_payloads(const kq_event *event, kq_payload payloads[2])
{
    switch (event->type) {
    case KQ_EVENT_PIPELINE:
        payloads[0] = event->pipeline.definition;
        payloads[1] = event->pipeline.weights;
        return 2;
    case KQ_EVENT_ACCEPTED:
        payloads[0] = event->accepted.inputs;
        return 1;
    case KQ_EVENT_FINISHED:
        payloads[0] = event->finished.outputs;
        return 1;
    case KQ_EVENT_STATE:
        payloads[0] = event->state.bytes;
        return 1;
    default:
        return 0;
    }
}

uint64_t kq_event_job(const kq_event *event)
{
    switch (event->type) {
    case KQ_EVENT_ACCEPTED:
        return event->accepted.id;
    case KQ_EVENT_RETURNED:
        return event->returned.id;
    case KQ_EVENT_FINISHED:
        return event->finished.id;
    default:
        return 0;
    }
}

__attribute__((flatten)) void kq_event_encode(const kq_event *event, kq_buffer *out)
{
    if (event->type == KQ_EVENT_ACCEPTED)
        kq_row_write(KQ_SCHEMA(accepted_fields), KQ_EVENT_ACCEPTED, event, out);
    else if (event->type == KQ_EVENT_FINISHED)
        kq_row_write(KQ_SCHEMA(finished_fields), KQ_EVENT_FINISHED, event, out);
    else
        kq_record_write_row(types[event->type].schema, event->type, event, out);
}

bool kq_event_decode(kq_event *event, kq_bytes bytes, kq_unpacker *unpacker, kq_error *err)
{
    uint64_t type;
    kq_list row;
    const kq_value *value = kq_unpack(unpacker, bytes, err);
    if (!value || !kq_record_open_row(value, &type, &row, err))
        return false;
    if (type == 0 || type >= KQ_EVENT_TYPE_END)
        return kq_fail(err, KQ_ERR_INVALID, "unknown type %" PRIu64, type);
    memset(event, 0, sizeof *event);
    event->type = (kq_event_type)type;
    return kq_record_read_row(types[type].schema, row, event, err);
}
