#include "tools/replay/history.h"

#include <inttypes.h>

#include "journal/readahead.h"
#include "journal/seek.h"

#define CATALOG_EVENTS (KQ_EVENT_BIT(KQ_EVENT_PIPELINE) | KQ_EVENT_BIT(KQ_EVENT_PLATFORM))

struct kq_history {
    kq_journal *journal;
    GHashTable *versions; /* by number; parsed when first asked for */
    GHashTable *platforms;
    uint64_t first_block; /* of the walk */
    uint64_t block;
    uint64_t end_block;
};

static void free_version(void *data)
{
    kq_pipeline_free(((kq_past_version *)data)->pipeline);
    g_free(data);
}

kq_history *kq_history_open(const char *dir, kq_error *err)
{
    kq_journal *journal = kq_journal_open_readahead(dir, err);
    if (!journal)
        return NULL;
    kq_history history = {.journal = journal,
                          .versions = g_hash_table_new_full(NULL, NULL, NULL, free_version),
                          .platforms = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    return g_memdup2(&history, sizeof history);
}

void kq_history_close(kq_history *history)
{
    g_hash_table_unref(history->versions);
    g_hash_table_unref(history->platforms);
    kq_journal_close(history->journal);
    g_free(history);
}

kq_journal *kq_history_journal(const kq_history *history)
{
    return history->journal;
}

bool kq_history_load(kq_history *history, const kq_payload *payload, kq_buffer *out, kq_error *err)
{
    out->size = 0;
    return kq_journal_load(history->journal, payload, kq_buffer_extend(out, payload->size), err);
}

/* --- Versions and platforms ----------------------------------------------------------------- */

static void note_in_catalog(kq_history *history, const kq_event *event)
{
    if (event->type == KQ_EVENT_PIPELINE) {
        const kq_pipeline_event *added = &event->pipeline;
        kq_past_version version = {added->version, added->definition, added->weights};
        if (!g_hash_table_contains(history->versions, GSIZE_TO_POINTER(version.number)))
            g_hash_table_insert(history->versions, GSIZE_TO_POINTER(version.number),
                                g_memdup2(&version, sizeof version));
    } else if (event->type == KQ_EVENT_PLATFORM) {
        void *key = GSIZE_TO_POINTER(event->platform.number);
        if (!g_hash_table_contains(history->platforms, key))
            g_hash_table_insert(history->platforms, key, kq_bytes_to_string(event->platform.text));
    }
}

/* Either is usually recorded just before its first use. */
static kq_side point_to_version(const kq_event *event, uint64_t number)
{
    if (event->type != KQ_EVENT_ACCEPTED)
        return KQ_SIDE_UNKNOWN;
    return event->accepted.version < number ? KQ_SIDE_LATER : KQ_SIDE_EARLIER;
}

static kq_side point_to_platform(const kq_event *event, uint64_t number)
{
    if (event->type != KQ_EVENT_FINISHED || event->finished.platform == 0)
        return KQ_SIDE_UNKNOWN;
    return event->finished.platform < number ? KQ_SIDE_LATER : KQ_SIDE_EARLIER;
}

typedef struct {
    kq_history *history;
    GHashTable *table;
    void *key;
} lookup;

static bool match_entry(const kq_event *event, void *data, kq_error *err)
{
    const lookup *self = data;
    note_in_catalog(self->history, event);
    return !g_hash_table_contains(self->table, self->key) || kq_stop_walk(err);
}

static void *look_up(kq_history *history, GHashTable *table, kq_compass compass, kq_address hint,
                     kq_error *err)
{
    lookup self = {history, table, GSIZE_TO_POINTER(compass.target)};
    void *found = g_hash_table_lookup(table, self.key);
    if (found)
        return found;
    uint64_t hints[] = {KQ_FIRST_BLOCK, kq_address_block(hint), 0};
    if (!kq_journal_bisect(history->journal, compass, &hints[2], err) ||
        !kq_journal_search(history->journal, hints, G_N_ELEMENTS(hints),
                           (kq_event_filter){CATALOG_EVENTS, match_entry, &self}, err))
        return NULL;
    found = g_hash_table_lookup(table, self.key);
    if (!found)
        kq_error_set(err, KQ_ERR_CORRUPT, "the journal has no %s %" PRIu64,
                     table == history->versions ? "pipeline version" : "platform", compass.target);
    return found;
}

const kq_past_version *kq_history_version(kq_history *history, uint64_t number, kq_address hint,
                                          kq_error *err)
{
    kq_compass compass = {point_to_version, number, KQ_SIDE_EARLIER};
    kq_past_version *version = look_up(history, history->versions, compass, hint, err);
    if (!version || version->pipeline)
        return version;
    kq_buffer text = {0};
    if (kq_history_load(history, &version->definition, &text, err))
        version->pipeline = kq_pipeline_parse(kq_buffer_bytes(&text), err);
    kq_buffer_free(&text);
    if (!version->pipeline) {
        kq_error_prefix(err, "pipeline version %" PRIu64, number);
        return NULL;
    }
    version->signature = kq_pipeline_signature(version->pipeline);
    return version;
}

const char *kq_history_platform(kq_history *history, uint64_t number, kq_address hint,
                                kq_error *err)
{
    kq_compass compass = {point_to_platform, number, KQ_SIDE_EARLIER};
    return look_up(history, history->platforms, compass, hint, err);
}

/* --- Jobs ----------------------------------------------------------------------------------- */

void kq_past_job_clear(kq_past_job *job)
{
    kq_buffer_free(&job->strings);
}

/* Copies all but the first `kept` fields, which are there already, and points all at the copies. */
static void keep_strings(kq_buffer *strings, kq_bytes *const *fields, size_t kept, size_t count)
{
    for (size_t i = kept; i < count; i++)
        kq_buffer_append(strings, fields[i]->data, fields[i]->size);
    for (size_t i = 0, offset = 0; i < count; offset += fields[i++]->size)
        fields[i]->data = fields[i]->size ? strings->data + offset : NULL;
}

bool kq_history_complete(kq_history *history, const kq_event *outcome, kq_past_job *job,
                         kq_error *err)
{
    kq_bytes *const fields[] = {&job->finished.error, &job->finished.links, &job->accepted.dims,
                                &job->accepted.stream, &job->accepted.links};
    const size_t outcome_fields = 2;
    job->address = outcome->address;
    job->wall_us = outcome->wall_us;
    job->finished_us = outcome->time_us;
    job->finished = outcome->finished;
    job->strings.size = 0;
    keep_strings(&job->strings, fields, 0, outcome_fields);

    kq_event event;
    if (!kq_journal_read(history->journal, job->finished.accepted, KQ_EVENT_ACCEPTED, &event, err))
        return kq_fail_in(err, "job %" PRIu64, job->finished.id);
    job->accepted_us = event.time_us;
    job->accepted = event.accepted;
    keep_strings(&job->strings, fields, outcome_fields, G_N_ELEMENTS(fields));
    job->version = kq_history_version(history, job->accepted.version, event.address, err);
    return job->version != NULL;
}

bool kq_history_read(kq_history *history, kq_address outcome, kq_past_job *job, kq_error *err)
{
    kq_event event;
    return kq_journal_read(history->journal, outcome, KQ_EVENT_FINISHED, &event, err) &&
           kq_history_complete(history, &event, job, err);
}

/* --- Walking -------------------------------------------------------------------------------- */

typedef struct {
    kq_history *history;
    const kq_selection *selection;
    kq_job_visitor visitor;
    kq_past_job job;
    uint64_t outcomes_in_range;
} walk;

static bool visit_outcome(walk *self, const kq_event *event, kq_error *err)
{
    const kq_selection *selection = self->selection;
    const kq_finished_event *finished = &event->finished;
    if (!kq_selection_takes_outcome(selection, finished->id, finished->status, event->wall_us) ||
        (selection->stream && finished->status == KQ_DONE && finished->position == 0))
        return true;
    if (!kq_history_complete(self->history, event, &self->job, err))
        return err->code == KQ_ERR_NOT_FOUND; /* it was pruned or erased */
    return !kq_selection_takes_line(selection, self->job.version->signature,
                                    self->job.accepted.stream) ||
           self->visitor.take(&self->job, self->visitor.data, err);
}

static bool completes_range(walk *self, uint64_t id)
{
    const kq_selection *selection = self->selection;
    return id >= selection->first_id && id <= selection->last_id &&
           self->outcomes_in_range++ == selection->last_id - selection->first_id;
}

static bool visit_event(const kq_event *event, void *data, kq_error *err)
{
    walk *self = data;
    self->history->block = kq_address_block(event->address);
    note_in_catalog(self->history, event);
    if ((self->visitor.types & KQ_EVENT_BIT(event->type)) &&
        !self->visitor.note(event, self->visitor.data, err))
        return false;
    if (event->type != KQ_EVENT_FINISHED)
        return true;
    return visit_outcome(self, event, err) &&
           (!completes_range(self, event->finished.id) || kq_stop_walk(err));
}

static kq_side point_to_time(const kq_event *event, uint64_t wall_us)
{
    return event->wall_us < (int64_t)wall_us ? KQ_SIDE_LATER : KQ_SIDE_EARLIER;
}

static bool find_time(kq_history *history, int64_t wall_us, uint64_t *block, kq_error *err)
{
    return kq_journal_bisect(history->journal, (kq_compass){point_to_time, wall_us}, block, err);
}

static bool find_job(kq_history *history, uint64_t id, kq_error *err)
{
    kq_address address;
    kq_status status;
    if (!kq_journal_find_outcome(history->journal, id, &address, &status, err))
        return false;
    history->first_block = kq_address_block(address);
    history->end_block = history->first_block + 1;
    return address || kq_fail(err, KQ_ERR_NOT_FOUND, "job %" PRIu64 " is %s", id,
                              status == KQ_QUEUED ? "queued or running" : "unknown");
}

static bool find_blocks(kq_history *history, const kq_selection *selection, kq_error *err)
{
    if (kq_selection_job(selection))
        return find_job(history, selection->first_id, err);
    uint64_t accepted_block = KQ_FIRST_BLOCK;
    uint64_t since_block = KQ_FIRST_BLOCK;
    uint64_t last_block = kq_journal_end(history->journal) - 1;
    bool ok =
        (!selection->first_id ||
         kq_journal_find_acceptance(history->journal, selection->first_id, &accepted_block, err)) &&
        (!selection->since_us || find_time(history, selection->since_us, &since_block, err)) &&
        (!selection->until_us || find_time(history, selection->until_us, &last_block, err));
    history->first_block = MAX(accepted_block, since_block);
    history->end_block = last_block + 1;
    return ok;
}

bool kq_history_walk(kq_history *history, const kq_selection *selection, kq_job_visitor visitor,
                     kq_error *err)
{
    walk self = {history, selection, visitor};
    unsigned types = visitor.types | CATALOG_EVENTS | KQ_EVENT_BIT(KQ_EVENT_FINISHED);
    bool ok = find_blocks(history, selection, err) &&
              kq_journal_walk(history->journal, history->first_block, history->end_block,
                              (kq_event_filter){types, visit_event, &self}, err);
    kq_past_job_clear(&self.job);
    return ok;
}

double kq_history_progress(const kq_history *history)
{
    return (double)(history->block + 1 - history->first_block) /
           (double)MAX(history->end_block - history->first_block, 1);
}
