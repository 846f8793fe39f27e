#include "tools/replay/reader.h"

#include <inttypes.h>

#include "common/limits.h"
#include "journal/readahead.h"
#include "journal/seek.h"
#include "tools/replay/conveyor.h"
#include "tools/replay/lineage.h"
#include "tools/replay/loader.h"

#define DEFAULT_MAX_SLOTS 131072
#define MAX_STATE_BYTES (1024 * KQ_MIB)
#define MAX_WEIGHT_BYTES (4096 * KQ_MIB)

typedef struct {
    const kq_reader_options *options;
    kq_cue_sink sink;
    kq_history *history;
    kq_lineage *lineage;
    uint64_t job_count;

    GHashTable *cued_versions;
    size_t weight_bytes;
    GHashTable *cued_platforms;

    GHashTable *slots; /* a slot's number, by the address of the last step in it */
    GArray *digests;   /* of the state in each slot */
    size_t state_bytes;

    kq_loader loader; /* for jobs with links */
    kq_buffer state;
    kq_buffer links;
} reader;

static bool give(reader *self, kq_cue *cue, kq_error *err)
{
    cue->progress = cue->type == KQ_CUE_END ? 1 : kq_history_progress(self->history);
    return self->sink.take(cue, self->sink.data, err);
}

static bool make_room_for_version(reader *self, kq_error *err)
{
    if (g_hash_table_size(self->cued_versions) < KQ_MAX_CUED_VERSIONS &&
        self->weight_bytes < MAX_WEIGHT_BYTES)
        return true;
    g_hash_table_remove_all(self->cued_versions);
    self->weight_bytes = 0;
    return give(self, &(kq_cue){KQ_CUE_FORGET}, err);
}

static bool cue_version(reader *self, const kq_past_version *version, kq_error *err)
{
    if (g_hash_table_contains(self->cued_versions, version))
        return true;
    kq_buffer definition = {0};
    kq_buffer weights = {0};
    bool ok = (kq_history_load(self->history, &version->definition, &definition, err) &&
               kq_history_load(self->history, &version->weights, &weights, err)) ||
              kq_fail_in(err, "pipeline %s", version->signature->name);
    kq_cue cue = {KQ_CUE_VERSION, .version = {version->number, kq_buffer_bytes(&definition),
                                              kq_buffer_bytes(&weights)}};
    ok = ok && make_room_for_version(self, err) && give(self, &cue, err);
    g_hash_table_add(self->cued_versions, (void *)version);
    self->weight_bytes += weights.size;
    kq_buffer_free(&definition);
    kq_buffer_free(&weights);
    return ok;
}

static bool cue_platform(reader *self, const kq_past_job *job, kq_error *err)
{
    uint64_t number = job->finished.platform;
    if (number == 0 || !g_hash_table_add(self->cued_platforms, GSIZE_TO_POINTER(number)))
        return true;
    const char *text = kq_history_platform(self->history, number, job->address, err);
    return text && give(self, &(kq_cue){KQ_CUE_PLATFORM, .platform = {number, kq_text(text)}}, err);
}

/* Only a done job's outcome says where its parents' outputs are. */
static bool resolve_links(reader *self, kq_bytes links, kq_error *err)
{
    kq_journal *journal = kq_history_journal(self->history);
    for (size_t i = 0; i < kq_link_count(links); i++) {
        kq_link link = kq_link_at(links, i);
        kq_address address;
        kq_status status;
        kq_event parent;
        if (!kq_journal_find_outcome(journal, link.job, &address, &status, err))
            return false;
        if (status != KQ_DONE)
            return kq_fail(err, KQ_ERR_NOT_FOUND, "job %" PRIu64 " has no outputs", link.job);
        if (!kq_journal_read(journal, address, KQ_EVENT_FINISHED, &parent, err))
            return false;
        link.outputs = parent.finished.outputs;
        kq_buffer_append(&self->links, &link, sizeof link);
    }
    return true;
}

