#include "tools/replay/batcher.h"

#include <inttypes.h>

#include "common/limits.h"

#define BATCH_JOBS 1024
#define BATCH_BYTES (16 * KQ_MIB)
#define MAX_FILLING_BATCHES 64
#define MAX_FILLING_BYTES (128 * KQ_MIB)

typedef struct {
    uint64_t number; /* batches are launched in this order */
    const kq_replay_version *version;
    kq_layout *layout;
    size_t capacity;
    kq_launch launch;
    GArray *tasks;
    GArray *records;
    kq_buffer bytes; /* each job's inputs, then the room for its outputs */
} batch;

struct kq_replay_batcher {
    kq_device *device;
    kq_journal *journal;
    kq_replay_report *report;
    uint64_t last_number;
    GQueue filling;
    size_t filling_bytes;
    GQueue in_flight;
    batch *spare; /* the last to finish, whose memory and layout usually suit the next */
};

static void free_batch(void *data)
{
    batch *self = data;
    kq_layout_free(self->layout);
    g_array_unref(self->tasks);
    g_array_unref(self->records);
    kq_buffer_free(&self->bytes);
    g_free(self);
}

kq_replay_batcher *kq_replay_batcher_new(kq_device *device, kq_journal *journal,
                                         kq_replay_report *report)
{
    kq_replay_batcher batcher = {.device = device, .journal = journal, .report = report};
    return g_memdup2(&batcher, sizeof batcher);
}

void kq_replay_batcher_free(kq_replay_batcher *batcher)
{
    kq_error unused;
    if (!batcher)
        return;
    for (size_t i = 0; i < batcher->in_flight.length; i++)
        if (!kq_device_finish(batcher->device, &unused))
            break;
    g_queue_clear_full(&batcher->in_flight, free_batch);
    g_queue_clear_full(&batcher->filling, free_batch);
    g_clear_pointer(&batcher->spare, free_batch);
    g_free(batcher);
}

static size_t job_bytes(const batch *self)
{
    return self->layout->inputs.size + self->layout->outputs.size;
}

static bool fail_in_batch(const batch *self, kq_error *err)
{
    return kq_fail_in(err, "the batch of %u that starts with job %" PRIu64, self->records->len,
                      g_array_index(self->records, kq_replay_record, 0).id);
}

/* Keeps the batch as the spare. */
static bool judge(kq_replay_batcher *batcher, batch *self, kq_error *err)
{
    g_clear_pointer(&batcher->spare, free_batch);
    batcher->spare = self;
    for (size_t i = 0; i < self->records->len; i++)
        if (!kq_replay_judge(batcher->report, batcher->journal,
                             &g_array_index(self->records, kq_replay_record, i),
                             &g_array_index(self->tasks, kq_task, i), self->layout, err))
            return false;
    return true;
}

static bool finish_down_to(kq_replay_batcher *batcher, size_t launches, kq_error *err)
{
    while (batcher->in_flight.length > launches) {
        if (!kq_device_finish(batcher->device, err))
            return fail_in_batch(g_queue_peek_head(&batcher->in_flight), err);
        if (!judge(batcher, g_queue_pop_head(&batcher->in_flight), err))
            return false;
    }
    return true;
}

/* For a launch that did not fit in the device's memory. */
static bool run_in_pieces(kq_device *device, kq_launch whole, kq_error *err)
{
    if (kq_device_start(device, &whole, err))
        return kq_device_finish(device, err);
    if (err->code != KQ_ERR_MEMORY || whole.count == 1)
        return false;
    kq_launch later = whole;
    whole.count /= 2;
    later.tasks += whole.count;
    later.count -= whole.count;
    return run_in_pieces(device, whole, err) && run_in_pieces(device, later, err);
}

static bool launch_oldest(kq_replay_batcher *batcher, kq_error *err)
{
    batch *self = g_queue_peek_head(&batcher->filling);
    self->launch.tasks = (kq_task *)self->tasks->data;
    self->launch.count = self->tasks->len;
    for (size_t i = 0; i < self->launch.count; i++) {
        char *inputs = self->bytes.data + i * job_bytes(self);
        self->launch.tasks[i].inputs = inputs;
        self->launch.tasks[i].outputs = inputs + self->layout->inputs.size;
    }
    batcher->filling_bytes -= self->bytes.size;
    if (!finish_down_to(batcher, kq_device_depth(batcher->device) - 1, err))
        return false;
    if (kq_device_start(batcher->device, &self->launch, err)) {
        g_queue_push_tail(&batcher->in_flight, g_queue_pop_head(&batcher->filling));
        return true;
    }
    if (err->code != KQ_ERR_MEMORY || !finish_down_to(batcher, 0, err) ||
        !run_in_pieces(batcher->device, self->launch, err))
        return fail_in_batch(self, err);
    return judge(batcher, g_queue_pop_head(&batcher->filling), err);
}

