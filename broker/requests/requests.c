#include "broker/requests/requests.h"

#include "broker/core/members.h"
#include "broker/core/outbox.h"
#include "broker/requests/handlers.h"

#define MAX_PART_BYTES (2 * KQ_MAX_REQUEST_BYTES) /* of all peers together */

static kq_handler handle_part;

typedef struct {
    const char *name;
    kq_handler *handle;
    bool only_reads;
    bool for_producers; /* its handler must then keep to scope.h; otherwise it is for admins */
    bool takes_data;
} operation;

static const operation ops[] = {
    {"run", kq_handle_run, .for_producers = true, .takes_data = true},
    {"submit", kq_handle_submit, .for_producers = true, .takes_data = true},
    {"results", kq_handle_results, .only_reads = true, .for_producers = true},
    {"cancel", kq_handle_cancel, .for_producers = true},
    {"retry", kq_handle_retry, .for_producers = true},
    {"status", kq_handle_status, .only_reads = true, .for_producers = true},
    {"part", handle_part, .for_producers = true, .takes_data = true},
    {"add_pipeline", kq_handle_add_pipeline},
    {"use_pipeline", kq_handle_use_pipeline},
    {"pipeline", kq_handle_pipeline, .only_reads = true, .for_producers = true},
    {"pipelines", kq_handle_pipelines, .only_reads = true, .for_producers = true},
    {"streams", kq_handle_streams, .only_reads = true, .for_producers = true},
    {"stream", kq_handle_stream, .only_reads = true, .for_producers = true},
    {"get_state", kq_handle_get_state, .for_producers = true},
    {"set_state", kq_handle_set_state, .for_producers = true},
    {"reset_stream", kq_handle_reset_stream, .for_producers = true},
    {"adopt_stream", kq_handle_adopt_stream, .for_producers = true},
    {"close_stream", kq_handle_close_stream, .for_producers = true},
    {"set_queue", kq_handle_set_queue},
    {"drain", kq_handle_drain},
    {"jobs", kq_handle_jobs, .only_reads = true, .for_producers = true},
    {"job", kq_handle_job, .only_reads = true, .for_producers = true},
    {"inputs", kq_handle_inputs, .only_reads = true, .for_producers = true},
    {"events", kq_handle_events, .only_reads = true},
    {"meters", kq_handle_meters},
    {"prune", kq_handle_prune},
    {"erase", kq_handle_erase},
    {"keys", kq_handle_keys, .only_reads = true},
    {"add_key", kq_handle_add_key},
    {"revoke_key", kq_handle_revoke_key},
};

/* Removes a field from the map, so that handlers need not know of it. Nil if it is absent. */
static kq_value take_field(kq_value *map, const char *name)
{
    const kq_value *found = kq_value_find(map, name);
    if (!found)
        return (kq_value){.type = MSGPACK_OBJECT_NIL};
    kq_value value = *found;
    msgpack_object_kv *pair = map->via.map.ptr;
    while (&pair->val != found)
        pair++;
    *pair = map->via.map.ptr[--map->via.map.size];
    return value;
}

static bool read_ref(kq_call *call, const kq_value *ref, kq_error *err)
{
    kq_number number;
    if (ref->type == MSGPACK_OBJECT_NIL)
        return true;
    bool is_text = ref->type == MSGPACK_OBJECT_STR && ref->via.str.size <= KQ_MAX_LABEL_BYTES;
    if (!is_text && !kq_value_number(ref, &number))
        return kq_value_refuse(ref, "an integer or a short string", err) || kq_fail_in(err, "ref");
    kq_buffer packed = {0};
    kq_pack_object(&packed, ref);
    g_clear_pointer(&call->caller.ref, g_bytes_unref);
    call->caller.ref = g_bytes_new_take(packed.data, packed.size);
    return true;
}

static bool check_allowed(const kq_call *call, const operation *op, kq_error *err)
{
    const kq_peer *peer = call->caller.peer;
    kq_role role = kq_peer_role(peer);
    if (role != KQ_ROLE_ADMIN && !(role == KQ_ROLE_PRODUCER && op->for_producers))
        return kq_fail(err, KQ_ERR_DENIED,
                       "op: %s needs the role %s, and the key %s has the role %s", op->name,
                       op->for_producers ? "producer or admin" : "admin", peer->member->name,
                       kq_role_name(role));
    if (call->data.data && !op->takes_data)
        return kq_fail(err, KQ_ERR_INVALID, "expected one frame, got several");
    return op->only_reads || !call->core->options.read_only ||
           kq_fail(err, KQ_ERR_DENIED, "op: %s needs a running broker", op->name);
}

