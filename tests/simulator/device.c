#include "tests/simulator/device.h"

struct kq_device {
    GRand *random;
    GQueue launches;
    bool killed_worker;
};

struct kq_model {
    int unused;
};

struct kq_state {
    uint64_t value;
};

kq_device *sim_device_new(GRand *random)
{
    kq_device *device = g_new0(kq_device, 1);
    device->random = random;
    return device;
}

bool sim_device_killed_worker(const kq_device *device)
{
    return device->killed_worker;
}

void kq_device_close(kq_device *device)
{
    g_queue_clear(&device->launches);
    g_free(device);
}

const char *kq_device_description(const kq_device *device G_GNUC_UNUSED)
{
    return "numerics=1; cpu=simulated";
}

kq_device_stats kq_device_get_stats(const kq_device *device G_GNUC_UNUSED)
{
    return (kq_device_stats){.memory_bytes = 1 << 20};
}

size_t kq_device_depth(const kq_device *device G_GNUC_UNUSED)
{
    return 3;
}

kq_model *kq_model_load(kq_device *device G_GNUC_UNUSED, const kq_pipeline *pipeline G_GNUC_UNUSED,
                        kq_bytes weights G_GNUC_UNUSED, kq_error *err G_GNUC_UNUSED)
{
    return g_new(kq_model, 1);
}

void kq_model_free(kq_model *model)
{
    g_free(model);
}

bool kq_model_prepare(kq_model *model G_GNUC_UNUSED, const kq_dims *dims G_GNUC_UNUSED,
                      kq_error *err G_GNUC_UNUSED)
{
    return true;
}

kq_state *kq_state_new(kq_model *model G_GNUC_UNUSED, kq_bytes bytes, kq_error *err G_GNUC_UNUSED)
{
    kq_state *state = g_new0(kq_state, 1);
    if (bytes.data)
        memcpy(&state->value, bytes.data, sizeof state->value);
    return state;
}

void kq_state_free(kq_state *state)
{
    g_free(state);
}

bool kq_device_read_states(kq_device *device, kq_state *const *states, void *const *targets,
                           size_t count, kq_error *err G_GNUC_UNUSED)
{
    g_assert(device->launches.length == 0);
    for (size_t i = 0; i < count; i++)
        memcpy(targets[i], &states[i]->value, sizeof states[i]->value);
    return true;
}

bool kq_device_start(kq_device *device, kq_launch *launch, kq_error *err)
{
    g_assert(device->launches.length < kq_device_depth(device));
    if ((launch->count > 1 || device->launches.length > 0) &&
        g_rand_int_range(device->random, 0, 20) == 0)
        return kq_fail(err, KQ_ERR_MEMORY, "out of device memory");
    g_queue_push_tail(&device->launches, launch);
    return true;
}

bool kq_device_ready(kq_device *device)
{
    return g_rand_boolean(device->random);
}

static uint64_t input_of(const kq_task *task)
{
    uint64_t input;
    memcpy(&input, task->inputs, sizeof input);
    return input;
}

/* As on a GPU, a fault in any launch in flight surfaces at the oldest. */
static bool check_healthy(kq_device *device, kq_error *err)
{
    bool healthy = true;
    for (const GList *link = device->launches.head; link; link = link->next) {
        const kq_launch *launch = link->data;
        for (size_t i = 0; i < launch->count; i++) {
            sim_conduct conduct = sim_conduct_of(input_of(&launch->tasks[i]));
            healthy &= conduct < SIM_CRASHES;
            device->killed_worker |= conduct == SIM_KILLS_WORKER;
        }
    }
    return healthy || kq_fail(err, KQ_ERR_DEVICE, "simulated fault");
}

static uint64_t digest_of(const kq_state *state)
{
    return state ? kq_state_digest((kq_bytes){&state->value, sizeof state->value}) : 0;
}

static void run_task(kq_task *task)
{
    uint64_t output = sim_compute(input_of(task), task->seed, task->state ? task->state->value : 0);
    memcpy(task->outputs, &output, sizeof output);
    task->failure = sim_conduct_of(input_of(task)) == SIM_FAILS ? "simulated failure" : NULL;
    task->state_before = digest_of(task->state);
    if (task->state && !task->failure)
        task->state->value = output;
    task->state_after = digest_of(task->state);
    if (task->state && task->snapshot)
        memcpy(task->snapshot, &task->state->value, sizeof task->state->value);
}

bool kq_device_finish(kq_device *device, kq_error *err)
{
    if (!check_healthy(device, err))
        return false;
    kq_launch *launch = g_queue_pop_head(&device->launches);
    for (size_t i = 0; i < launch->count; i++)
        run_task(&launch->tasks[i]);
    launch->device_ns = (int64_t)1 << g_rand_int_range(device->random, 14, 27);
    return true;
}
