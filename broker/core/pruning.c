#include "broker/core/pruning.h"

#include "broker/core/apply.h"
#include "broker/core/catalog.h"
#include "broker/core/history.h"
#include "journal/rewrite.h"

#define PRODUCER_MEMORY_US (86400 * KQ_SECOND)

enum {
    BYTES_PER_STEP = 512 * 1024,
    BLOCKS_PER_STEP = 256,
    REMEMBERED_FLOORS = 1 << 18
};

struct kq_pruning {
    kq_core *core;
    uint64_t next_block;
    kq_address horizon;
    size_t step_bytes;
    GArray *kept;
    GHashTable *floors;  /* a stream's digest to the address that its needed events start at */
    GHashTable *touched; /* the digests of streams with a job that is kept */
    kq_compacted_event reach;
};

kq_pruning *kq_pruning_new(kq_core *core, uint64_t horizon_block)
{
    kq_pruning *pruning = g_new(kq_pruning, 1);
    *pruning = (kq_pruning){.core = core,
                            .next_block = KQ_FIRST_BLOCK,
                            .horizon = kq_address_of(horizon_block, 0),
                            .kept = kq_extents_new(),
                            .floors = g_hash_table_new(NULL, NULL),
                            .touched = g_hash_table_new(NULL, NULL),
                            .reach = core->totals.reach};
    return pruning;
}

void kq_pruning_free(kq_pruning *pruning)
{
    if (!pruning)
        return;
    g_array_unref(pruning->kept);
    g_hash_table_unref(pruning->floors);
    g_hash_table_unref(pruning->touched);
    g_free(pruning);
}

/* ---- Streams ---- */

static kq_bytes key_of(const kq_pruning *pruning, kq_ledger_name *room, uint64_t version,
                       kq_bytes name)
{
    const kq_version *known = pruning->core->versions->pdata[version];
    return kq_ledger_stream_key(room, known->signature->name, name);
}

/* A stream keeps a state to fall back on behind its newest, and one from before the horizon, so
 * that the steps after the horizon replay. */
static kq_address find_floor(const kq_pruning *pruning, kq_bytes key)
{
    kq_core *core = pruning->core;
    kq_stream_record record = kq_ledger_stream(core->ledger, key);
    const kq_version *version = kq_numbered(core->versions, record.version);
    if (!version)
        return UINT64_MAX;
    if (version->signature->state_bytes == 0)
        return MAX(record.last_step, record.since);
    kq_event event;
    kq_error err;
    for (kq_address address = record.last_state;
         address && kq_journal_read(core->journal, address, KQ_EVENT_STATE, &event, &err);
         address = event.state.previous)
        if (address < pruning->horizon &&
            (address != record.last_state || event.state.origin != KQ_STATE_SNAPSHOT))
            return address;
    return record.since;
}

static bool stream_needs(kq_pruning *pruning, uint64_t version, kq_bytes name, kq_address address)
{
    kq_ledger_name room;
    kq_bytes key = key_of(pruning, &room, version, name);
    void *digest = GSIZE_TO_POINTER(kq_digest(key));
    kq_address floor = GPOINTER_TO_SIZE(g_hash_table_lookup(pruning->floors, digest));
    if (floor == 0) {
        floor = find_floor(pruning, key);
        if (g_hash_table_size(pruning->floors) >= REMEMBERED_FLOORS)
            g_hash_table_remove_all(pruning->floors);
        g_hash_table_insert(pruning->floors, digest, GSIZE_TO_POINTER(floor));
    }
    return address >= floor;
}

static void *stream_digest(const kq_pruning *pruning, uint64_t version, kq_bytes name)
{
    kq_ledger_name room;
    return GSIZE_TO_POINTER(kq_digest(key_of(pruning, &room, version, name)));
}

/* ---- Jobs ---- */

static bool is_present(const kq_pruning *pruning, uint64_t id)
{
    return id && kq_ledger_job(pruning->core->ledger, id).accepted != 0;
}

/* A retry stays with its original, which would otherwise block its stream again in a rebuild. */
static bool is_needed(const kq_pruning *pruning, const kq_accepted_event *job,
                      const kq_job_entry *entry)
{
    kq_ledger *ledger = pruning->core->ledger;
    if (kq_status_is_pending(entry->status) || entry->last >= pruning->horizon ||
        (entry->status == KQ_FAILED && !entry->is_retried) || is_present(pruning, job->retry_of))
        return true;
    kq_claims claims = entry->is_claimed ? kq_ledger_claims(ledger, job->id) : (kq_claims){0};
    return claims.holds > 0 || claims.last_use >= pruning->horizon;
}