static bool load_linked(reader *self, const kq_past_job *job, kq_job_cue *told, kq_error *err)
{
    if (job->finished.status == KQ_DONE)
        return kq_loader_fill(&self->loader, told, job->finished.links, err);
    self->links.size = 0;
    if (resolve_links(self, job->accepted.links, err))
        return kq_loader_fill(&self->loader, told, kq_buffer_bytes(&self->links), err);
    told->is_stored = false;
    told->obstacle = kq_text("a job whose output it read is gone");
    return err->code == KQ_ERR_NOT_FOUND;
}

/* Completes a cue whose place in a slot is set. */
static bool cue_job(reader *self, const kq_past_job *job, kq_cue *cue, kq_error *err)
{
    kq_job_cue *told = &cue->job;
    told->id = job->finished.id;
    told->version = job->version->number;
    told->platform = job->finished.platform;
    told->status = job->finished.status;
    told->wall_us = job->wall_us;
    told->seed = job->accepted.seed;
    told->timeout_ms = job->accepted.timeout_ms;
    told->dims = job->accepted.dims;
    told->error = job->finished.error;
    told->stream = job->accepted.stream;
    told->state_before = job->finished.state_before;
    told->state_after = job->finished.state_after;
    told->is_stored = !told->obstacle.data;
    told->stored_inputs = job->accepted.inputs;
    told->stored_outputs = job->finished.outputs;
    if (told->is_stored && job->accepted.links.size && !load_linked(self, job, told, err))
        return false;
    return cue_version(self, job->version, err) && cue_platform(self, job, err) &&
           give(self, cue, err);
}

/* --- States --------------------------------------------------------------------------------- */

/* When they run out, all are given up: a stream that goes on is then traced afresh. */
static uint64_t new_slot(reader *self, size_t state_bytes)
{
    const kq_reader_options *options = self->options;
    size_t max_slots = options->max_slots ? options->max_slots : DEFAULT_MAX_SLOTS;
    if (!options->keeps_all_states &&
        (self->digests->len >= max_slots || self->state_bytes >= MAX_STATE_BYTES)) {
        g_hash_table_remove_all(self->slots);
        g_array_set_size(self->digests, 0);
        self->state_bytes = 0;
    }
    self->state_bytes += state_bytes;
    return g_array_set_size(self->digests, self->digests->len + 1)->len;
}

static uint64_t *digest_in(const reader *self, uint64_t slot)
{
    return &g_array_index(self->digests, uint64_t, slot - 1);
}

/* Cues the steps that lead up to the job, and sets where the job itself starts. */
static bool cue_preludes(reader *self, const kq_past_job *job, kq_job_cue *next, kq_error *err)
{
    g_autoptr(GArray) steps = g_array_new(false, false, sizeof(kq_address));
    g_auto(kq_past_job) step = {0};
    if (!kq_lineage_trace(self->lineage, job, &self->state, steps, err)) {
        next->obstacle = kq_text("the state that it started from is gone");
        return err->code == KQ_ERR_NOT_FOUND || kq_fail_in(err, "job %" PRIu64, job->finished.id);
    }
    next->start = self->state.size ? KQ_START_GIVEN : KQ_START_INITIAL;
    next->state = self->state.size ? kq_buffer_bytes(&self->state) : (kq_bytes){0};
    for (size_t i = steps->len; i-- > 0;) {
        kq_cue prelude = {KQ_CUE_JOB, .job = *next};
        prelude.job.is_prelude = true;
        if (!kq_history_read(self->history, g_array_index(steps, kq_address, i), &step, err) ||
            !cue_job(self, &step, &prelude, err))
            return false;
        *next = (kq_job_cue){.slot = next->slot};
    }
    return true;
}

