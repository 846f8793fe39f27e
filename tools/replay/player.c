#include "tools/replay/player.h"

#include <inttypes.h>

#include "broker/core/jobs.h"
#include "common/process.h"
#include "kernels/inspect.h"
#include "tools/replay/batcher.h"
#include "tools/replay/bundle.h"
#include "tools/replay/conveyor.h"
#include "tools/replay/experiment.h"
#include "tools/replay/inspector.h"

#define CPU_PLATFORM_PART "; cpu="

/* How much a crash can undo, and how much state that was given up may wait to be freed. */
#define UNSETTLED_JOBS 32768
#define UNSETTLED_STATE_BYTES (256 * KQ_MIB)

typedef struct {
    kq_berth berth;
    bool is_experimental; /* its state has been moved by a changed job */
} slot;

typedef struct {
    const kq_replay_options *options;
    kq_logbook *logbook;
    bool inspects;
    kq_replay_report report; /* goes to the logbook whenever all jobs so far are judged */

    kq_device *device;
    kq_batcher *batcher;
    GHashTable *editions;  /* by number */
    GHashTable *platforms; /* by number */
    kq_edition *changed_edition;
    kq_buffer changed_inputs;
    GArray *slots;

    uint64_t ordinal; /* of the current job */
    uint64_t unsettled_jobs;
    size_t unsettled_state_bytes;
    bool has_selected;
} player;

/* The current job. */
typedef struct {
    const kq_job_cue *cue;
    kq_edition *edition;
    const char *platform; /* NULL if none was recorded */
    slot *slot;           /* NULL without state */
    bool is_selected;
    bool is_judged;
    kq_trial recorded;
    kq_trial trial; /* as it will run */
} turn;

/* By a crash or a hang, so that no platform was reported. */
static bool ended_its_worker(const turn *job)
{
    return !job->platform;
}

static void trim_edition(void *key G_GNUC_UNUSED, void *edition, void *data G_GNUC_UNUSED)
{
    kq_edition_trim(edition);
}

static bool drain(player *self, kq_error *err)
{
    return !self->batcher || kq_batcher_drain(self->batcher, err);
}

static bool settle(player *self, kq_error *err)
{
    if (!drain(self, err))
        return false;
    g_hash_table_foreach(self->editions, trim_edition, NULL);
    if (self->changed_edition)
        kq_edition_trim(self->changed_edition);
    self->unsettled_jobs = 0;
    self->unsettled_state_bytes = 0;
    if (!self->inspects && self->ordinal >= self->logbook->settled) {
        self->logbook->report = self->report;
        self->logbook->settled = self->ordinal;
    }
    return true;
}

static bool open_device(player *self, const char *recorded_platform, kq_error *err)
{
    kq_device_options options = self->options->device;
    char *name = self->logbook->report.device; /* every process uses the first one's choice */
    if (self->options->cpu_if_recorded_so && recorded_platform &&
        strstr(recorded_platform, CPU_PLATFORM_PART))
        options.name = "cpu";
    if (!*name)
        g_strlcpy(name, options.name, sizeof self->report.device);
    g_strlcpy(self->report.device, name, sizeof self->report.device);
    options.name = name;
    self->device = kq_device_open(&options, err);
    if (self->device)
        self->batcher = kq_batcher_new(self->device, &self->logbook->watch, &self->report,
                                       self->options->shows_steps);
    return self->device != NULL;
}

/* --- Checking a job's cue, which may come from anyone --------------------------------------- */

static bool find_names(player *self, turn *job, kq_error *err)
{
    const kq_job_cue *cue = job->cue;
    job->edition = g_hash_table_lookup(self->editions, GSIZE_TO_POINTER(cue->version));
    job->platform = g_hash_table_lookup(self->platforms, GSIZE_TO_POINTER(cue->platform));
    if (!job->edition || cue->id == 0 || (cue->status == KQ_DONE && !job->platform))
        return kq_fail(err, KQ_ERR_INVALID, "its id, pipeline or platform is missing");
    if (job->edition->signature->state_bytes == 0)
        return true;
    if (cue->slot == 0 || cue->slot > self->slots->len + 1)
        return kq_fail(err, KQ_ERR_INVALID, "its state has no valid slot");
    g_array_set_size(self->slots, MAX(self->slots->len, cue->slot));
    job->slot = &g_array_index(self->slots, slot, cue->slot - 1);
    return true;
}