bool kq_replay_batcher_drain(kq_replay_batcher *batcher, kq_error *err)
{
    while (batcher->filling.length > 0)
        if (!launch_oldest(batcher, err))
            return false;
    return finish_down_to(batcher, 0, err);
}

static bool suits(const batch *self, const kq_replay_version *version, const kq_dims *dims)
{
    return self->version == version && memcmp(&self->launch.dims, dims, sizeof *dims) == 0;
}

static batch *new_batch(const kq_replay_version *version, const kq_dims *dims, kq_error *err)
{
    kq_layout *layout = kq_pipeline_layout(version->pipeline, dims, err);
    if (!layout)
        return NULL;
    batch *self = g_new(batch, 1);
    *self = (batch){.version = version,
                    .layout = layout,
                    .launch.dims = *dims,
                    .tasks = g_array_new(false, false, sizeof(kq_task)),
                    .records = g_array_new(false, false, sizeof(kq_replay_record))};
    size_t fitting = BATCH_BYTES / (job_bytes(self) + 1);
    self->capacity = version->signature->batches ? CLAMP(fitting, 1, BATCH_JOBS) : 1;
    return self;
}

/* The oldest that has room and comes after the batch `after`. */
static batch *find_batch(kq_replay_batcher *batcher, const kq_replay_version *version,
                         const kq_dims *dims, uint64_t after, kq_error *err)
{
    for (GList *link = batcher->filling.head; link; link = link->next) {
        batch *self = link->data;
        if (self->number > after && self->tasks->len < self->capacity && suits(self, version, dims))
            return self;
    }
    batch *self = batcher->spare && suits(batcher->spare, version, dims)
                      ? g_steal_pointer(&batcher->spare)
                      : new_batch(version, dims, err);
    if (!self)
        return NULL;
    self->number = ++batcher->last_number;
    self->launch.model = version->model;
    self->bytes.size = 0;
    g_array_set_size(self->tasks, 0);
    g_array_set_size(self->records, 0);
    g_queue_push_tail(&batcher->filling, self);
    return self;
}

static bool launch_what_is_due(kq_replay_batcher *batcher, kq_error *err)
{
    for (const batch *oldest; (oldest = g_queue_peek_head(&batcher->filling));) {
        if (oldest->tasks->len < oldest->capacity &&
            batcher->filling.length < MAX_FILLING_BATCHES &&
            batcher->filling_bytes < MAX_FILLING_BYTES)
            break;
        if (!launch_oldest(batcher, err))
            return false;
    }
    return true;
}

static bool load_inputs(kq_replay_batcher *batcher, batch *self, const kq_accepted_event *accepted,
                        const kq_finished_event *finished, kq_error *err)
{
    uint64_t input_bytes = accepted->inputs.size;
    for (size_t i = 0; i < kq_link_count(finished->links); i++)
        input_bytes += kq_link_at(finished->links, i).size;
    if (input_bytes != self->layout->inputs.size ||
        finished->outputs.size != self->layout->outputs.size)
        return kq_fail(err, KQ_ERR_CORRUPT, "its sizes are not those of its pipeline");
    batcher->filling_bytes += job_bytes(self);
    return kq_journal_load_inputs(batcher->journal, &accepted->inputs, finished->links,
                                  kq_buffer_extend(&self->bytes, job_bytes(self)), err);
}

bool kq_replay_batcher_add(kq_replay_batcher *batcher, const kq_replay_version *version,
                           const kq_accepted_event *accepted, const kq_finished_event *finished,
                           kq_replay_role role, kq_replay_state *state, kq_error *err)
{
    kq_dims dims = {0};
    if (accepted->dims.size > 0)
        memcpy(&dims, accepted->dims.data, MIN(accepted->dims.size, sizeof dims));
    batch *self = find_batch(batcher, version, &dims, state ? state->last_batch : 0, err);
    if (!self || !load_inputs(batcher, self, accepted, finished, err))
        return kq_fail_in(err, "job %" PRIu64, finished->id);

    kq_task task = {.seed = accepted->seed, .state = state ? state->state : NULL};
    kq_replay_record record = {finished->id, role, finished->outputs, finished->state_before,
                               finished->state_after};
    g_array_append_val(self->tasks, task);
    g_array_append_val(self->records, record);
    if (state)
        state->last_batch = self->number;
    return launch_what_is_due(batcher, err);
}
