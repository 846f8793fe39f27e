#include "tools/replay/lineage.h"

#include <inttypes.h>

#include "kernels/inspect.h"
#include "tools/cli/print.h"

enum {
    MAX_ENTRIES = 65536, /* of each table; all can be found again */
    /* A snapshot usually follows its step closely, so for this many steps only that far is read. */
    HASTY_STEPS = 128,
    HASTY_BLOCKS = 32,
};

typedef struct {
    uint64_t position;
    kq_payload bytes;
} saved_state;

/* A stream's state at some moment. Zeros are the initial state. */
typedef struct {
    uint64_t digest;
    kq_address step;  /* the last before it */
    kq_address event; /* that made it so */
} standing;

struct kq_lineage {
    kq_history *history;
    GHashTable *saved;           /* saved_state by the state's digest */
    GHashTable *searched_blocks; /* whose states have been noted */
    GHashTable *initial_digests; /* by version */

    /* A failed job does not record its state, so from the first one on, streams are followed. */
    GHashTable *standings;    /* by "PIPELINE@STREAM" */
    kq_address followed_from; /* they reflect all events from here to the walk's; 0 for none */
    GString *key;
    kq_past_job job;
};

kq_lineage *kq_lineage_new(kq_history *history)
{
    kq_lineage lineage = {.history = history,
                          .saved = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                          .searched_blocks = g_hash_table_new(NULL, NULL),
                          .initial_digests = g_hash_table_new(NULL, NULL),
                          .standings =
                              g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                          .key = g_string_new(NULL)};
    return g_memdup2(&lineage, sizeof lineage);
}

void kq_lineage_free(kq_lineage *lineage)
{
    g_hash_table_unref(lineage->saved);
    g_hash_table_unref(lineage->searched_blocks);
    g_hash_table_unref(lineage->initial_digests);
    g_hash_table_unref(lineage->standings);
    g_string_free(lineage->key, true);
    kq_past_job_clear(&lineage->job);
    g_free(lineage);
}

/* --- Saved states --------------------------------------------------------------------------- */

static bool note_saved(const kq_event *event, void *data, kq_error *err G_GNUC_UNUSED)
{
    saved_state state = {event->state.position, event->state.bytes};
    if (state.bytes.size)
        g_hash_table_insert(((kq_lineage *)data)->saved, GSIZE_TO_POINTER(event->state.digest),
                            g_memdup2(&state, sizeof state));
    return true;
}

static void bound_saved(kq_lineage *self)
{
    if (g_hash_table_size(self->saved) + g_hash_table_size(self->searched_blocks) < MAX_ENTRIES)
        return;
    g_hash_table_remove_all(self->saved);
    g_hash_table_remove_all(self->searched_blocks);
}

static bool load_saved(kq_lineage *self, uint64_t digest, kq_buffer *state)
{
    kq_error damage;
    const saved_state *found = g_hash_table_lookup(self->saved, GSIZE_TO_POINTER(digest));
    if (!found || kq_history_load(self->history, &found->bytes, state, &damage))
        return found != NULL;
    if (damage.code != KQ_ERR_NOT_FOUND)
        kq_print_note("the state saved at position %" PRIu64 " is damaged and is passed over: %s",
                      found->position, damage.message);
    g_hash_table_remove(self->saved, GSIZE_TO_POINTER(digest));
    return false;
}

bool kq_lineage_load_snapshot(kq_lineage *lineage, const kq_past_job *job, kq_buffer *state)
{
    uint64_t digest = job->finished.state_before;
    const saved_state *found = g_hash_table_lookup(lineage->saved, GSIZE_TO_POINTER(digest));
    return found && found->position + 1 == job->finished.position &&
           load_saved(lineage, digest, state);
}

/* Goes back from the block `last` to `first` until it has loaded that state. */
static bool search_saved(kq_lineage *self, uint64_t digest, uint64_t first, uint64_t last,
                         kq_buffer *state, bool *is_loaded, kq_error *err)
{
    kq_event_filter filter = {KQ_EVENT_BIT(KQ_EVENT_STATE), note_saved, self};
    *is_loaded = load_saved(self, digest, state);
    for (uint64_t block = last; block >= first && !*is_loaded; block--) {
        bound_saved(self);
        if (g_hash_table_add(self->searched_blocks, GSIZE_TO_POINTER(block)) &&
            !kq_journal_walk(kq_history_journal(self->history), block, block + 1, filter, err))
            return false;
        *is_loaded = load_saved(self, digest, state);
    }
    return true;
}

static bool find_initial_digest(kq_lineage *self, const kq_past_version *version, uint64_t *digest,
                                kq_error *err)
{
    *digest = GPOINTER_TO_SIZE(g_hash_table_lookup(self->initial_digests, version));
    if (*digest)
        return true;
    kq_buffer weights = {0};
    bool ok = kq_history_load(self->history, &version->weights, &weights, err);
    if (ok) {
        g_autofree void *state =
            kq_pipeline_initial_state(version->pipeline, kq_buffer_bytes(&weights));
        *digest = kq_state_digest((kq_bytes){state, version->signature->state_bytes});
        g_hash_table_insert(self->initial_digests, (void *)version, GSIZE_TO_POINTER(*digest));
    }
    kq_buffer_free(&weights);
    return ok;
}

/* --- Where a failed job's stream stood ------------------------------------------------------ */