static bool keeps_job(kq_pruning *pruning, const kq_accepted_event *job)
{
    kq_job_entry entry = kq_ledger_job(pruning->core->ledger, job->id);
    if (!entry.accepted)
        return false;
    if (entry.status == KQ_DONE && job->stream.size &&
        stream_needs(pruning, job->version, job->stream, entry.last))
        return true;
    if (!is_needed(pruning, job, &entry)) {
        kq_forget_job(pruning->core, job, KQ_UNKNOWN);
        pruning->reach.first_id = MAX(pruning->reach.first_id, job->id + 1);
        return false;
    }
    if (job->stream.size)
        g_hash_table_add(pruning->touched, stream_digest(pruning, job->version, job->stream));
    return true;
}

static bool lists_present_job(const kq_pruning *pruning, kq_bytes ids)
{
    for (size_t i = 0; i < kq_id_count(ids); i++)
        if (is_present(pruning, kq_id_at(ids, i)))
            return true;
    return false;
}

/* A job's acceptance comes first and decides for its other events. */
static bool keeps(kq_pruning *pruning, const kq_event *event)
{
    kq_ledger *ledger = pruning->core->ledger;
    const kq_stream_event *change = &event->stream;
    switch (event->type) {
    case KQ_EVENT_ACCEPTED:
        return keeps_job(pruning, &event->accepted);
    case KQ_EVENT_LEASED:
        return lists_present_job(pruning, event->leased.jobs);
    case KQ_EVENT_RETURNED:
    case KQ_EVENT_FINISHED:
        return is_present(pruning, kq_event_job(event));
    case KQ_EVENT_STATE:
        return stream_needs(pruning, event->state.version, event->state.stream, event->address);
    case KQ_EVENT_STREAM:
        return stream_needs(pruning, change->version, change->stream, event->address) ||
               g_hash_table_contains(pruning->touched,
                                     stream_digest(pruning, change->version, change->stream));
    case KQ_EVENT_REQUEST:
        kq_ledger_forget_request(ledger, &event->request, pruning->core->now_us);
        return false;
    case KQ_EVENT_ERASED:
        for (size_t i = 0; i < kq_id_count(event->erased.jobs); i++)
            kq_ledger_forget_job(ledger, kq_id_at(event->erased.jobs, i), KQ_UNKNOWN);
        return false;
    default:
        return event->type != KQ_EVENT_COMPACTED;
    }
}

static bool consider(const kq_event *event, void *data, kq_error *err G_GNUC_UNUSED)
{
    kq_pruning *pruning = data;
    kq_payload payloads[2];
    pruning->step_bytes += event->size;
    pruning->reach.first_wall_us = MAX(pruning->reach.first_wall_us, event->wall_us);
    if (!keeps(pruning, event))
        return true;
    kq_extents_add(pruning->kept, kq_event_extent(event));
    if (kq_event_payloads(event, payloads) > 0) /* a pipeline's second, its weights, comes later */
        kq_extents_add(pruning->kept, kq_payload_extent(&payloads[0]));
    return true;
}

static void sort_out_weights(kq_pruning *pruning)
{
    kq_core *core = pruning->core;
    for (guint number = 1; number < core->versions->len; number++) {
        const kq_version *version = kq_version_in_service(core, number);
        if (!version)
            continue;
        if (version->job_count == 0 && version != version->family->active &&
            version->definition.address < pruning->horizon)
            kq_emit(core, &(kq_event){KQ_EVENT_RETIRED, .retired.version = number});
        else if (version->weights.address < pruning->horizon)
            kq_extents_add(pruning->kept, kq_payload_extent(&version->weights));
    }
}

static void conclude(kq_pruning *pruning)
{
    kq_core *core = pruning->core;
    sort_out_weights(pruning);
    kq_ledger_forget_producers(core->ledger, core->now_us - PRODUCER_MEMORY_US);
    pruning->reach.erased = core->totals.reach.erased;
    kq_restate_reach(core, pruning->reach);
    kq_extents_tidy(pruning->kept);
}

bool kq_pruning_step(kq_pruning *pruning, GArray **kept, kq_error *err)
{
    kq_journal *journal = pruning->core->journal;
    uint64_t end = kq_address_block(pruning->horizon);
    pruning->step_bytes = 0;
    for (int count = 0; count < BLOCKS_PER_STEP && pruning->step_bytes < BYTES_PER_STEP; count++) {
        uint64_t *block = &pruning->next_block;
        if (!kq_journal_skip_gap(journal, block, err))
            return false;
        if (*block >= end) {
            conclude(pruning);
            *kept = g_array_ref(pruning->kept);
            return true;
        }
        if (!kq_journal_walk(journal, *block, *block + 1,
                             (kq_event_filter){KQ_ALL_EVENTS, consider, pruning}, err))
            return false;
        ++*block;
    }
    return true;
}