static bool read_trial(const player *self, turn *job, kq_error *err)
{
    const kq_job_cue *cue = job->cue;
    kq_dims dims = {0};
    if (cue->dims.size)
        memcpy(&dims, cue->dims.data, MIN(cue->dims.size, sizeof dims));
    const kq_variant *variant = kq_edition_variant(job->edition, &dims, err);
    if (!variant)
        return false;
    const kq_layout *layout = variant->layout;
    bool brings_state = job->slot && cue->start >= KQ_START_GIVEN;
    if (cue->inputs.size != layout->inputs.size ||
        cue->outputs.size != (cue->status == KQ_DONE ? layout->outputs.size : 0) ||
        (brings_state && cue->state.size != layout->state.size))
        return kq_fail(err, KQ_ERR_INVALID, "its sizes are not those of its pipeline");

    /* A job may take longer here than it did, but a hung one should end as it did. */
    uint64_t timeout_ms = self->options->timeout_ms;
    if (!timeout_ms && ended_its_worker(job))
        timeout_ms = cue->timeout_ms;
    job->recorded = (kq_trial){variant, cue->inputs, brings_state ? cue->state : (kq_bytes){0},
                               cue->seed, timeout_ms ? timeout_ms : KQ_DEFAULT_TIMEOUT_MS};
    job->trial = job->recorded;
    return true;
}

/* --- Deciding how it runs ------------------------------------------------------------------- */

static bool has_crashed(const kq_logbook *logbook, uint64_t id)
{
    for (size_t i = 0; i < logbook->crash_count; i++)
        if (logbook->crashed[i] == id)
            return true;
    return false;
}

static bool is_experimental(const player *self, const turn *job)
{
    if (!kq_replay_is_experiment(self->options))
        return false;
    bool continues = job->cue->start == KQ_START_CONTINUED || job->cue->start == KQ_START_SNAPSHOT;
    return job->is_selected || (job->slot && job->slot->is_experimental && continues);
}

/* The edition that it runs on. */
static kq_edition *edition_for(const player *self, const turn *job)
{
    return self->changed_edition && is_experimental(self, job) ? self->changed_edition
                                                               : job->edition;
}

/* Absent if it can run. */
static kq_bytes find_obstacle(const player *self, const turn *job)
{
    const kq_selection *selection = &self->options->reader.selection;
    kq_edition *edition = edition_for(self, job);
    if (job->cue->obstacle.data)
        return job->cue->obstacle;
    if (!job->is_judged && has_crashed(self->logbook, job->cue->id))
        return kq_text("it crashes");
    if (ended_its_worker(job) && !selection->status && !kq_selection_job(selection) &&
        !self->options->bundle)
        return kq_text(
            "it crashed or hung its worker, so it runs only for --job or --status failed");
    return kq_edition_try(edition, kq_device_description(self->device))
               ? (kq_bytes){0}
               : kq_text(edition->obstacle);
}

/* Whether the slot now holds the job's state, or will get it from the trial. */
static bool provide_state(player *self, turn *job)
{
    const kq_signature *signature = job->trial.variant->edition->signature;
    slot *held = job->slot;
    bool has_evolved = held->is_experimental && held->berth.tenure;
    bool is_reshaped = signature->state_layout != job->edition->signature->state_layout;
    bool continues = job->cue->start == KQ_START_CONTINUED ||
                     (job->cue->start == KQ_START_SNAPSHOT && has_evolved);
    held->is_experimental = is_experimental(self, job);
    if (is_reshaped)
        job->trial.state = (kq_bytes){0};
    if (!continues || (is_reshaped && !has_evolved)) {
        kq_batcher_open_berth(self->batcher, &held->berth, signature->state_bytes);
        self->unsettled_state_bytes += signature->state_bytes;
    }
    return held->berth.tenure && held->berth.size == signature->state_bytes;
}

static bool recast(player *self, turn *job, kq_error *err)
{
    kq_edition *edition = edition_for(self, job);
    if (edition->signature->state_bytes && !job->slot)
        return kq_fail(err, KQ_ERR_INVALID, "the changed pipeline has state, and the job had none");
    return kq_experiment_recast(&job->trial, edition, self->options->changed_inputs,
                                &self->changed_inputs, err);
}

static kq_terms terms_for(player *self, const turn *job)
{
    kq_edition *edition = job->edition;
    kq_replay_report *report = &self->report;
    bool runs_here = kq_edition_try(edition, kq_device_description(self->device));
    bool is_foreign =
        job->platform && !(runs_here && g_str_equal(job->platform, edition->platform));
    if (is_foreign && !*report->recorded_platform) {
        g_strlcpy(report->recorded_platform, job->platform, sizeof report->recorded_platform);
        g_strlcpy(report->replay_platform, job->trial.variant->edition->platform,
                  sizeof report->replay_platform);
    }
    return (kq_terms){.id = job->cue->id,
                      .is_foreign = is_foreign,
                      .compares_state = !is_foreign && !kq_replay_is_experiment(self->options),
                      .tolerance = kq_replay_tolerance(self->options, is_foreign)};
}

