#include "kernels/device.h"

#include "common/limits.h"
#include "kernels/backend.h"

#define DEFAULT_CACHE_BYTES (1024 * KQ_MIB)

typedef struct {
    kq_program program;
    kq_model *model;
    kq_dims dims;
    GList link; /* in the device's `recent` */
    size_t counted_bytes;
    size_t launches; /* in flight */
} entry;

struct kq_device {
    const kq_backend *backend;
    kq_engine *engine;
    kq_plugins *plugins;
    GString *description;
    size_t cache_limit_bytes;
    GQueue recent;    /* of entry, the last used first */
    GQueue in_flight; /* of entry, the oldest first */
};

struct kq_model {
    kq_device *device;
    const kq_pipeline *pipeline;
    kq_resident resident;
    void *initial_state;
    GHashTable *entries; /* by kq_dims */
    GStringChunk *reasons;
};

static guint hash_dims(const void *dims)
{
    return (guint)kq_digest((kq_bytes){dims, sizeof(kq_dims)});
}

static gboolean dims_are_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(kq_dims)) == 0;
}

static void free_entry(void *data)
{
    entry *self = data;
    kq_device *device = self->model->device;
    g_queue_remove_all(&device->in_flight, self); /* left there only by a failed device */
    g_queue_unlink(&device->recent, &self->link);
    device->engine->stats.cache_bytes -= self->counted_bytes;
    device->backend->discard(device->engine, &self->program);
    kq_plan_free(self->program.plan);
    g_free(self);
}

/* Counts what `used` has grown by, then evicts others, the least recently used first. */
static void keep_within_budget(kq_device *device, entry *used)
{
    kq_device_stats *stats = &device->engine->stats;
    stats->cache_bytes += used->program.bytes - used->counted_bytes;
    used->counted_bytes = used->program.bytes;
    GList *link = device->recent.tail;
    while (link && stats->cache_bytes > device->cache_limit_bytes) {
        entry *old = link->data;
        link = link->prev;
        if (old == used || old->launches)
            continue;
        g_hash_table_remove(old->model->entries, &old->dims);
        stats->evictions++;
    }
}

/* Takes over the plan, and passes on a NULL one. */
static entry *new_entry(kq_model *model, const kq_dims *dims, kq_plan *plan, kq_error *err)
{
    kq_device *device = model->device;
    if (!plan)
        return NULL;
    kq_plan_fuse(plan);
    kq_plan_place(plan);
    entry *self = g_new(entry, 1);
    *self = (entry){.program = {.plan = plan,
                                .resident = &model->resident,
                                .reasons = model->reasons,
                                .bytes = kq_plan_bytes(plan)},
                    .model = model,
                    .dims = *dims,
                    .link.data = self};
    g_queue_push_head_link(&device->recent, &self->link);
    if (!device->backend->compile(device->engine, &self->program, err)) {
        free_entry(self);
        return NULL;
    }
    return self;
}

static entry *add_entry(kq_model *model, const kq_dims *dims, kq_error *err)
{
    entry *self = new_entry(model, dims, kq_plan_new(model->pipeline, dims, err), err);
    if (!self)
        return NULL;
    g_hash_table_insert(model->entries, &self->dims, self);
    keep_within_budget(model->device, self);
    return self;
}

static entry *find_entry(kq_model *model, const kq_dims *dims, kq_error *err)
{
    entry *found = g_hash_table_lookup(model->entries, dims);
    if (!found)
        return add_entry(model, dims, err);
    g_queue_unlink(&model->device->recent, &found->link);
    g_queue_push_head_link(&model->device->recent, &found->link);
    return found;
}

bool kq_model_prepare(kq_model *model, const kq_dims *dims, kq_error *err)
{
    return find_entry(model, dims, err) != NULL;
}

