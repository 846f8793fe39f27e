#include "journal/salvage.h"

#include <inttypes.h>
#include <jansson.h>

#include "common/clock.h"
#include "common/digest.h"
#include "common/files.h"
#include "journal/rewrite.h"
#include "journal/segments.h"

enum {
    SMALLEST_EVENT_BYTES = 16
};

typedef struct {
    uint64_t id;     /* first: the key of `unfinished` */
    uint64_t stream; /* a digest of its name and its pipeline's; 0 for none */
} job;

typedef struct {
    const kq_surveyor *caller;
    kq_survey_totals *totals;
    kq_journal *journal;
    GArray *kept;
    GHashTable *unfinished;
    GHashTable *names;      /* a sound version's number to the digest of its name */
    GHashTable *last_steps; /* a stream's digest to the id of its last done job */
    GArray *weightless;     /* versions */
    uint64_t last_id;       /* the highest that can have been given out */
    uint64_t doubtful_id;   /* the jobs up to this one may have lost events */
    uint64_t last_key;      /* the highest number of a key whose event is sound */
    uint64_t last_owner;    /* and of one that owns a job */
    kq_compacted_event reach;
    int64_t time_us;
} salvage;

static KQ_PRINTF(2) void tell(const salvage *self, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    self->totals->damage++;
    self->caller->on_damage(text, 0, self->caller->data);
}

static void on_damage(const char *description, uint64_t lost_bytes, void *data)
{
    salvage *self = data;
    self->caller->on_damage(description, lost_bytes, self->caller->data);
    self->last_id += lost_bytes / SMALLEST_EVENT_BYTES;
    if (lost_bytes)
        self->doubtful_id = self->last_id;
}

static void on_progress(uint64_t block, uint64_t end_block, void *data)
{
    const salvage *self = data;
    if (self->caller->on_progress)
        self->caller->on_progress(block, end_block, self->caller->data);
}

static uint64_t lookup(GHashTable *table, uint64_t key)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(table, GSIZE_TO_POINTER(key)));
}

static void assign(GHashTable *table, uint64_t key, uint64_t value)
{
    g_hash_table_insert(table, GSIZE_TO_POINTER(key), GSIZE_TO_POINTER(value));
}

static bool take_pipeline(salvage *self, const kq_pipeline_event *pipeline,
                          const kq_payload_health *health)
{
    kq_error err;
    g_autofree char *text = g_malloc(pipeline->definition.size + 1);
    if (health[0] != KQ_PAYLOAD_SOUND ||
        !kq_journal_load(self->journal, &pipeline->definition, text, &err))
        return false;
    json_auto_t *definition = json_loadb(text, pipeline->definition.size, 0, NULL);
    const char *name = json_string_value(json_object_get(definition, "name"));
    assign(self->names, pipeline->version, kq_digest(kq_text(name)) | 1);
    if (health[1] == KQ_PAYLOAD_DAMAGED)
        g_array_append_val(self->weightless, pipeline->version);
    return true;
}

static bool take_accepted(salvage *self, const kq_event *event)
{
    const kq_accepted_event *accepted = &event->accepted;
    uint64_t name = lookup(self->names, accepted->version);
    self->last_id = accepted->id;
    self->last_owner = MAX(self->last_owner, accepted->owner);
    self->doubtful_id = MIN(self->doubtful_id, accepted->id - 1);
    if (!name) {
        tell(self, "job %" PRIu64 " is left out: its pipeline is lost", accepted->id);
        return false;
    }
    job entry = {accepted->id,
                 accepted->stream.size ? kq_digest_seeded(accepted->stream, name) : 0};
    g_hash_table_add(self->unfinished, g_memdup2(&entry, sizeof entry));
    return true;
}

static bool take_finished(salvage *self, const kq_finished_event *finished)
{
    const job *entry = g_hash_table_lookup(self->unfinished, &finished->id);
    kq_event accepted;
    kq_error err;
    if (!entry && !kq_journal_read(self->journal, finished->accepted, 0, &accepted, &err))
        tell(self, "job %" PRIu64 " is left out: its acceptance is lost", finished->id);
    if (entry && entry->stream && finished->status == KQ_DONE)
        assign(self->last_steps, entry->stream, finished->id);
    return g_hash_table_remove(self->unfinished, &finished->id);
}

static bool is_worth_keeping(salvage *self, const kq_event *event, const kq_payload_health *health)
{
    switch (event->type) {
    case KQ_EVENT_PIPELINE:
        return take_pipeline(self, &event->pipeline, health);
    case KQ_EVENT_ACCEPTED:
        return take_accepted(self, event);
    case KQ_EVENT_FINISHED:
        return take_finished(self, &event->finished);
    case KQ_EVENT_ACTIVATED:
        return lookup(self->names, event->activated.version);
    case KQ_EVENT_RETIRED:
        return lookup(self->names, event->retired.version);
    case KQ_EVENT_STATE:
        return lookup(self->names, event->state.version);
    case KQ_EVENT_STREAM:
        return lookup(self->names, event->stream.version);
    case KQ_EVENT_KEY:
        self->last_key = MAX(self->last_key, event->key.number);
        return true;
    case KQ_EVENT_ERASED:
        self->reach.erased = event->address;
        return true;
    case KQ_EVENT_COMPACTED:
        self->reach = event->compacted;
        self->last_id = MAX(self->last_id, event->compacted.last_id);
        return true;
    default:
        return true;
    }
}

