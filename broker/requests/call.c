#include "broker/requests/call.h"

#include "broker/core/catalog.h"
#include "broker/core/outbox.h"
#include "broker/requests/scope.h"

kq_caller kq_caller_copy(const kq_caller *caller)
{
    return (kq_caller){kq_peer_hold(caller->peer), caller->ref ? g_bytes_ref(caller->ref) : NULL,
                       caller->is_terse, caller->takes_frames};
}

void kq_caller_clear(kq_caller *caller)
{
    g_clear_pointer(&caller->peer, kq_peer_release);
    g_clear_pointer(&caller->ref, g_bytes_unref);
}

static kq_collection begin(const kq_caller *caller, kq_buffer *out, bool ok)
{
    kq_collection reply = kq_begin_map(out);
    kq_pack_bool(kq_key(&reply, "ok"), ok);
    if (caller->ref)
        kq_buffer_append(kq_key(&reply, "ref"), g_bytes_get_data(caller->ref, NULL),
                         g_bytes_get_size(caller->ref));
    return reply;
}

kq_collection kq_reply_begin(const kq_caller *caller, kq_buffer *out)
{
    return begin(caller, out, true);
}

void kq_reply_send(kq_core *core, const kq_caller *caller, kq_buffer *out, GPtrArray *frames)
{
    kq_send(core, caller->peer, out, frames, KQ_WHEN_DURABLE);
}

void kq_reply_error(kq_core *core, const kq_caller *caller, const kq_error *err, int64_t job)
{
    kq_buffer out = {0};
    kq_collection reply = begin(caller, &out, false);
    kq_collection error = kq_begin_map(kq_key(&reply, "error"));
    kq_pack_string(kq_key(&error, "code"), kq_code_name(err->code));
    kq_pack_string(kq_key(&error, "message"), err->message);
    kq_pack_bool(kq_key(&error, "retryable"), kq_code_is_retryable(err->code));
    if (job >= 0)
        kq_pack_int(kq_key(&error, "job"), job);
    kq_reply_send(core, caller, &out, NULL);
}

/* The zone aligns to an int only. */
void *kq_call_allocate(kq_call *call, size_t size)
{
    const uintptr_t mask = _Alignof(max_align_t) - 1;
    char *memory = msgpack_zone_malloc_no_align(call->core->unpacker.zone, size + mask);
    if (!memory)
        g_error("out of memory");
    return memory + (-(uintptr_t)memory & mask);
}

uint64_t *kq_call_read_ids(kq_call *call, kq_list list, const char *field, kq_error *err)
{
    uint64_t *ids = kq_call_allocate(call, list.count * sizeof *ids);
    for (size_t i = 0; i < list.count; i++) {
        if (!kq_value_uint(&list.items[i], &ids[i], err)) {
            kq_error_prefix(err, "%s[%zu]", field, i);
            return NULL;
        }
    }
    return ids;
}

bool kq_call_check_queue(const kq_call *call, kq_bytes name, kq_error *err)
{
    if (kq_queue_find(call->core, name))
        return true;
    if (kq_scope_confines(call->caller.peer) && !kq_bytes_is(name, KQ_DEFAULT_QUEUE))
        return kq_fail(err, KQ_ERR_DENIED,
                       "queue: there is none named \"%.*s\", and only an admin can make one",
                       KQ_TEXT(name));
    return call->core->queues->len <= KQ_MAX_QUEUES ||
           kq_fail(err, KQ_ERR_TOO_LARGE, "queue: there are %d queues already, which is the limit",
                   KQ_MAX_QUEUES);
}

bool kq_take_room(kq_core *core, uint64_t size_bytes, kq_error *err)
{
    if (size_bytes > core->room_bytes)
        return kq_fail(err, KQ_ERR_FULL,
                       "the disk is full: this needs %" PRIu64 " bytes, and %" PRIu64
                       " are free beyond those kept for accepted jobs",
                       size_bytes, core->room_bytes);
    core->room_bytes -= size_bytes;
    return true;
}

void kq_describe_reach(const kq_core *core, kq_collection *map)
{
    kq_put_nonzero(map, "first_id", core->totals.reach.first_id);
    kq_put_nonzero(map, "first_ms", (uint64_t)core->totals.reach.first_wall_us / KQ_MS);
}

void kq_pack_ports(kq_buffer *out, const kq_ports *ports, const void *bytes)
{
    kq_pack_map(out, ports->count);
    for (size_t i = 0; i < ports->count; i++) {
        const kq_port *port = &ports->ports[i];
        kq_bytes data = kq_bytes_slice((kq_bytes){bytes, ports->size}, port->offset, port->size);
        kq_pack_string(out, port->name);
        kq_pack_tensor(out, &(kq_tensor){port->dtype, port->shape, data});
    }
}