kq_model *kq_model_load(kq_device *device, const kq_pipeline *pipeline, kq_bytes weights,
                        kq_error *err)
{
    g_autofree char *platform = kq_pipeline_platform(pipeline, device->description->str, err);
    if (!platform)
        return NULL;
    if (weights.size != pipeline->signature.weights_bytes) {
        kq_error_set(err, KQ_ERR_INVALID, "expected %zu bytes of weights, got %zu",
                     pipeline->signature.weights_bytes, weights.size);
        return NULL;
    }
    kq_bytes constants = kq_buffer_bytes(&pipeline->constants);
    kq_resident resident = {.constants_offset = kq_round_up(weights.size, KQ_WEIGHT_ALIGNMENT)};
    resident.size =
        kq_round_up(resident.constants_offset + constants.size + 1, KQ_WEIGHT_ALIGNMENT);
    if (!device->backend->load(device->engine, &resident, weights, constants, err))
        return NULL;
    kq_model *model = g_new(kq_model, 1);
    *model = (kq_model){
        .device = device,
        .pipeline = pipeline,
        .resident = resident,
        .initial_state = kq_pipeline_initial_state(pipeline, weights),
        .entries = g_hash_table_new_full(hash_dims, dims_are_equal, NULL, free_entry),
        .reasons = g_string_chunk_new(KQ_MAX_NAME_BYTES),
    };
    return model;
}

void kq_model_free(kq_model *model)
{
    if (!model)
        return;
    g_hash_table_unref(model->entries);
    model->device->backend->unload(model->device->engine, &model->resident);
    g_string_chunk_free(model->reasons);
    g_free(model->initial_state);
    g_free(model);
}

kq_state *kq_state_new(kq_model *model, kq_bytes bytes, kq_error *err)
{
    size_t size = model->pipeline->signature.state_bytes;
    if (bytes.data && bytes.size != size) {
        kq_error_set(err, KQ_ERR_INVALID, "expected %zu bytes of state, got %zu", size, bytes.size);
        return NULL;
    }
    kq_state *state = g_new(kq_state, 1);
    *state = (kq_state){.device = model->device,
                        .size = size,
                        .host = g_memdup2(bytes.data ? bytes.data : model->initial_state, size)};
    return state;
}

void kq_state_free(kq_state *state)
{
    if (!state)
        return;
    if (state->address)
        state->device->backend->free_state(state->device->engine, state);
    g_free(state->host);
    g_free(state);
}

bool kq_device_read_states(kq_device *device, kq_state *const *states, void *const *targets,
                           size_t count, kq_error *err)
{
    g_assert(device->in_flight.length == 0);
    g_autofree kq_state **remote = g_new(kq_state *, count);
    g_autofree void **remote_targets = g_new(void *, count);
    size_t remote_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (states[i]->host) {
            memcpy(targets[i], states[i]->host, states[i]->size);
        } else if (states[i]->address) {
            remote[remote_count] = states[i];
            remote_targets[remote_count++] = targets[i];
        }
    }
    return remote_count == 0 ||
           device->backend->read_states(device->engine, remote, remote_targets, remote_count, err);
}

size_t kq_device_depth(const kq_device *device)
{
    return device->engine->depth;
}

static bool start_entry(kq_device *device, entry *used, kq_launch *launch, kq_error *err)
{
    g_assert(launch->count >= 1 && launch->count <= KQ_MAX_BATCH);
    g_assert(device->in_flight.length < device->engine->depth);
    size_t state_bytes = launch->model->pipeline->signature.state_bytes;
    for (kq_task *task = launch->tasks; task < launch->tasks + launch->count; task++) {
        g_assert(state_bytes == 0 || (task->state && task->state->size == state_bytes));
        task->failure = NULL;
        task->state_before = 0;
        task->state_after = 0;
    }
    bool ok = device->backend->start(device->engine, &used->program, launch, err);
    if (ok) {
        used->launches++;
        device->engine->stats.launches++;
        g_queue_push_tail(&device->in_flight, used);
    }
    return ok;
}

bool kq_device_start(kq_device *device, kq_launch *launch, kq_error *err)
{
    entry *used = find_entry(launch->model, &launch->dims, err);
    if (!used)
        return false;
    bool ok = start_entry(device, used, launch, err);
    keep_within_budget(device, used);
    return ok;
}

/* The program stays out of the cache. Being new, it is not captured as a graph. */
bool kq_device_inspect(kq_device *device, kq_launch *launch, const kq_observer *observer,
                       kq_error *err)
{
    g_assert(launch->count == 1 && device->in_flight.length == 0);
    kq_plan *plan = kq_plan_new_observed(launch->model->pipeline, &launch->dims, err);
    entry *used = new_entry(launch->model, &launch->dims, plan, err);
    if (!used)
        return false;
    used->program.observer = observer;
    bool ok = start_entry(device, used, launch, err) && kq_device_finish(device, err);
    free_entry(used);
    return ok;
}

bool kq_device_ready(kq_device *device)
{
    return device->in_flight.length == 0 || device->backend->ready(device->engine);
}