static const char *key_of(kq_lineage *self, const kq_past_version *version, kq_bytes stream)
{
    g_string_printf(self->key, "%s@%.*s", version->signature->name, KQ_TEXT(stream));
    return self->key->str;
}

static void set_standing(kq_lineage *self, const kq_past_version *version, kq_bytes stream,
                         standing latest)
{
    const char *key = key_of(self, version, stream);
    standing *known = g_hash_table_lookup(self->standings, key);
    if (!known)
        g_hash_table_insert(self->standings, g_strdup(key), g_memdup2(&latest, sizeof latest));
    else if (known->event < latest.event)
        *known = latest;
}

static bool follow_step(kq_lineage *self, const kq_event *event, kq_error *err)
{
    if (event->finished.state_after == 0)
        return true;
    if (!kq_history_complete(self->history, event, &self->job, err))
        return err->code == KQ_ERR_NOT_FOUND;
    set_standing(self, self->job.version, self->job.accepted.stream,
                 (standing){event->finished.state_after, event->address, event->address});
    return true;
}

static bool follow(kq_lineage *self, const kq_event *event, kq_error *err)
{
    if (event->type == KQ_EVENT_FINISHED)
        return follow_step(self, event, err);
    bool is_state = event->type == KQ_EVENT_STATE;
    if (is_state ? event->state.origin == KQ_STATE_SNAPSHOT
                 : event->stream.change != KQ_STREAM_CLOSED)
        return true;
    const kq_past_version *version =
        kq_history_version(self->history, is_state ? event->state.version : event->stream.version,
                           event->address, err);
    if (version)
        set_standing(self, version, is_state ? event->state.stream : event->stream.stream,
                     (standing){is_state ? event->state.digest : 0, .event = event->address});
    return version != NULL;
}

static bool follow_earlier(const kq_event *event, void *data, kq_error *err)
{
    kq_lineage *self = data;
    return event->address < self->followed_from ? follow(self, event, err) : kq_stop_walk(err);
}

static bool find_standing(kq_lineage *self, const kq_past_job *job, standing *found, kq_error *err)
{
    kq_event_filter filter = {KQ_LINEAGE_EVENTS, follow_earlier, self};
    g_autofree char *key = g_strdup(key_of(self, job->version, job->accepted.stream));
    if (!self->followed_from)
        self->followed_from = job->address;
    while (!g_hash_table_contains(self->standings, key) &&
           self->followed_from > kq_address_of(KQ_FIRST_BLOCK, 0)) {
        uint64_t block = kq_address_block(self->followed_from - 1);
        if (!kq_journal_walk(kq_history_journal(self->history), block, block + 1, filter, err))
            return false;
        self->followed_from = kq_address_of(block, 0);
    }
    const standing *known = g_hash_table_lookup(self->standings, key);
    *found = known ? *known : (standing){0};
    return true;
}

bool kq_lineage_note(kq_lineage *lineage, const kq_event *event, kq_error *err)
{
    if (event->type == KQ_EVENT_STATE) {
        bound_saved(lineage);
        note_saved(event, lineage, err);
    }
    if (lineage->followed_from && g_hash_table_size(lineage->standings) >= MAX_ENTRIES) {
        g_hash_table_remove_all(lineage->standings);
        lineage->followed_from = 0;
    }
    return !lineage->followed_from || follow(lineage, event, err);
}

/* --- Tracing -------------------------------------------------------------------------------- */

static standing standing_before(const kq_past_job *step)
{
    return (standing){step->finished.state_before, step->finished.previous_step, step->address};
}

/* Sets `*is_found` if the state is the initial one or was saved. Otherwise `self->job` is the step
 * that made it. */
static bool trace_one(kq_lineage *self, standing wanted, const kq_past_version *version,
                      bool is_hasty, kq_buffer *state, bool *is_found, kq_error *err)
{
    uint64_t initial_digest;
    if (!find_initial_digest(self, version, &initial_digest, err))
        return false;
    *is_found = wanted.digest == 0 || wanted.digest == initial_digest;
    if (*is_found) {
        state->size = 0;
        return true;
    }
    if (wanted.step && !kq_history_read(self->history, wanted.step, &self->job, err))
        return false;
    bool step_made_it = wanted.step && self->job.finished.state_after == wanted.digest;
    uint64_t first = step_made_it ? kq_address_block(wanted.step) : KQ_FIRST_BLOCK;
    uint64_t last = kq_address_block(wanted.event);
    if (step_made_it && is_hasty)
        last = MIN(last, first + HASTY_BLOCKS);
    if (!search_saved(self, wanted.digest, first, last, state, is_found, err))
        return false;
    return *is_found || step_made_it ||
           kq_fail(err, KQ_ERR_CORRUPT,
                   "its stream's state comes from one that is damaged or gone, and no steps lead "
                   "to that");
}

bool kq_lineage_trace(kq_lineage *lineage, const kq_past_job *job, kq_buffer *state, GArray *steps,
                      kq_error *err)
{
    standing wanted = standing_before(job);
    if (job->finished.status != KQ_DONE && !find_standing(lineage, job, &wanted, err))
        return false;
    wanted.event = job->address;
    for (const kq_past_version *version = job->version;; version = lineage->job.version) {
        bool is_found;
        if (!trace_one(lineage, wanted, version, steps->len < HASTY_STEPS, state, &is_found, err))
            return false;
        if (is_found)
            return true;
        g_array_append_val(steps, wanted.step);
        wanted = standing_before(&lineage->job);
    }
}
