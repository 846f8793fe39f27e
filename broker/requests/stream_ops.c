/* The ops on streams. */
#include "broker/core/catalog.h"
#include "broker/core/stream_events.h"
#include "broker/core/streams.h"
#include "broker/requests/handlers.h"
#include "broker/requests/inputs.h"
#include "broker/requests/reasons.h"
#include "broker/requests/scope.h"
#include "broker/requests/waiters.h"

enum {
    DEFAULT_PAGE = 1000,
    DEFAULT_WAIT_MS = 10000
};

typedef struct {
    kq_bytes pipeline;
    kq_bytes stream;
    const kq_value *state;
    uint64_t wait_ms;
    uint64_t limit;
    kq_bytes cursor;
    kq_version *version; /* that `pipeline` names */
} request;

#define NAMING_FIELDS                                                                              \
    KQ_PIPELINE_FIELD(request, .required = true), KQ_LABEL_FIELD(request, stream, .required = true)

static const kq_field naming_fields[] = {NAMING_FIELDS};
static const kq_field get_fields[] = {
    NAMING_FIELDS,
    KQ_FIELD(request, wait_ms, KQ_UINT, .max = KQ_MAX_MS),
};
static const kq_field set_fields[] = {
    NAMING_FIELDS,
    KQ_FIELD(request, state, KQ_ANY, .required = true),
};
static const kq_field list_fields[] = {
    KQ_PIPELINE_FIELD(request),
    KQ_FIELD(request, limit, KQ_UINT, .min = 1, .max = KQ_MAX_REQUEST_JOBS),
    KQ_FIELD(request, cursor, KQ_BINARY, .max = sizeof(kq_ledger_name)),
};

static kq_stream *find_or_make(kq_call *call, kq_schema schema, request *asked, kq_error *err)
{
    if (!kq_record_read_map(schema, call->body, asked, err) ||
        !kq_scope_qualify(call, "stream", &asked->stream, err))
        return NULL;
    asked->version = kq_version_find(call->core, asked->pipeline, err);
    return asked->version ? kq_stream_get(call->core, asked->version, asked->stream) : NULL;
}

static bool check_exists(const kq_stream *stream, kq_error *err)
{
    return stream->record.version != 0 ||
           kq_fail(err, KQ_ERR_NOT_FOUND, "stream: there is none named \"%.*s\"",
                   KQ_TEXT(stream->name));
}

static kq_stream *find(kq_call *call, kq_schema schema, request *asked, kq_error *err)
{
    kq_stream *stream = find_or_make(call, schema, asked, err);
    return stream && check_exists(stream, err) ? stream : NULL;
}

static void describe(const kq_call *call, kq_collection *map, const kq_stream *stream)
{
    kq_core *core = call->core;
    const kq_stream_record *record = &stream->record;
    const kq_version *version = core->versions->pdata[record->version];
    g_autofree char *reason = kq_stream_reason(core, stream);
    kq_pack_string(kq_key(map, "pipeline"), version->signature->name);
    kq_pack_text(kq_key(map, "stream"), kq_scope_unqualify(call->caller.peer, stream->name));
    kq_pack_uint(kq_key(map, "position"), record->position);
    kq_pack_uint(kq_key(map, "snapshot_position"), record->state_position);
    kq_pack_digest(kq_key(map, "digest"), record->digest);
    kq_pack_uint(kq_key(map, "lag"), stream->jobs.length - stream->rerun_count);
    if (stream->owner)
        kq_pack_uint(kq_key(map, "owner"), stream->owner->id);
    if (reason)
        kq_pack_string(kq_key(map, "reason"), reason);
}

bool kq_handle_stream(kq_call *call, kq_error *err)
{
    const kq_stream *stream = find(call, KQ_SCHEMA(naming_fields), &(request){0}, err);
    if (stream)
        describe(call, &call->reply, stream);
    return stream != NULL;
}

typedef struct {
    kq_call *call;
    kq_collection list;
    uint64_t limit;
    kq_bytes last_key;
    bool has_more;
} listing;

