#include "broker/requests/pattern.h"

typedef struct {
    kq_bytes name;
    kq_bytes dtype;
    kq_list shape;
} wire_entry;

static const kq_field entry_fields[] = {
    KQ_FIELD(wire_entry, name, KQ_STRING, .required = true),
    KQ_FIELD(wire_entry, dtype, KQ_STRING, .required = true),
    KQ_FIELD(wire_entry, shape, KQ_LIST, .required = true, .max = KQ_MAX_RANK),
};

static bool add_entry(kq_pattern *pattern, const kq_value *value, kq_error *err)
{
    kq_pattern_entry *entry = &pattern->entries[pattern->count];
    wire_entry wire = {0};
    if (!kq_record_read_map(KQ_SCHEMA(entry_fields), value, &wire, err) ||
        !kq_value_tensor_type(wire.dtype, wire.shape.items, wire.shape.count, &entry->tensor, err))
        return false;
    if (entry->tensor.data.size > KQ_MAX_JOB_BYTES)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "it would have %zu bytes; the limit is %zu",
                       entry->tensor.data.size, KQ_MAX_JOB_BYTES);
    entry->name = wire.name;
    entry->offset = pattern->size;
    pattern->size += entry->tensor.data.size;
    pattern->count++;
    return true;
}

bool kq_pattern_read(kq_call *call, kq_list like, kq_pattern *pattern, kq_error *err)
{
    *pattern = (kq_pattern){.rest = call->data};
    if (call->data.data && !like.items)
        return kq_fail(err, KQ_ERR_INVALID,
                       "expected one frame, got several; a second one needs \"like\"");
    if (like.items)
        pattern->entries = kq_call_allocate(call, like.count * sizeof *pattern->entries);
    for (size_t i = 0; i < like.count; i++)
        if (!add_entry(pattern, &like.items[i], err))
            return kq_fail_in(err, "like[%zu]", i);
    return true;
}

bool kq_pattern_take(kq_pattern *pattern, kq_bytes *data, kq_error *err)
{
    kq_bytes rest = pattern->rest;
    if (rest.size < pattern->size)
        return kq_fail(
            err, KQ_ERR_INVALID,
            "inputs: expected the %zu bytes of \"like\", and the second frame has %zu left",
            pattern->size, rest.size);
    *data = kq_bytes_slice(rest, 0, pattern->size);
    pattern->rest = kq_bytes_slice(rest, pattern->size, rest.size - pattern->size);
    return true;
}

bool kq_pattern_finish(const kq_pattern *pattern, kq_error *err)
{
    return pattern->rest.size == 0 ||
           kq_fail(err, KQ_ERR_INVALID, "the second frame has %zu bytes more than its jobs take",
                   pattern->rest.size);
}