bool kq_device_finish(kq_device *device, kq_error *err)
{
    entry *oldest = g_queue_pop_head(&device->in_flight);
    g_assert(oldest);
    oldest->launches--;
    return device->backend->finish(device->engine, err);
}

static bool square_once(kq_model *model, kq_error *err)
{
    const float numbers[] = {3, -0.5F};
    float squares[2] = {0};
    kq_task task = {.inputs = numbers, .outputs = squares};
    kq_launch launch = {.model = model, .tasks = &task, .count = 1};
    if (!kq_device_start(model->device, &launch, err) || !kq_device_finish(model->device, err))
        return false;
    return (squares[0] == 9 && squares[1] == 0.25F) ||
           kq_fail(err, KQ_ERR_DEVICE, "expected 9 and 0.25, got %g and %g", squares[0],
                   squares[1]);
}

static bool test_device(kq_device *device, kq_error *err)
{
    const char *definition = "{\"name\": \"self_test\", \"outputs\": [\"y\"],"
                             " \"inputs\": {\"x\": {\"dtype\": \"float32\", \"shape\": [2]}},"
                             " \"steps\": [{\"op\": \"Mul\", \"in\": [\"x\", \"x\"],"
                             " \"out\": [\"y\"]}]}";
    kq_pipeline *pipeline = kq_pipeline_parse(kq_text(definition), err);
    kq_model *model = pipeline ? kq_model_load(device, pipeline, (kq_bytes){0}, err) : NULL;
    bool ok = model && square_once(model, err);
    kq_model_free(model);
    kq_pipeline_free(pipeline);
    kq_device_stats *stats = &device->engine->stats;
    *stats = (kq_device_stats){.memory_bytes = stats->memory_bytes};
    return ok || kq_fail_in(err, "self-test");
}

/* The ordinal of the CPU is -1. */
static bool parse_name(const char *name, int *ordinal, kq_error *err)
{
    gint64 number = -1;
    bool ok = g_str_equal(name, "cpu") ||
              (g_str_has_prefix(name, "cuda:") &&
               g_ascii_string_to_signed(name + strlen("cuda:"), 10, 0, G_MAXINT, &number, NULL));
    *ordinal = (int)number;
    return ok || kq_fail(err, KQ_ERR_INVALID, "expected cpu or cuda:N");
}

static bool start_engine(kq_device *device, const kq_device_options *options, kq_error *err)
{
    int ordinal;
    if (!parse_name(options->name, &ordinal, err))
        return false;
    bool on_gpu = ordinal >= 0;
    device->backend = kq_backend_load(on_gpu ? "cuda" : "cpu", err);
    if (!device->backend)
        return false;
    device->engine = device->backend->open(options, ordinal, device->description, err);
    if (!device->engine)
        return false;
    device->plugins = kq_plugins_open(options->plugins, on_gpu, device->description, err);
    device->engine->plugins = device->plugins;
    return device->plugins && test_device(device, err);
}

kq_device *kq_device_open(const kq_device_options *options, kq_error *err)
{
    kq_device *device = g_new0(kq_device, 1);
    device->description = g_string_new("numerics=" KQ_NUMERICS_VERSION);
    device->cache_limit_bytes = options->cache_bytes ? options->cache_bytes : DEFAULT_CACHE_BYTES;
    if (start_engine(device, options, err))
        return device;
    kq_error_prefix(err, "device %s", options->name);
    kq_device_close(device);
    return NULL;
}

void kq_device_close(kq_device *device)
{
    if (!device)
        return;
    if (device->engine)
        device->backend->close(device->engine);
    kq_plugins_close(device->plugins);
    g_queue_clear(&device->in_flight);
    g_string_free(device->description, true);
    g_free(device);
}

const char *kq_device_description(const kq_device *device)
{
    return device->description->str;
}

kq_device_stats kq_device_get_stats(const kq_device *device)
{
    return device->engine->stats;
}

bool kq_device_check_kernels(const kq_pipeline *pipeline, kq_error *err)
{
    if (!kq_pipeline_has_kernels(pipeline))
        return true;
    const kq_backend *backend = kq_backend_load("cuda", err);
    kq_plan *plan = backend ? kq_plan_new(pipeline, &pipeline->largest.dims, err) : NULL;
    bool ok = plan && backend->check_kernels(plan, false, err);
    kq_plan_free(plan);
    return ok;
}