static kq_handler *find_handler(const kq_call *call, const kq_value *op, kq_error *err)
{
    if (op->type != MSGPACK_OBJECT_STR) {
        kq_value_refuse(op, "a string such as \"submit\"", err);
        kq_error_prefix(err, "op");
        return NULL;
    }
    kq_bytes name = kq_value_bytes(op);
    for (size_t i = 0; i < G_N_ELEMENTS(ops); i++)
        if (kq_bytes_is(name, ops[i].name))
            return check_allowed(call, &ops[i], err) ? ops[i].handle : NULL;
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(ops); i++)
        g_string_append_printf(known, "%s%s", i ? ", " : "", ops[i].name);
    name.size = MIN(name.size, KQ_MAX_NAME_BYTES);
    kq_error_set(err, KQ_ERR_INVALID, "op: got \"%.*s\"; expected one of: %s", KQ_TEXT(name),
                 known->str);
    return NULL;
}

static bool check_size(uint64_t size, kq_error *err)
{
    return size <= KQ_MAX_REQUEST_BYTES ||
           kq_fail(err, KQ_ERR_TOO_LARGE, "the request has %" PRIu64 " bytes; the limit is %zu",
                   size, KQ_MAX_REQUEST_BYTES);
}

static bool serve(kq_call *call, const kq_value *request, size_t size, kq_error *err)
{
    if (request->type != MSGPACK_OBJECT_MAP)
        return kq_value_refuse(request, "a map with an \"op\"", err);
    kq_value body = *request;
    kq_value ref = take_field(&body, "ref");
    kq_value op = take_field(&body, "op");
    if (!read_ref(call, &ref, err) || !check_size(size + call->data.size, err))
        return false;
    kq_handler *handle = find_handler(call, &op, err);
    if (!handle)
        return false;
    call->body = &body;
    call->reply.out->size = 0;
    call->reply = kq_reply_begin(&call->caller, call->reply.out);
    bool ok = handle(call, err);
    call->body = NULL;
    return ok;
}

typedef struct {
    uint64_t offset;
    uint64_t total;
    kq_bytes data;
} part;

static const kq_field part_fields[] = {
    KQ_FIELD(part, offset, KQ_UINT, .required = true),
    KQ_FIELD(part, total, KQ_UINT, .required = true),
    KQ_FIELD(part, data, KQ_BINARY, .required = true),
};

static bool check_part(const kq_core *core, const kq_peer *peer, const part *piece, kq_error *err)
{
    if (!check_size(piece->total, err))
        return false;
    if (piece->offset != peer->parts.size)
        return kq_fail(err, KQ_ERR_UNAVAILABLE,
                       "offset: expected %zu, got %" PRIu64 "; start again", peer->parts.size,
                       piece->offset);
    if (piece->offset + piece->data.size > piece->total)
        return kq_fail(err, KQ_ERR_INVALID, "data: it runs past the total of %" PRIu64 " bytes",
                       piece->total);
    if (core->part_bytes + piece->data.size > MAX_PART_BYTES)
        return kq_fail(err, KQ_ERR_FULL, "too many large requests are under way");
    return true;
}

static bool serve_whole(kq_call *call, kq_error *err)
{
    kq_peer *peer = call->caller.peer;
    kq_buffer whole = peer->parts;
    call->core->part_bytes -= whole.size;
    peer->parts = (kq_buffer){0};
    call->is_whole = true;
    const kq_value *request = kq_unpack(&call->core->unpacker, kq_buffer_bytes(&whole), err);
    bool ok = request && serve(call, request, whole.size, err);
    kq_buffer_free(&whole);
    return ok;
}

static bool handle_part(kq_call *call, kq_error *err)
{
    kq_peer *peer = call->caller.peer;
    part piece = {0};
    if (call->is_whole)
        return kq_fail(err, KQ_ERR_INVALID, "op: parts cannot hold a part");
    if (!kq_record_read_map(KQ_SCHEMA(part_fields), call->body, &piece, err))
        return false;
    if (piece.offset == 0)
        kq_peer_drop_parts(call->core, peer);
    if (!check_part(call->core, peer, &piece, err)) {
        kq_peer_drop_parts(call->core, peer);
        return false;
    }
    kq_buffer_append(&peer->parts, piece.data.data, piece.data.size);
    call->core->part_bytes += piece.data.size;
    if (peer->parts.size == piece.total)
        return serve_whole(call, err);
    call->answered_later = !call->data.data;
    return call->answered_later ||
           kq_fail(err, KQ_ERR_INVALID, "only the last part may have a second frame");
}

void kq_requests_receive(kq_core *core, kq_peer *peer, const kq_value *request, size_t size,
                         kq_bytes data)
{
    kq_buffer out = {0};
    kq_call call = {
        .core = core, .caller.peer = peer, .data = data, .reply.out = &out, .job_at_fault = -1};
    kq_error err;
    err.code = KQ_OK;
    bool ok = serve(&call, request, size, &err);
    core->meters.refusals += !ok && err.code == KQ_ERR_FULL;
    if (!ok)
        kq_reply_error(core, &call.caller, &err, call.job_at_fault);
    else if (!call.answered_later)
        kq_reply_send(core, &call.caller, &out, NULL);
    kq_buffer_free(&out);
    g_clear_pointer(&call.caller.ref, g_bytes_unref);
}

void kq_requests_refuse(kq_core *core, kq_peer *peer, const kq_error *err)
{
    kq_reply_error(core, &(kq_caller){.peer = peer}, err, -1);
}
