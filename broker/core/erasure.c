#include "broker/core/erasure.h"

#include "broker/core/apply.h"
#include "broker/core/history.h"
#include "broker/core/jobs.h"
#include "broker/core/kinship.h"
#include "broker/core/stream_events.h"
#include "broker/core/streams.h"
#include "journal/rewrite.h"

enum {
    ITEMS_PER_EVENT = 16384
};

struct kq_erasure {
    kq_core *core;
    GHashTable *members; /* ids */
    GArray *ids;
    GArray *extents;
    GHashTable *own_claims; /* a member's id to the kq_claims that other members have on it */
};

kq_erasure *kq_erasure_new(kq_core *core)
{
    kq_erasure *erasure = g_new(kq_erasure, 1);
    *erasure = (kq_erasure){core, g_hash_table_new(NULL, NULL),
                            g_array_new(false, false, sizeof(uint64_t)), kq_extents_new(),
                            g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    return erasure;
}

void kq_erasure_free(kq_erasure *erasure)
{
    g_hash_table_unref(erasure->members);
    g_array_unref(erasure->ids);
    g_array_unref(erasure->extents);
    g_hash_table_unref(erasure->own_claims);
    g_free(erasure);
}

size_t kq_erasure_job_count(const kq_erasure *erasure)
{
    return erasure->ids->len;
}

static bool add_id(kq_erasure *erasure, uint64_t id)
{
    bool is_new = id && kq_ledger_job(erasure->core->ledger, id).accepted &&
                  g_hash_table_add(erasure->members, GSIZE_TO_POINTER(id));
    if (is_new)
        g_array_append_val(erasure->ids, id);
    return is_new;
}

bool kq_erasure_add_job(kq_erasure *erasure, uint64_t id, kq_error *err)
{
    kq_core *core = erasure->core;
    kq_event event;
    if (kq_job_status(core, id) == KQ_UNKNOWN)
        return kq_job_read_acceptance(core, id, &event, err);
    for (uint64_t retry = kq_ledger_retry(core->ledger, id); add_id(erasure, retry);)
        retry = kq_ledger_retry(core->ledger, retry);
    for (; add_id(erasure, id); id = event.accepted.retry_of)
        if (!kq_job_read_acceptance(core, id, &event, err))
            return false;
    return true;
}

static void add_event(kq_erasure *erasure, const kq_event *event)
{
    kq_payload payloads[2];
    kq_extents_add(erasure->extents, kq_event_extent(event));
    if (kq_event_payloads(event, payloads) > 0)
        kq_extents_add(erasure->extents, kq_payload_extent(&payloads[0]));
}

static bool is_of(const kq_core *core, const kq_stream *stream, uint64_t version, kq_bytes name)
{
    const kq_version *known = core->versions->pdata[version];
    return known->family == stream->family && kq_bytes_equal(name, stream->name);
}

void kq_erasure_sift(kq_erasure *erasure, const kq_event *event, const kq_stream *stream)
{
    const kq_core *core = erasure->core;
    if (event->type == KQ_EVENT_ACCEPTED &&
        is_of(core, stream, event->accepted.version, event->accepted.stream))
        add_id(erasure, event->accepted.id);
    if ((event->type == KQ_EVENT_STATE &&
         is_of(core, stream, event->state.version, event->state.stream)) ||
        (event->type == KQ_EVENT_STREAM &&
         is_of(core, stream, event->stream.version, event->stream.stream)))
        add_event(erasure, event);
}

/* ---- Checking ---- */

static void count_claims(kq_erasure *erasure, const kq_accepted_event *child, kq_status status)
{
    for (size_t i = 0; i < kq_id_count(child->after); i++) {
        void *parent = GSIZE_TO_POINTER(kq_id_at(child->after, i));
        kq_claims *claims = g_hash_table_lookup(erasure->own_claims, parent);
        if (!claims) {
            claims = g_new0(kq_claims, 1);
            g_hash_table_insert(erasure->own_claims, parent, claims);
        }
        claims->holds += kq_kinship_holds(child, status);
        claims->links += i < kq_link_count(child->links);
    }
}

static bool gather_job(kq_erasure *erasure, uint64_t id, bool with_stream, kq_error *err)
{
    kq_core *core = erasure->core;
    kq_job_entry entry = kq_ledger_job(core->ledger, id);
    kq_event event;
    if (!entry.accepted) /* pruned meanwhile */
        return true;
    if (kq_status_is_pending(entry.status))
        return kq_fail(err, KQ_ERR_CONFLICT, "job %" PRIu64 " is %s; cancel it first", id,
                       kq_status_name(entry.status));
    if (!kq_job_read_acceptance(core, id, &event, err))
        return false;
    if (event.accepted.stream.size && !with_stream)
        return kq_fail(err, KQ_ERR_CONFLICT,
                       "job %" PRIu64
                       " belongs to the stream \"%.*s\", which can only be erased whole",
                       id, KQ_TEXT(event.accepted.stream));
    add_event(erasure, &event);
    count_claims(erasure, &event.accepted, entry.status);
    for (kq_address address = entry.last; address;) {
        if (!kq_journal_read(core->journal, address, 0, &event, err))
            return false;
        add_event(erasure, &event);
        address =
            event.type == KQ_EVENT_FINISHED ? event.finished.returned : event.returned.previous;
    }
    return true;
}

static bool check_unclaimed(const kq_erasure *erasure, uint64_t id, kq_error *err)
{
    kq_claims all = kq_ledger_claims(erasure->core->ledger, id);
    const kq_claims *own = g_hash_table_lookup(erasure->own_claims, GSIZE_TO_POINTER(id));
    if (all.holds <= (own ? own->holds : 0) && all.links <= (own ? own->links : 0))
        return true;
    return kq_fail(err, KQ_ERR_CONFLICT,
                   "other jobs took an output of job %" PRIu64
                   " or still wait for it (the last to name it was job %" PRIu64
                   "); erase those first or with it",
                   id, all.last_child);
}

bool kq_erasure_check(kq_erasure *erasure, const kq_stream *stream, kq_error *err)
{
    const uint64_t *ids = (const uint64_t *)erasure->ids->data;
    if (stream && stream->jobs.length > stream->rerun_count)
        return kq_fail(err, KQ_ERR_CONFLICT, "stream: it has unfinished jobs; cancel them first");
    for (guint i = 0; i < erasure->ids->len; i++)
        if (!gather_job(erasure, ids[i], stream != NULL, err))
            return false;
    for (guint i = 0; i < erasure->ids->len; i++)
        if (!check_unclaimed(erasure, ids[i], err))
            return false;
    return true;
}

/* ---- Deciding ---- */

static kq_bytes part_of(GArray *items, size_t first)
{
    size_t item_bytes = g_array_get_element_size(items);
    if (first >= items->len)
        return (kq_bytes){0};
    return (kq_bytes){items->data + first * item_bytes,
                      MIN(items->len - first, (size_t)ITEMS_PER_EVENT) * item_bytes};
}

void kq_erasure_commit(kq_erasure *erasure, kq_stream *stream)
{
    kq_core *core = erasure->core;
    if (stream && stream->record.version)
        kq_extents_add(erasure->extents, kq_stream_mark(core, stream, KQ_STREAM_CLOSED, NULL));
    kq_extents_tidy(erasure->extents);
    for (size_t first = 0; first < MAX(erasure->ids->len, erasure->extents->len);
         first += ITEMS_PER_EVENT)
        kq_emit(core, &(kq_event){KQ_EVENT_ERASED, .erased = {part_of(erasure->ids, first),
                                                              part_of(erasure->extents, first),
                                                              core->totals.reach.erased}});
}
