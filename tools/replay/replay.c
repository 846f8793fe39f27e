/* One pass over the journal. A stream's state stays on the device from one step to the next; when
 * it is not there, it is rebuilt from the stream's latest state event and the steps since. */
#include "tools/replay/replay.h"

#include <inttypes.h>

#include "common/limits.h"
#include "tools/replay/batcher.h"

#define DEFAULT_MAX_STATES 131072
#define MAX_STATE_BYTES (1024 * KQ_MIB)
#define MAX_MODELS 16
#define CPU_PLATFORM_PART "; cpu="

typedef struct {
    uint64_t base_position; /* of its latest state event */
    kq_payload base;        /* no bytes for the initial state */

    kq_replay_state live; /* as of `position`, if its state is not NULL */
    uint64_t position;
    uint64_t platform;
} stream;

typedef struct {
    const kq_replay_options *options;
    kq_replay_report *report;
    kq_journal *journal;
    kq_replay_catalog catalog;
    kq_device *device;
    kq_replay_batcher *batcher;

    GHashTable *streams; /* by "PIPELINE@STREAM" */
    GString *stream_key;
    GPtrArray *states; /* all that are on the device, those that streams have left behind too */
    size_t state_bytes;

    kq_status chosen_status; /* of the job that the options name */
} replayer;

/* A done job. Its `accepted` dies at the next read of the journal. */
typedef struct {
    kq_finished_event finished;
    kq_accepted_event accepted;
    kq_replay_version *version;
    const char *platform;
} step;

/* --- The device ----------------------------------------------------------------------------- */

static bool open_device(replayer *self, const char *recorded_platform, kq_error *err)
{
    kq_device_options options = self->options->device;
    if (self->options->cpu_if_recorded_so && strstr(recorded_platform, CPU_PLATFORM_PART))
        options.name = "cpu";
    self->device = kq_device_open(&options, err);
    if (!self->device)
        return false;
    self->report->device = g_strdup(options.name);
    self->batcher = kq_replay_batcher_new(self->device, self->journal, self->report);
    return true;
}

static bool can_run(replayer *self, kq_replay_version *version)
{
    kq_error why;
    if (version->platform)
        return true;
    version->platform =
        kq_pipeline_platform(version->pipeline, kq_device_description(self->device), &why);
    if (!version->platform && !self->report->skip_reason)
        self->report->skip_reason =
            g_strdup_printf("%s: %s", version->signature->name, why.message);
    return version->platform != NULL;
}

static bool provide_model(replayer *self, kq_replay_version *version, kq_error *err)
{
    if (version->model)
        return true;
    if (self->catalog.model_count == MAX_MODELS) {
        if (!kq_replay_batcher_drain(self->batcher, err))
            return false;
        kq_replay_unload_models(&self->catalog);
    }
    return kq_replay_load_model(&self->catalog, version, self->device, err);
}

/* --- Streams -------------------------------------------------------------------------------- */

static const char *key_of(replayer *self, const kq_replay_version *version, kq_bytes name)
{
    g_string_assign(self->stream_key, version->signature->name);
    g_string_append_c(self->stream_key, '@');
    return g_string_append_len(self->stream_key, name.data, (gssize)name.size)->str;
}

static stream *get_stream(replayer *self, const kq_replay_version *version, kq_bytes name)
{
    const char *key = key_of(self, version, name);
    stream *found = g_hash_table_lookup(self->streams, key);
    if (!found) {
        found = g_new0(stream, 1);
        g_hash_table_insert(self->streams, g_strdup(key), found);
    }
    return found;
}

static void forget_live_state(void *key G_GNUC_UNUSED, void *value, void *data G_GNUC_UNUSED)
{
    ((stream *)value)->live = (kq_replay_state){0};
}

static bool make_room_for_state(replayer *self, kq_error *err)
{
    size_t max_states = self->options->max_states ? self->options->max_states : DEFAULT_MAX_STATES;
    if (self->states->len < max_states && self->state_bytes < MAX_STATE_BYTES)
        return true;
    if (!kq_replay_batcher_drain(self->batcher, err))
        return false;
    g_hash_table_foreach(self->streams, forget_live_state, NULL);
    g_ptr_array_set_size(self->states, 0);
    self->state_bytes = 0;
    return true;
}

