/* `jobs`: a page of the jobs that match some filters. Each request does a bounded amount of work,
 * so that a search of the whole history never holds up the queue. */
#include "broker/core/catalog.h"
#include "broker/requests/handlers.h"
#include "broker/requests/scope.h"
#include "broker/requests/summary.h"

#define MAX_WALL_MS (INT64_MAX / KQ_MS - 1)

enum {
    DEFAULT_JOBS = 100,
    EFFORT_PER_REQUEST = 1 << 18,
    EFFORT_PER_READ = 64
};

typedef struct {
    kq_list status;
    kq_bytes queue;
    kq_bytes pipeline;
    kq_bytes stream;
    kq_bytes group;
    uint64_t since_ms;
    uint64_t until_ms;
    bool unretried;
    bool oldest_first;
    bool ids_only;
    bool brief;
    uint64_t limit;
    uint64_t cursor;

    const kq_queue *named_queue;
    const kq_family *family;
    const kq_version *version; /* if `pipeline` names one */
    uint64_t owner;            /* 0 for anyone */
    kq_search search;
} query;

static const kq_field query_fields[] = {
    KQ_FIELD(query, status, KQ_LIST, .min = 1, .max = KQ_MAX_NAME_BYTES),
    KQ_QUEUE_FIELD(query),
    KQ_PIPELINE_FIELD(query),
    KQ_LABEL_FIELD(query, stream),
    KQ_LABEL_FIELD(query, group),
    KQ_FIELD(query, since_ms, KQ_UINT, .max = MAX_WALL_MS),
    KQ_FIELD(query, until_ms, KQ_UINT, .max = MAX_WALL_MS),
    KQ_FIELD(query, unretried, KQ_FLAG),
    KQ_FIELD(query, oldest_first, KQ_FLAG),
    KQ_FIELD(query, ids_only, KQ_FLAG),
    KQ_FIELD(query, brief, KQ_FLAG),
    KQ_FIELD(query, limit, KQ_UINT, .min = 1, .max = KQ_MAX_REQUEST_JOBS),
    KQ_FIELD(query, cursor, KQ_UINT, .min = 1),
};

static bool read_statuses(kq_list names, unsigned *statuses, kq_error *err)
{
    *statuses = names.count ? 0 : ~1U;
    for (size_t i = 0; i < names.count; i++) {
        const kq_value *name = &names.items[i];
        kq_status status;
        if (name->type != MSGPACK_OBJECT_STR)
            return kq_value_refuse(name, "a string", err);
        if (!kq_status_parse(kq_value_bytes(name), &status, err))
            return false;
        *statuses |= 1U << status;
    }
    return true;
}

static bool find_names(const kq_core *core, query *asked, kq_error *err)
{
    if (asked->queue.size && !(asked->named_queue = kq_queue_require(core, asked->queue, err)))
        return false;
    if (asked->pipeline.size == 0)
        return true;
    if (!memchr(asked->pipeline.data, '@', asked->pipeline.size))
        asked->family = kq_family_find(core, asked->pipeline, err);
    else if ((asked->version = kq_version_find(core, asked->pipeline, err)))
        asked->family = asked->version->family;
    return asked->family != NULL;
}

static bool read_query(kq_call *call, query *asked, kq_error *err)
{
    uint64_t last_id = call->core->totals.last_id;
    *asked = (query){
        .limit = DEFAULT_JOBS, .until_ms = MAX_WALL_MS, .owner = kq_scope_owner(call->caller.peer)};
    if (!kq_record_read_map(KQ_SCHEMA(query_fields), call->body, asked, err) ||
        !kq_scope_qualify(call, "stream", &asked->stream, err) ||
        !kq_scope_qualify(call, "group", &asked->group, err) || !find_names(call->core, asked, err))
        return false;
    if (!asked->cursor)
        asked->cursor = asked->oldest_first ? 1 : last_id;
    asked->search = (kq_search){
        .tags = kq_tags_of(asked->named_queue, asked->family, asked->stream, asked->group),
        .since_us = asked->since_ms ? (int64_t)asked->since_ms * KQ_MS : INT64_MIN,
        .until_us = (int64_t)(asked->until_ms + 1) * KQ_MS - 1,
        .rises = asked->oldest_first,
        .next_id = asked->oldest_first ? asked->cursor : MIN(asked->cursor, last_id),
        .last_id = last_id,
        .effort_left = EFFORT_PER_REQUEST,
    };
    return read_statuses(asked->status, &asked->search.statuses, err) || kq_fail_in(err, "status");
}

/* The ledger's tags only rule jobs out. */
static bool matches(const kq_core *core, const query *asked, const kq_event *event)
{
    const kq_accepted_event *job = &event->accepted;
    const kq_version *version = core->versions->pdata[job->version];
    return event->wall_us >= asked->search.since_us && event->wall_us <= asked->search.until_us &&
           (!asked->owner || job->owner == asked->owner) &&
           (!asked->family || version->family == asked->family) &&
           (!asked->version || version == asked->version) &&
           (!asked->stream.size || kq_bytes_equal(job->stream, asked->stream)) &&
           (!asked->group.size || kq_bytes_equal(job->group, asked->group)) &&
           (!asked->unretried || !kq_ledger_retry(core->ledger, job->id));
}

static bool consider(kq_call *call, query *asked, uint64_t id, kq_collection *list, kq_error *err)
{
    kq_core *core = call->core;
    kq_event event;
    kq_address accepted = kq_ledger_job(core->ledger, id).accepted;
    asked->search.effort_left -= EFFORT_PER_READ;
    if (!kq_journal_read(core->journal, accepted, KQ_EVENT_ACCEPTED, &event, err))
        return false;
    if (!matches(core, asked, &event))
        return true;
    if (asked->ids_only) {
        kq_pack_uint(kq_item(list), id);
        return true;
    }
    kq_collection map = kq_begin_map(kq_item(list));
    if (asked->brief) {
        kq_identify_job(call, &event.accepted, &map);
        return true;
    }
    asked->search.effort_left -= EFFORT_PER_READ;
    return kq_summarise_job(call, &event, &map, err);
}

bool kq_handle_jobs(kq_call *call, kq_error *err)
{
    query asked;
    if (!read_query(call, &asked, err))
        return false;
    kq_collection list = kq_begin_array(kq_key(&call->reply, asked.ids_only ? "ids" : "jobs"));
    uint64_t id;
    while ((id = kq_ledger_search(call->core->ledger, &asked.search)) && list.count < asked.limit)
        if (!consider(call, &asked, id, &list, err))
            return kq_fail_in(err, "job %" PRIu64, id);
    kq_put_nonzero(&call->reply, "cursor", id ? id : asked.search.next_id);
    return true;
}