static void on_event(const kq_event *event, const kq_payload_health *health, void *data)
{
    salvage *self = data;
    kq_payload payloads[2];
    self->time_us = event->time_us;
    if (!is_worth_keeping(self, event, health))
        return;
    kq_extents_add(self->kept, kq_event_extent(event));
    for (size_t i = 0, count = kq_event_payloads(event, payloads); i < count; i++)
        if (health[i] == KQ_PAYLOAD_SOUND)
            kq_extents_add(self->kept, kq_payload_extent(&payloads[i]));
}

/* ---- The new journal ---- */

static bool copy_span(salvage *self, const char *folder, uint64_t end_block, guint *next,
                      kq_segment_name *name, kq_error *err)
{
    kq_builder *builder = kq_builder_new(folder, name, err);
    if (!builder)
        return false;
    bool ok = true;
    for (; ok && *next < self->kept->len; ++*next) {
        kq_extent extent = g_array_index(self->kept, kq_extent, *next);
        if (kq_address_block(extent.address) >= end_block)
            break;
        ok = kq_builder_copy(builder, kq_journal_storage(self->journal), extent, err);
    }
    return kq_builder_finish(builder, ok, name, err);
}

static bool write_segments(salvage *self, const char *dest, kq_error *err)
{
    g_autofree char *folder = kq_journal_folder(dest);
    g_autoptr(GArray) spans = kq_segments_list(kq_journal_storage(self->journal));
    g_autoptr(GArray) names = g_array_new(false, false, sizeof(kq_segment_name));
    uint64_t end_block = kq_journal_end(self->journal) + 1;
    guint next = 0;
    if (g_mkdir_with_parents(folder, 0700) != 0)
        return kq_fail_errno(err, "make %s", folder);
    kq_extents_tidy(self->kept);
    for (guint i = 0; i <= spans->len; i++) {
        const kq_segment_span *span =
            i < spans->len ? &g_array_index(spans, kq_segment_span, i) : NULL;
        kq_segment_name name = {end_block}; /* the last is empty, for what comes next */
        if (span)
            name = (kq_segment_name){i ? span->name.first_block : KQ_FIRST_BLOCK, .generation = 1};
        if (!copy_span(self, folder, span ? span->end_block : 0, &next, &name, err))
            return false;
        g_array_append_val(names, name);
    }
    return kq_sync_folder(dest, err) && kq_sync_folder(folder, err) &&
           kq_manifest_write(&(kq_manifest){kq_random_id() >> 1, names}, folder, err);
}

static void append(const salvage *self, kq_journal *journal, kq_event event)
{
    event.time_us = self->time_us;
    event.wall_us = kq_wall_us();
    kq_journal_append(journal, &event);
}

/* A step that later ones have passed must not run again. */
static void settle_unfinished(salvage *self, kq_journal *journal)
{
    GHashTableIter iterator;
    job *entry;
    g_hash_table_iter_init(&iterator, self->unfinished);
    while (g_hash_table_iter_next(&iterator, (void **)&entry, NULL)) {
        if (entry->id > self->doubtful_id)
            continue;
        bool is_passed = entry->stream && lookup(self->last_steps, entry->stream) > entry->id;
        tell(self, "job %" PRIu64 " %s", entry->id,
             is_passed ? "is left out: its outcome is lost, and its stream has moved on"
                       : "is queued: it has no outcome, or that is lost");
        if (is_passed)
            append(self, journal,
                   (kq_event){KQ_EVENT_ERASED, .erased.jobs = {&entry->id, sizeof entry->id}});
    }
}

/* Or the next key would get its number, and with that its jobs. */
static void revoke_lost_key(const salvage *self, kq_journal *journal)
{
    if (self->last_owner <= self->last_key)
        return;
    tell(self, "key %" PRIu64 " is lost: only admins can reach its jobs", self->last_owner);
    append(self, journal,
           (kq_event){KQ_EVENT_KEY, .key = {self->last_owner, kq_text("(lost)"), KQ_ROLE_REVOKED}});
}

static bool write_conclusions(salvage *self, const char *dest, kq_error *err)
{
    kq_storage *storage = kq_segments_open_writable(dest, UINT64_MAX, err);
    if (!storage)
        return false;
    kq_journal *journal = kq_journal_new(storage);
    settle_unfinished(self, journal);
    revoke_lost_key(self, journal);
    for (guint i = 0; i < self->weightless->len; i++)
        append(self, journal,
               (kq_event){KQ_EVENT_RETIRED,
                          .retired.version = g_array_index(self->weightless, uint64_t, i)});
    self->reach.last_id = self->last_id;
    append(self, journal, (kq_event){KQ_EVENT_COMPACTED, .compacted = self->reach});
    bool ok = kq_journal_sync(journal, err);
    kq_journal_close(journal);
    return ok;
}

bool kq_salvage(const char *dir, const char *dest, const kq_surveyor *surveyor,
                kq_survey_totals *totals, kq_error *err)
{
    g_autoptr(GArray) kept = kq_extents_new();
    g_autoptr(GHashTable) unfinished =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) last_steps = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) weightless = g_array_new(false, false, sizeof(uint64_t));
    salvage self = {surveyor, totals, NULL, kept, unfinished, names, last_steps, weightless};
    kq_surveyor own = {on_event, on_damage, on_progress, &self};
    self.journal = kq_survey_open(dir, &own, totals, err);
    if (!self.journal)
        return false;
    kq_survey(self.journal, KQ_FIRST_BLOCK, kq_journal_end(self.journal), &own, totals);
    bool ok = write_segments(&self, dest, err) && write_conclusions(&self, dest, err);
    kq_journal_close(self.journal);
    return ok;
}