static void list_stream(kq_bytes key, kq_bytes value, void *data)
{
    listing *page = data;
    page->has_more = page->list.count == page->limit;
    if (page->has_more)
        return;
    kq_stream dormant = {.name = kq_ledger_stream_name(key)};
    memcpy(&dormant.record, value.data, sizeof dormant.record);
    const kq_core *core = page->call->core;
    const kq_family *family = g_hash_table_lookup(core->families, kq_ledger_stream_pipeline(key));
    const kq_stream *active = kq_stream_find(core, family, dormant.name);
    kq_collection map = kq_begin_map(kq_item(&page->list));
    describe(page->call, &map, active ? active : &dormant);
    page->last_key = key;
}

/* With a NULL pipeline it lists everyone's. */
static void list_pipeline(listing *page, const char *pipeline, kq_bytes cursor)
{
    kq_ledger_name room;
    kq_bytes prefix = kq_ledger_stream_key(&room, pipeline, kq_scope_prefix(page->call));
    kq_index_scan(kq_ledger_index(page->call->core->ledger), prefix, cursor,
                  page->limit - page->list.count + 1, list_stream, page);
}

/* A producer's streams lie together within each pipeline. */
static void list_each_pipeline(listing *page, kq_bytes cursor)
{
    g_autoptr(GList) names =
        g_list_sort(g_hash_table_get_keys(page->call->core->families), (GCompareFunc)strcmp);
    for (const GList *name = names; name && !page->has_more; name = name->next)
        list_pipeline(page, name->data, cursor);
}

bool kq_handle_streams(kq_call *call, kq_error *err)
{
    kq_core *core = call->core;
    request asked = {.limit = DEFAULT_PAGE};
    if (!kq_record_read_map(KQ_SCHEMA(list_fields), call->body, &asked, err))
        return false;
    if (asked.pipeline.size && !(asked.version = kq_version_find(core, asked.pipeline, err)))
        return false;
    listing page = {call, kq_begin_array(kq_key(&call->reply, "streams")), .limit = asked.limit};
    if (asked.version)
        list_pipeline(&page, asked.version->signature->name, asked.cursor);
    else if (kq_scope_confines(call->caller.peer))
        list_each_pipeline(&page, asked.cursor);
    else
        list_pipeline(&page, NULL, asked.cursor);
    if (page.has_more)
        kq_pack_bin(kq_key(&call->reply, "cursor"), page.last_key);
    return true;
}

/* ---- Reading state ---- */

typedef struct {
    kq_pending pending;
    kq_timer timer; /* its deadline, until the stream sets it off */
    kq_version *version;
    uint64_t position;
    char name[];
} reader;

static const kq_ports *state_ports(kq_core *core, kq_version *version, kq_error *err)
{
    const kq_form *form = kq_form_get(core, version, kq_pipeline_largest(version->pipeline), err);
    return form ? &form->layout->state : NULL;
}

static bool pack_state(kq_core *core, const kq_stream *stream, kq_collection *reply, kq_error *err)
{
    kq_event event = {.state.version = stream->record.version};
    const kq_state_event *state = &event.state;
    if (stream->record.last_state &&
        !kq_journal_read(core->journal, stream->record.last_state, KQ_EVENT_STATE, &event, err))
        return false;
    const kq_ports *ports = state_ports(core, core->versions->pdata[state->version], err);
    core->scratch.size = 0;
    void *bytes = kq_buffer_extend(&core->scratch, state->bytes.size);
    if (!ports || !kq_journal_load(core->journal, &state->bytes, bytes, err))
        return false;
    kq_pack_uint(kq_key(reply, "position"), stream->record.state_position);
    kq_pack_digest(kq_key(reply, "digest"), state->digest);
    kq_pack_ports(kq_key(reply, "state"), state->bytes.size ? ports : &(kq_ports){0}, bytes);
    return true;
}

static kq_stream *stream_of(kq_core *core, const reader *reading)
{
    return kq_stream_get(core, reading->version, kq_text(reading->name));
}

static void drop_reader(kq_core *core, kq_pending *pending)
{
    reader *reading = (reader *)pending;
    kq_stream *stream = stream_of(core, reading);
    stream->readers = g_slist_remove(stream->readers, &reading->timer);
    kq_stream_stir(core, stream);
    kq_timer_cancel(&reading->timer);
    kq_pending_end(pending);
    g_free(reading);
}