static kq_ending recorded_ending(const turn *job)
{
    const kq_job_cue *cue = job->cue;
    kq_ending ending = {.layout = job->recorded.variant->layout,
                        .outputs = cue->outputs.data,
                        .state_before = cue->state_before,
                        .state_after = cue->state_after};
    if (cue->status != KQ_DONE)
        ending.failure = cue->error.data ? cue->error : kq_text("");
    return ending;
}

/* --- Running it ----------------------------------------------------------------------------- */

static kq_berth *berth_of(const turn *job)
{
    return job->trial.variant->layout->state.size ? &job->slot->berth : NULL;
}

static bool add_job(player *self, const turn *job, kq_error *err)
{
    kq_terms terms = terms_for(self, job);
    kq_ending ending = recorded_ending(job);
    return kq_batcher_add(self->batcher, &job->trial, berth_of(job), job->is_judged ? &terms : NULL,
                          &ending, err);
}

/* With nothing else on the device, a crash is this job's. */
static bool run_alone(player *self, const turn *job, kq_error *err)
{
    kq_logbook *logbook = self->logbook;
    if (!drain(self, err))
        return false;
    logbook->report = self->report;
    logbook->settled = self->ordinal - 1;
    logbook->alone.is_judged = job->is_judged;
    logbook->alone.had_failed = job->cue->status != KQ_DONE;
    logbook->alone.id = job->cue->id;
    if (!add_job(self, job, err) || !drain(self, err))
        return false;
    logbook->alone.id = 0;
    return true;
}

static bool inspect(player *self, turn *job, kq_error *err)
{
    kq_buffer state = {0};
    kq_berth *berth = berth_of(job);
    bool ok = drain(self, err);
    if (ok && berth && berth->is_loaded) {
        ok = kq_batcher_fetch_state(self->batcher, berth, &state, err);
        job->trial.state = kq_buffer_bytes(&state);
        job->recorded.state = job->trial.state;
    }
    kq_subject subject = {job->trial, job->recorded, terms_for(self, job), recorded_ending(job)};
    if (ok)
        kq_batcher_unload_models(self->batcher);
    ok = ok && kq_inspect(self->options, self->logbook, self->device, &subject, err);
    kq_buffer_free(&state);
    return ok && kq_fail(err, KQ_OK, "no more cues are wanted");
}

static bool pass_over(player *self, turn *job, kq_bytes reason, kq_error *err)
{
    if (job->slot)
        kq_batcher_close_berth(self->batcher, &job->slot->berth);
    if (job->is_judged)
        kq_replay_skip(&self->report, job->cue->id, reason);
    return !(self->inspects && job->is_selected) ||
           kq_fail(err, KQ_ERR_INVALID, "%.*s", KQ_TEXT(reason));
}

static bool run_job(player *self, turn *job, kq_error *err)
{
    if (!self->device && !open_device(self, job->platform, err))
        return false;
    kq_bytes obstacle = find_obstacle(self, job);
    if (obstacle.data)
        return pass_over(self, job, obstacle, err);
    if (!read_trial(self, job, err) || (is_experimental(self, job) && !recast(self, job, err)))
        return kq_fail_in(err, "job %" PRIu64, job->cue->id);
    if (berth_of(job) && !provide_state(self, job))
        return pass_over(self, job, kq_text("an earlier job of its stream could not run"), err);
    if (self->inspects)
        return job->is_selected ? inspect(self, job, err) : add_job(self, job, err);
    const kq_logbook *logbook = self->logbook;
    bool is_suspect = self->ordinal > logbook->settled && self->ordinal <= logbook->solo_until;
    return is_suspect || ended_its_worker(job) ? run_alone(self, job, err)
                                               : add_job(self, job, err);
}