static bool provide_state(reader *self, const kq_past_job *job, kq_job_cue *cue, kq_error *err)
{
    const kq_finished_event *finished = &job->finished;
    void *held = NULL;
    g_hash_table_steal_extended(self->slots, GSIZE_TO_POINTER(finished->previous_step), NULL,
                                &held);
    cue->slot =
        held ? GPOINTER_TO_SIZE(held) : new_slot(self, job->version->signature->state_bytes);
    bool continues = held && *digest_in(self, cue->slot) == finished->state_before;
    if (finished->status == KQ_DONE) {
        g_hash_table_insert(self->slots, GSIZE_TO_POINTER(job->address),
                            GSIZE_TO_POINTER(cue->slot));
        *digest_in(self, cue->slot) = finished->state_after;
    }
    if (!continues)
        return cue_preludes(self, job, cue, err);
    if (kq_lineage_load_snapshot(self->lineage, job, &self->state)) {
        cue->start = KQ_START_SNAPSHOT;
        cue->state = kq_buffer_bytes(&self->state);
    }
    return true;
}

/* --- The walk ------------------------------------------------------------------------------- */

/* A job also fails without running, when one that it waits for does. */
static bool has_run(const kq_finished_event *finished)
{
    return finished->status == KQ_DONE || (finished->status == KQ_FAILED && finished->attempts > 0);
}

static bool take_job(const kq_past_job *job, void *data, kq_error *err)
{
    reader *self = data;
    if (!has_run(&job->finished))
        return !kq_selection_job(&self->options->selection) ||
               kq_fail(err, KQ_ERR_NOT_FOUND, "job %" PRIu64 " is %s, and has no run to replay",
                       job->finished.id, kq_status_name((kq_status)job->finished.status));
    kq_cue cue = {KQ_CUE_JOB, .job = {0}};
    self->job_count++;
    return (job->version->signature->state_bytes == 0 || provide_state(self, job, &cue.job, err)) &&
           cue_job(self, job, &cue, err);
}

static bool note_event(const kq_event *event, void *data, kq_error *err)
{
    return kq_lineage_note(((reader *)data)->lineage, event, err);
}

static bool give_all(reader *self, kq_error *err)
{
    const kq_selection *selection = &self->options->selection;
    kq_job_visitor visitor = {KQ_LINEAGE_EVENTS, note_event, take_job, self};
    if (!kq_history_walk(self->history, selection, visitor, err))
        return false;
    if (self->job_count == 0 && !kq_selection_is_everything(selection))
        return kq_selection_refuse(selection, err);
    return give(self, &(kq_cue){KQ_CUE_END}, err);
}

typedef struct {
    const kq_reader_options *options;
    kq_history *history;
} reading;

static bool give_unloaded(const void *data, kq_cue_sink sink, kq_error *err)
{
    const kq_reader_options *options = ((const reading *)data)->options;
    kq_history *history = ((const reading *)data)->history;
    reader self = {.options = options,
                   .sink = sink,
                   .history = history,
                   .loader.journal = kq_history_journal(history),
                   .lineage = kq_lineage_new(history),
                   .cued_versions = g_hash_table_new(NULL, NULL),
                   .cued_platforms = g_hash_table_new(NULL, NULL),
                   .slots = g_hash_table_new(NULL, NULL),
                   .digests = g_array_new(false, true, sizeof(uint64_t))};
    bool ok = give_all(&self, err);
    kq_lineage_free(self.lineage);
    g_hash_table_unref(self.cued_versions);
    g_hash_table_unref(self.cued_platforms);
    g_hash_table_unref(self.slots);
    g_array_unref(self.digests);
    kq_loader_clear(&self.loader);
    kq_buffer_free(&self.state);
    kq_buffer_free(&self.links);
    return ok;
}

static bool give_cues(const void *data, kq_cue_sink sink, kq_error *err)
{
    const kq_reader_options *options = data;
    g_autoptr(kq_history) history = kq_history_open(options->dir, err);
    if (!history)
        return false;
    kq_loader loader = {kq_journal_share_readahead(kq_history_journal(history)), sink};
    kq_cue_source unloaded = {give_unloaded, &(reading){options, history}};
    bool ok = kq_convey(unloaded, kq_loader_sink(&loader), err);
    kq_journal_close(loader.journal);
    kq_loader_clear(&loader);
    return ok;
}

kq_cue_source kq_reader_source(const kq_reader_options *options)
{
    return (kq_cue_source){give_cues, options};
}