static bool check_saved(kq_core *core, const kq_stream *stream, uint64_t position, kq_error *err)
{
    if (stream->record.state_position >= position)
        return true;
    g_autofree char *reason = kq_stream_reason(core, stream);
    return kq_fail(err, stream->record.diverged ? KQ_ERR_CONFLICT : KQ_ERR_UNAVAILABLE,
                   "the state at position %" PRIu64 " is not in the journal: %s", position,
                   reason ? reason : "its worker did not send it in time");
}

static void answer_reader(kq_core *core, void *data)
{
    reader *reading = data;
    const kq_caller *caller = &reading->pending.caller;
    const kq_stream *stream = stream_of(core, reading);
    kq_buffer out = {0};
    kq_error err;
    kq_collection reply = kq_reply_begin(caller, &out);
    if (check_exists(stream, &err) && check_saved(core, stream, reading->position, &err) &&
        pack_state(core, stream, &reply, &err))
        kq_reply_send(core, caller, &out, NULL);
    else
        kq_reply_error(core, caller, &err, -1);
    kq_buffer_free(&out);
    drop_reader(core, &reading->pending);
}

bool kq_handle_get_state(kq_call *call, kq_error *err)
{
    kq_core *core = call->core;
    request asked = {.wait_ms = DEFAULT_WAIT_MS};
    kq_stream *stream = find(call, KQ_SCHEMA(get_fields), &asked, err);
    if (!stream)
        return false;
    reader *reading = g_malloc0(sizeof *reading + asked.stream.size + 1);
    reading->pending.drop = drop_reader;
    reading->timer = (kq_timer){.fire = answer_reader, .data = reading};
    reading->version = asked.version;
    reading->position = stream->record.position;
    memcpy(reading->name, asked.stream.data, asked.stream.size);
    kq_pending_begin(&reading->pending, call);
    kq_timer_set(core, &reading->timer, core->now_us + (int64_t)asked.wait_ms * KQ_MS);

    stream->readers = g_slist_prepend(stream->readers, &reading->timer);
    stream->wanted_position = reading->position;
    kq_stream_stir(core, stream);
    return true;
}

/* ---- Changing state ---- */

bool kq_handle_set_state(kq_call *call, kq_error *err)
{
    request asked = {0};
    kq_bytes state;
    kq_stream *stream = find_or_make(call, KQ_SCHEMA(set_fields), &asked, err);
    if (!stream)
        return false;
    const kq_signature *signature = asked.version->signature;
    if (signature->state_bytes == 0)
        return kq_fail(err, KQ_ERR_INVALID, "state: the pipeline %s has none", signature->name);
    const kq_ports *ports = state_ports(call->core, asked.version, err);
    if (!ports || !kq_state_read(call, ports, asked.state, &state, err) ||
        !kq_take_room(call->core, state.size, err))
        return false;
    kq_stream_set(call->core, stream, asked.version, state);
    describe(call, &call->reply, stream);
    return true;
}

bool kq_handle_reset_stream(kq_call *call, kq_error *err)
{
    request asked = {0};
    kq_stream *stream = find(call, KQ_SCHEMA(naming_fields), &asked, err);
    if (!stream)
        return false;
    kq_stream_reset(call->core, stream, asked.version);
    describe(call, &call->reply, stream);
    return true;
}

bool kq_handle_adopt_stream(kq_call *call, kq_error *err)
{
    kq_stream *stream = find(call, KQ_SCHEMA(naming_fields), &(request){0}, err);
    if (!stream)
        return false;
    bool is_healthy = stream->owner && stream->rerun_count == 0;
    if (!is_healthy && (stream->record.diverged || kq_stream_lacks_snapshot(stream)))
        kq_stream_mark(call->core, stream, KQ_STREAM_ADOPTING, NULL);
    describe(call, &call->reply, stream);
    return true;
}

bool kq_handle_close_stream(kq_call *call, kq_error *err)
{
    kq_stream *stream = find(call, KQ_SCHEMA(naming_fields), &(request){0}, err);
    if (!stream)
        return false;
    size_t lag = stream->jobs.length - stream->rerun_count;
    if (lag > 0)
        return kq_fail(err, KQ_ERR_CONFLICT,
                       "stream: it has %zu unfinished jobs; wait for them or cancel them", lag);
    kq_stream_mark(call->core, stream, KQ_STREAM_CLOSED, NULL);
    return true;
}