static bool load_base_state(replayer *self, stream *owner, kq_replay_version *version,
                            kq_error *err)
{
    if (!make_room_for_state(self, err) || !provide_model(self, version, err))
        return false;
    g_autofree void *bytes = kq_replay_load_payload(self->journal, &owner->base, err);
    if (!bytes)
        return kq_fail_in(err, "the state at position %" PRIu64, owner->base_position);
    kq_bytes packed = {owner->base.size ? bytes : NULL, owner->base.size};
    owner->live = (kq_replay_state){.state = kq_state_new(version->model, packed, err)};
    if (!owner->live.state)
        return false;
    g_ptr_array_add(self->states, owner->live.state);
    self->state_bytes += version->signature->state_bytes;
    return true;
}

/* --- Jobs ----------------------------------------------------------------------------------- */

static bool complete_step(replayer *self, step *job, kq_error *err)
{
    kq_event event;
    if (!kq_journal_read(self->journal, job->finished.accepted, KQ_EVENT_ACCEPTED, &event, err))
        return kq_fail_in(err, "job %" PRIu64, job->finished.id);
    job->accepted = event.accepted;
    job->version = kq_replay_find_version(&self->catalog, event.accepted.version, err);
    job->platform = kq_replay_find_platform(&self->catalog, job->finished.platform, err);
    return job->version && job->platform;
}

static bool add_step(replayer *self, const step *job, kq_replay_role role, stream *owner,
                     kq_error *err)
{
    if (owner && !owner->live.state && !load_base_state(self, owner, job->version, err))
        return kq_fail_in(err, "job %" PRIu64, job->finished.id);
    if (owner) {
        owner->position = job->finished.position;
        owner->platform = job->finished.platform;
    }
    return provide_model(self, job->version, err) &&
           kq_replay_batcher_add(self->batcher, job->version, &job->accepted, &job->finished, role,
                                 owner ? &owner->live : NULL, err);
}

/* The addresses of the steps between the stream's base and `last`, the newest first. */
static bool trace_back(replayer *self, const stream *owner, const kq_finished_event *last,
                       GArray *addresses, kq_error *err)
{
    kq_event event = {.finished = *last};
    while (event.finished.position > owner->base_position + 1) {
        kq_address address = event.finished.previous_step;
        g_array_append_val(addresses, address);
        if (!kq_journal_read(self->journal, address, KQ_EVENT_FINISHED, &event, err))
            return false;
    }
    return true;
}

/* Clears `*is_possible` if this device cannot run one of the steps. */
static bool rebuild(replayer *self, stream *owner, const kq_finished_event *last, bool *is_possible,
                    kq_error *err)
{
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(kq_address));
    owner->live = (kq_replay_state){0};
    if (!trace_back(self, owner, last, addresses, err))
        return false;
    for (size_t i = addresses->len; i-- > 0 && *is_possible;) {
        kq_event event;
        if (!kq_journal_read(self->journal, g_array_index(addresses, kq_address, i),
                             KQ_EVENT_FINISHED, &event, err))
            return false;
        step job = {.finished = event.finished};
        g_autofree void *links = g_memdup2(job.finished.links.data, job.finished.links.size);
        job.finished.links.data = links;
        if (!complete_step(self, &job, err))
            return false;
        *is_possible = can_run(self, job.version);
        if (*is_possible && !add_step(self, &job, KQ_REPLAY_PRELUDE, owner, err))
            return false;
    }
    return true;
}

static kq_replay_role choose_role(replayer *self, const step *job)
{
    if (g_str_equal(job->platform, job->version->platform))
        return KQ_REPLAY_EXACT;
    if (!self->report->recorded_platform) {
        self->report->recorded_platform = g_strdup(job->platform);
        self->report->replay_platform = g_strdup(job->version->platform);
    }
    return KQ_REPLAY_FOREIGN;
}

static bool continues(const stream *owner, const kq_finished_event *finished)
{
    return owner->live.state && owner->position + 1 == finished->position &&
           owner->platform == finished->platform;
}

static bool replay_step(replayer *self, step *job, kq_error *err)
{
    if (!self->device && !open_device(self, job->platform, err))
        return false;
    bool is_possible = can_run(self, job->version);
    stream *owner = NULL;
    if (job->version->signature->state_bytes > 0)
        owner = get_stream(self, job->version, job->accepted.stream);
    if (is_possible && owner && !continues(owner, &job->finished) &&
        (!rebuild(self, owner, &job->finished, &is_possible, err) ||
         !complete_step(self, job, err)))
        return false;
    self->report->skipped += !is_possible;
    return !is_possible || add_step(self, job, choose_role(self, job), owner, err);
}

/* --- Events --------------------------------------------------------------------------------- */

static bool is_chosen_stream(const replayer *self, kq_bytes name)
{
    return !self->options->stream || kq_bytes_is(name, self->options->stream);
}