static bool play_job(player *self, const kq_job_cue *cue, kq_error *err)
{
    const kq_selection *selection = &self->options->reader.selection;
    turn job = {.cue = cue};
    if (!find_names(self, &job, err))
        return kq_fail_in(err, "job %" PRIu64, cue->id);
    self->logbook->reached = ++self->ordinal;
    if (!kq_selection_takes_line(&(kq_selection){.stream = selection->stream},
                                 job.edition->signature, cue->stream))
        return true;
    job.is_selected = !cue->is_prelude &&
                      kq_selection_takes_outcome(selection, cue->id, cue->status, cue->wall_us) &&
                      kq_selection_takes_line(selection, job.edition->signature, cue->stream);
    job.is_judged = job.is_selected && (self->inspects || self->ordinal > self->logbook->settled);
    bool is_over = self->has_selected && kq_selection_job(selection);
    bool moves_state = job.slot && cue->status == KQ_DONE && !is_over;
    self->has_selected |= job.is_selected;
    if (!job.is_judged && !moves_state)
        return true;
    bool is_due = ++self->unsettled_jobs >= UNSETTLED_JOBS ||
                  self->unsettled_state_bytes >= UNSETTLED_STATE_BYTES;
    return run_job(self, &job, err) && (!is_due || settle(self, err));
}

/* --- Other cues ----------------------------------------------------------------------------- */

static bool add_edition(player *self, const kq_version_cue *cue, kq_error *err)
{
    void *key = GSIZE_TO_POINTER(cue->number);
    if (g_hash_table_contains(self->editions, key) ||
        g_hash_table_size(self->editions) == KQ_MAX_CUED_VERSIONS)
        return kq_fail(err, KQ_ERR_INVALID, "a pipeline comes twice, or too many come at once");
    kq_edition *edition = kq_edition_new(cue->definition, cue->weights, err);
    if (!edition)
        return kq_fail_in(err, "pipeline version %" PRIu64, cue->number);
    g_hash_table_insert(self->editions, key, edition);
    if (self->options->bundle && !self->options->trusts_kernels &&
        kq_pipeline_has_kernels(edition->pipeline))
        return kq_fail(err, KQ_ERR_DENIED,
                       "the bundle's pipeline %s holds CUDA code, which would be compiled and run "
                       "with your rights\ngive --trust-kernels if you trust whoever made it",
                       edition->signature->name);
    return true;
}

static bool forget_editions(player *self, kq_error *err)
{
    if (!settle(self, err))
        return false;
    if (self->batcher)
        kq_batcher_unload_models(self->batcher);
    g_hash_table_remove_all(self->editions);
    return true;
}

static bool play_cue(const kq_cue *cue, void *data, kq_error *err)
{
    player *self = data;
    const kq_selection *selection = &self->options->reader.selection;
    atomic_store_explicit(&self->logbook->progress, cue->progress, memory_order_relaxed);
    switch (cue->type) {
    case KQ_CUE_VERSION:
        return add_edition(self, &cue->version, err);
    case KQ_CUE_PLATFORM:
        g_hash_table_insert(self->platforms, GSIZE_TO_POINTER(cue->platform.number),
                            kq_bytes_to_string(cue->platform.text));
        return true;
    case KQ_CUE_FORGET:
        return forget_editions(self, err);
    case KQ_CUE_JOB:
        return play_job(self, &cue->job, err);
    default:
        return settle(self, err) && (self->has_selected || kq_selection_is_everything(selection) ||
                                     kq_selection_refuse(selection, err));
    }
}

static bool play_source(player *self, kq_error *err)
{
    const kq_replay_options *options = self->options;
    const kq_package *changed = options->changed_package;
    if (changed) {
        self->changed_edition = kq_edition_new(kq_buffer_bytes(&changed->definition),
                                               kq_buffer_bytes(&changed->weights), err);
        if (!self->changed_edition)
            return false;
    }
    kq_cue_source source =
        options->bundle ? kq_bundle_source(options->bundle) : kq_reader_source(&options->reader);
    return kq_convey(source, (kq_cue_sink){play_cue, self}, err) || err->code == KQ_OK;
}

static bool play(const kq_replay_options *options, kq_logbook *logbook, bool inspects,
                 kq_error *err)
{
    kq_keep_freed_memory();
    player self = {.options = options,
                   .logbook = logbook,
                   .inspects = inspects,
                   .report = logbook->report,
                   .editions =
                       g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)kq_edition_free),
                   .platforms = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                   .slots = g_array_new(false, true, sizeof(slot))};
    bool ok = play_source(&self, err);
    kq_batcher_free(self.batcher);
    kq_device_close(self.device);
    g_hash_table_unref(self.editions);
    g_hash_table_unref(self.platforms);
    kq_edition_free(self.changed_edition);
    kq_buffer_free(&self.changed_inputs);
    g_array_unref(self.slots);
    return ok;
}

bool kq_play_all(const kq_replay_options *options, kq_logbook *logbook, kq_error *err)
{
    return play(options, logbook, false, err);
}

bool kq_play_to_inspect(const kq_replay_options *options, kq_logbook *logbook, kq_error *err)
{
    return play(options, logbook, true, err);
}
