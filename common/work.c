#include "common/work.h"

#include "common/limits.h"
#include "common/record.h"

#define FIRST_TAG (0x6b710000 + (KQ_PROTOCOL << 8))

#define FIELD(message, member, ...) KQ_NAMED_FIELD(#member, kq_work, message.member, __VA_ARGS__)
#define HEADER KQ_FIELD(kq_work, worker, KQ_UINT), KQ_FIELD(kq_work, grant, KQ_UINT)

enum {
    MAX_TEXT_BYTES = 16384
};

static const kq_field heartbeat_fields[] = {
    HEADER,
    FIELD(heartbeat, host, KQ_STRING, .max = MAX_TEXT_BYTES),
    FIELD(heartbeat, pid, KQ_UINT),
    FIELD(heartbeat, executor_pid, KQ_UINT),
    FIELD(heartbeat, device, KQ_STRING, .max = MAX_TEXT_BYTES),
    FIELD(heartbeat, session, KQ_UINT),
    FIELD(heartbeat, draining, KQ_FLAG),
    FIELD(heartbeat, gone, KQ_FLAG),
    FIELD(heartbeat, fault, KQ_STRING, .max = MAX_TEXT_BYTES),
    FIELD(heartbeat, gauges, KQ_BINARY, .max = MAX_TEXT_BYTES),
};

static const kq_field pulse_fields[] = {
    HEADER,
    FIELD(pulse, heartbeat_us, KQ_INT),
    FIELD(pulse, drain, KQ_FLAG),
};

static const kq_field hello_fields[] = {
    HEADER,
    FIELD(hello, session, KQ_UINT),
    FIELD(hello, number, KQ_UINT),
    FIELD(hello, description, KQ_STRING, .max = MAX_TEXT_BYTES),
    FIELD(hello, credit, KQ_UINT, .max = 64),
    FIELD(hello, max_batch, KQ_UINT, .max = KQ_MAX_BATCH),
    FIELD(hello, max_streams, KQ_UINT),
    FIELD(hello, state_bytes, KQ_UINT),
    FIELD(hello, stats, KQ_BINARY, .max = MAX_TEXT_BYTES),
    FIELD(hello, blame.session, KQ_UINT),
    FIELD(hello, blame.grant, KQ_UINT),
    FIELD(hello, blame.first_lease, KQ_UINT),
    FIELD(hello, blame.last_lease, KQ_UINT),
    FIELD(hello, blame.job, KQ_UINT),
    FIELD(hello, blame.cause, KQ_STRING, .max = MAX_TEXT_BYTES),
    FIELD(hello, memory_bytes, KQ_UINT),
};

static const kq_field roll_fields[] = {
    HEADER,
    FIELD(roll, journal, KQ_UINT),
    FIELD(roll, hello, KQ_UINT),
    FIELD(roll, heartbeat_us, KQ_INT),
    FIELD(roll, last_lease, KQ_UINT),
    FIELD(roll, open, KQ_BINARY),
    FIELD(roll, dismissed, KQ_FLAG),
};

static const kq_field batch_fields[] = {
    HEADER,
    FIELD(batch, lease, KQ_UINT),
    FIELD(batch, floor, KQ_UINT),
    FIELD(batch, orders, KQ_BINARY, .max = KQ_MAX_BATCH * sizeof(kq_order)),
    FIELD(batch, version, KQ_STRING),
    FIELD(batch, dims, KQ_BINARY),
    FIELD(batch, input_bytes, KQ_UINT, .max = KQ_MAX_JOB_BYTES),
    FIELD(batch, output_bytes, KQ_UINT, .max = KQ_MAX_JOB_BYTES),
    FIELD(batch, solo, KQ_FLAG),
};

static const kq_field result_fields[] = {
    HEADER,
    FIELD(result, lease, KQ_UINT),
    FIELD(result, device_ns, KQ_UINT),
    FIELD(result, reports, KQ_BINARY),
    FIELD(result, causes, KQ_BINARY),
};

static const kq_field supply_fields[] = {
    HEADER,
    FIELD(supply, version, KQ_STRING),
    FIELD(supply, definition_bytes, KQ_UINT),
    FIELD(supply, error, KQ_STRING),
};

static const kq_schema schemas[KQ_WORK_TYPE_COUNT] = {
    [KQ_WORK_HEARTBEAT] = KQ_SCHEMA_OF(heartbeat_fields),
    [KQ_WORK_PULSE] = KQ_SCHEMA_OF(pulse_fields),
    [KQ_WORK_HELLO] = KQ_SCHEMA_OF(hello_fields),
    [KQ_WORK_RESULT] = KQ_SCHEMA_OF(result_fields),
    [KQ_WORK_FETCH] = KQ_SCHEMA_OF(supply_fields),
    [KQ_WORK_ROLL] = KQ_SCHEMA_OF(roll_fields),
    [KQ_WORK_BATCH] = KQ_SCHEMA_OF(batch_fields),
    [KQ_WORK_PIPELINE] = KQ_SCHEMA_OF(supply_fields),
};

bool kq_work_recognise(const kq_value *value)
{
    if (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size == 0)
        return false;
    const kq_value *tag = value->via.array.ptr;
    return tag->type == MSGPACK_OBJECT_POSITIVE_INTEGER && tag->via.u64 >= FIRST_TAG &&
           tag->via.u64 < FIRST_TAG + KQ_WORK_TYPE_COUNT;
}

bool kq_work_decode(kq_work *message, const kq_value *value, kq_error *err)
{
    uint64_t tag;
    kq_list row;
    if (!kq_work_recognise(value))
        return kq_fail(err, KQ_ERR_INVALID, "the broker and the worker speak different protocols");
    if (!kq_record_open_row(value, &tag, &row, err))
        return false;
    memset(message, 0, sizeof *message);
    message->type = (kq_work_type)(tag - FIRST_TAG);
    return kq_record_read_row(schemas[message->type], row, message, err);
}

void kq_work_encode(const kq_work *message, kq_buffer *out)
{
    kq_record_write_row(schemas[message->type], FIRST_TAG + message->type, message, out);
}
