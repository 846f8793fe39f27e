#include "tests/kernels/rig.h"

#include <math.h>

#include "kernels/format/graph.h"

static const char *device_name;
static kq_device *shared_device;

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>

/* CUDA maps memory where AddressSanitizer otherwise keeps a gap. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "protect_shadow_gap=0";
}
#endif

int rig_main(const struct CMUnitTest *cases, size_t count)
{
    static const char *const names[] = {"cpu", "cuda:0"};
    g_autofree char *cache = rig_build_path("tests/kernels/cache");
    const char *only = g_getenv("KERNQ_TEST_DEVICE");
    int failures = 0;
    g_setenv("XDG_CACHE_HOME", cache, true);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        device_name = names[i];
        if (!only || g_str_equal(only, device_name))
            failures += _cmocka_run_group_tests(device_name, cases, count, NULL, NULL);
        g_clear_pointer(&shared_device, kq_device_close);
    }
    return failures;
}

bool rig_on_gpu(void)
{
    return !g_str_equal(device_name, "cpu");
}

void rig_need_gpu(void)
{
    int gpus = 0;
    kq_error err;
    if (!rig_on_gpu() || !kq_device_count_gpus(&gpus, &err) || gpus == 0)
        skip();
}

kq_device *rig_open_device(kq_device_options options)
{
    if (rig_on_gpu())
        rig_need_gpu();
    g_autofree char *plugin = rig_build_path("tests/kernels/libtestplugin.so");
    options.name = device_name;
    options.plugins = (const char *const[]){plugin, NULL};
    kq_error err;
    kq_device *device = kq_device_open(&options, &err);
    assert_ok(device, err);
    return device;
}

kq_device *rig_device(void)
{
    if (!shared_device)
        shared_device = rig_open_device((kq_device_options){0});
    return shared_device;
}

char *rig_build_path(const char *relative)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *path = g_build_filename(program, "../../..", relative, NULL);
    return g_canonicalize_filename(path, NULL);
}

kq_pipeline *rig_parse(const char *json, kq_error *err)
{
    g_autofree char *text = g_strdelimit(g_strdup(json), "'", '"');
    return kq_pipeline_parse(kq_text(text), err);
}

static rig *load(kq_device *device, kq_pipeline *pipeline, kq_package package)
{
    kq_error err;
    rig *self = g_new(rig, 1);
    *self = (rig){.device = device, .package = package, .pipeline = pipeline};
    self->model = kq_model_load(device, pipeline, kq_buffer_bytes(&package.weights), &err);
    assert_ok(self->model, err);
    rig_resize(self, pipeline->largest.dims.values[0], pipeline->largest.dims.values[1]);
    return self;
}

rig *rig_new(kq_device *device, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *json = g_strdup_vprintf(format, args);
    va_end(args);
    kq_error err;
    kq_pipeline *pipeline = rig_parse(json, &err);
    assert_ok(pipeline, err);
    return load(device, pipeline, (kq_package){0});
}

rig *rig_from_file(kq_device *device, const char *path)
{
    kq_error err;
    kq_package package;
    assert_ok(kq_package_read(&package, path, NULL, &err), err);
    kq_pipeline *pipeline = kq_pipeline_parse(kq_buffer_bytes(&package.definition), &err);
    assert_ok(pipeline, err);
    return load(device, pipeline, package);
}

rig *rig_example(kq_device *device, const char *name)
{
    g_autofree char *relative = g_strdup_printf("examples/%s.json", name);
    g_autofree char *path = rig_build_path(relative);
    return rig_from_file(device, path);
}

void rig_free(rig *self)
{
    kq_layout_free(self->layout);
    kq_model_free(self->model);
    kq_pipeline_free(self->pipeline);
    kq_package_free(&self->package);
    g_free(self);
}

void rig_resize(rig *self, uint32_t first_dim, uint32_t second_dim)
{
    kq_error err;
    kq_layout_free(self->layout);
    self->dims = (kq_dims){{first_dim, second_dim}};
    self->layout = kq_pipeline_layout(self->pipeline, &self->dims, &err);
    assert_ok(self->layout, err);
}

const float *rig_weight(const rig *self, const char *name)
{
    int index = GPOINTER_TO_INT(g_hash_table_lookup(self->pipeline->names, name)) - 1;
    assert_true(index >= 0);
    return (const void *)(self->package.weights.data +
                          kq_graph_value(self->pipeline, index)->offset);
}

void rig_launch(rig *self, kq_task *tasks, size_t count)
{
    kq_error err;
    kq_launch launch = {.model = self->model, .dims = self->dims, .tasks = tasks, .count = count};
    assert_ok(kq_device_start(self->device, &launch, &err), err);
    assert_ok(kq_device_finish(self->device, &err), err);
    assert_true(launch.device_ns > 0);
}

static kq_task *new_tasks(const rig *self, char *outputs, size_t count)
{
    kq_task *tasks = g_new0(kq_task, count);
    memset(outputs, 0xA5, count * self->layout->outputs.size);
    for (size_t job = 0; job < count; job++)
        tasks[job].outputs = outputs + job * self->layout->outputs.size;
    return tasks;
}

void *rig_run(rig *self, const void *inputs, size_t count, uint64_t seed)
{
    char *outputs = g_malloc(count * self->layout->outputs.size + 1);
    g_autofree kq_task *tasks = new_tasks(self, outputs, count);
    for (size_t job = 0; job < count; job++) {
        tasks[job].inputs = inputs ? (const char *)inputs + job * self->layout->inputs.size : NULL;
        tasks[job].seed = seed + job;
    }
    rig_launch(self, tasks, count);
    for (size_t job = 0; job < count; job++)
        if (tasks[job].failure)
            fail_msg("job %zu failed: %s", job, tasks[job].failure);
    return outputs;
}

static void check_batch(rig *self, const void *inputs, const void *alone, size_t count)
{
    size_t size = self->layout->outputs.size;
    size_t input_bytes = self->layout->inputs.size;
    g_autofree void *poison = memset(g_malloc(input_bytes + 1), 0xFF, input_bytes);
    g_autofree char *outputs = g_malloc(count * size + 1);
    g_autofree kq_task *tasks = new_tasks(self, outputs, count);
    for (size_t job = 0; job < count; job++) {
        bool is_ours = job == count - 1 || (count > 2 && (job % 5 == 0 || job == count / 2));
        tasks[job].inputs = is_ours ? inputs : poison;
        tasks[job].seed = is_ours ? 0 : job + 1;
    }
    rig_launch(self, tasks, count);
    for (size_t job = 0; job < count; job++)
        if (tasks[job].seed == 0 && memcmp(tasks[job].outputs, alone, size) != 0)
            fail_msg("%s: job %zu of %zu differs from its run alone",
                     kq_pipeline_signature(self->pipeline)->name, job, count);
}

typedef struct {
    const kq_ports *ports;
    const char *outputs;
    size_t steps;
} expected_sights;

static void check_begin(size_t step, void *data)
{
    assert_int_equal(step, ((expected_sights *)data)->steps);
}

static void check_sight(const kq_sight *sight, void *data)
{
    expected_sights *expected = data;
    const kq_ports *ports = expected->ports;
    assert_int_equal(sight->step, expected->steps++);
    assert_false(sight->has_failed || sight->overrun);
    for (size_t i = 0; i < sight->count; i++)
        for (const kq_port *port = ports->ports; port < ports->ports + ports->count; port++)
            if (g_str_equal(port->name, sight->names[i]))
                assert_true(
                    kq_bytes_equal(sight->tensors[i].data,
                                   (kq_bytes){expected->outputs + port->offset, port->size}));
}

static void check_inspection(rig *self, const void *inputs, const void *alone)
{
    kq_error err;
    g_autofree char *outputs = g_malloc(self->layout->outputs.size + 1);
    g_autofree kq_task *task = new_tasks(self, outputs, 1);
    task->inputs = inputs;
    kq_launch launch = {.model = self->model, .dims = self->dims, .tasks = task, .count = 1};
    expected_sights expected = {&self->layout->outputs, alone};
    kq_observer observer = {check_begin, check_sight, &expected};
    assert_ok(kq_device_inspect(self->device, &launch, &observer, &err), err);
    assert_int_equal(expected.steps, kq_pipeline_step_count(self->pipeline));
    assert_memory_equal(outputs, alone, self->layout->outputs.size);
}

void rig_check_batch_invariance(rig *self, const void *inputs, size_t most)
{
    static const size_t counts[] = {1, 2, 7, 32, 100, 700};
    g_autofree void *alone = rig_run(self, inputs, 1, 0);
    check_inspection(self, inputs, alone);
    for (size_t i = 0; i < G_N_ELEMENTS(counts) && counts[i] < most; i++)
        check_batch(self, inputs, alone, counts[i]);
    check_batch(self, inputs, alone, most);
}

float *random_floats(size_t count, double low, double high, uint32_t seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    float *numbers = g_new(float, count + 1);
    for (size_t i = 0; i < count; i++)
        numbers[i] = (float)g_rand_double_range(random, low, high);
    return numbers;
}

void assert_close(double actual, double expected, double tolerance, const char *what)
{
    bool agrees = isfinite(expected)
                      ? fabs(actual - expected) <= tolerance * fmax(fabs(expected), 1)
                      : actual == expected || (isnan(actual) && isnan(expected));
    if (!agrees)
        fail_msg("%s: expected %.17g, got %.17g", what, expected, actual);
}