static bool on_finished(replayer *self, const kq_finished_event *finished, kq_error *err)
{
    bool is_chosen = !self->options->job || self->options->job == finished->id;
    bool is_in_stream = finished->position > 0;
    if (self->options->job == finished->id)
        self->chosen_status = (kq_status)finished->status;
    if (finished->status != KQ_DONE || (!is_in_stream && (!is_chosen || self->options->stream)))
        return true;
    if (!is_chosen && finished->state_after != 0)
        return true;

    step job = {.finished = *finished};
    if (!complete_step(self, &job, err))
        return false;
    if (!is_chosen_stream(self, job.accepted.stream))
        return true;
    if (is_in_stream && job.version->signature->state_bytes == 0)
        *get_stream(self, job.version, job.accepted.stream) =
            (stream){.base_position = finished->position};
    return !is_chosen || replay_step(self, &job, err);
}

static bool on_state(replayer *self, const kq_state_event *event, kq_error *err)
{
    const kq_replay_version *version = kq_replay_find_version(&self->catalog, event->version, err);
    if (!version || !is_chosen_stream(self, event->stream))
        return version != NULL;
    stream *owner = get_stream(self, version, event->stream);
    owner->base_position = event->position;
    owner->base = event->bytes;
    if (event->origin != KQ_STATE_SNAPSHOT)
        owner->live = (kq_replay_state){0};
    return true;
}

static bool on_stream(replayer *self, const kq_stream_event *event, kq_error *err)
{
    const kq_replay_version *version = kq_replay_find_version(&self->catalog, event->version, err);
    if (version && event->change == KQ_STREAM_CLOSED)
        g_hash_table_remove(self->streams, key_of(self, version, event->stream));
    return version != NULL;
}

/* Ends the scan, with KQ_OK, after the one job that was asked for. */
static bool on_event(const kq_event *event, void *data, kq_error *err)
{
    replayer *self = data;
    if (self->chosen_status >= KQ_DONE)
        return kq_fail(err, KQ_OK, "found");
    switch (event->type) {
    case KQ_EVENT_PIPELINE:
        return kq_replay_note_version(&self->catalog, &event->pipeline, err);
    case KQ_EVENT_PLATFORM:
        return kq_replay_note_platform(&self->catalog, &event->platform, err);
    case KQ_EVENT_ACCEPTED:
        if (event->accepted.id == self->options->job)
            self->chosen_status = KQ_QUEUED;
        return true;
    case KQ_EVENT_FINISHED:
        return on_finished(self, &event->finished, err);
    case KQ_EVENT_STATE:
        return on_state(self, &event->state, err);
    case KQ_EVENT_STREAM:
        return on_stream(self, &event->stream, err);
    default:
        return true;
    }
}

static bool check_something_was_chosen(const replayer *self, kq_error *err)
{
    const kq_replay_options *options = self->options;
    if (options->job && self->chosen_status != KQ_DONE)
        return kq_fail(err, KQ_ERR_NOT_FOUND, "job %" PRIu64 " is %s, and only done jobs replay",
                       options->job, kq_status_name(self->chosen_status));
    if (options->stream && self->report->replayed + self->report->skipped == 0)
        return kq_fail(err, KQ_ERR_NOT_FOUND, "no done job is in a stream named \"%s\"",
                       options->stream);
    return true;
}

bool kq_replay(const kq_replay_options *options, kq_replay_report *report, kq_error *err)
{
    *report = (kq_replay_report){0};
    replayer self = {.options = options, .report = report};
    self.journal = kq_journal_open(options->dir, err);
    if (!self.journal)
        return false;
    kq_replay_catalog_init(&self.catalog, self.journal);
    self.streams = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    self.stream_key = g_string_new(NULL);
    self.states = g_ptr_array_new_with_free_func((GDestroyNotify)kq_state_free);

    bool ok = (kq_journal_scan(self.journal, 0, on_event, &self, err) || err->code == KQ_OK) &&
              (!self.batcher || kq_replay_batcher_drain(self.batcher, err)) &&
              check_something_was_chosen(&self, err);

    kq_replay_batcher_free(self.batcher);
    g_ptr_array_unref(self.states);
    g_string_free(self.stream_key, true);
    g_hash_table_unref(self.streams);
    kq_replay_catalog_clear(&self.catalog);
    kq_device_close(self.device);
    kq_journal_close(self.journal);
    return ok;
}

void kq_replay_report_clear(kq_replay_report *report)
{
    g_free(report->first_output);
    g_free(report->first_difference);
    g_free(report->recorded_platform);
    g_free(report->replay_platform);
    g_free(report->skip_reason);
    g_free(report->device);
    *report = (kq_replay_report){0};
}
