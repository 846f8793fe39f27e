/* Gives Python the executor alone, with no broker: see executor.py. A process has one device. */
#include "kernels/device.h"
#include "kernels/ops/op.h"
#include "kernels/package.h"

#define EXPORTED __attribute__((visibility("default")))

typedef struct {
    kq_pipeline *pipeline;
    kq_model *model;
    kq_layout *layout;
    kq_dims dims;
} loaded;

EXPORTED const char *bridge_error(void);
EXPORTED const char *bridge_op(size_t index);
EXPORTED bool bridge_open(const char *name);
EXPORTED loaded *bridge_load(const char *path, const kq_package_options *options);
EXPORTED void bridge_free(loaded *self);
EXPORTED const char *bridge_bind(loaded *self, const kq_shape *shapes);
EXPORTED int64_t bridge_run(loaded *self, size_t count, const char *inputs, char *outputs,
                            const char **failures);

static kq_device *device;
static kq_error problem;

const char *bridge_error(void)
{
    return problem.message;
}

/* Passes over the ops that ONNX lacks, which come last. */
const char *bridge_op(size_t index)
{
    const kq_op *op = kq_op_at(index);
    return op && !op->is_ours ? op->name : NULL;
}

bool bridge_open(const char *name)
{
    device = kq_device_open(&(kq_device_options){.name = name}, &problem);
    return device != NULL;
}

void bridge_free(loaded *self)
{
    kq_layout_free(self->layout);
    kq_model_free(self->model);
    kq_pipeline_free(self->pipeline);
    g_free(self);
}

loaded *bridge_load(const char *path, const kq_package_options *options)
{
    kq_package package;
    if (!kq_package_read(&package, path, options, &problem))
        return NULL;
    loaded *self = g_new0(loaded, 1);
    self->pipeline = kq_pipeline_parse(kq_buffer_bytes(&package.definition), &problem);
    self->model =
        kq_model_load(device, self->pipeline, kq_buffer_bytes(&package.weights), &problem);
    kq_package_free(&package);
    if (!self->model)
        g_clear_pointer(&self, bridge_free);
    return self;
}

/* Returns a line with the dtype and shape of each output, which lasts until the next call. */
const char *bridge_bind(loaded *self, const kq_shape *shapes)
{
    static char text[KQ_MAX_PORTS * 256];
    const kq_shape *pointers[KQ_MAX_PORTS];
    for (size_t i = 0; i < kq_pipeline_signature(self->pipeline)->input_count; i++)
        pointers[i] = &shapes[i];
    g_clear_pointer(&self->layout, kq_layout_free);
    if (!kq_pipeline_bind(self->pipeline, pointers, &self->dims, &problem) ||
        !(self->layout = kq_pipeline_layout(self->pipeline, &self->dims, &problem)))
        return NULL;
    char *end = text;
    for (size_t i = 0; i < self->layout->outputs.count; i++) {
        const kq_port *port = &self->layout->outputs.ports[i];
        end +=
            sprintf(end, "%s %s\n", kq_dtype_name(port->dtype), kq_shape_text(&port->shape).text);
    }
    return text;
}

/* Runs one batch of packed jobs. Returns the device's time in nanoseconds, or 0. */
int64_t bridge_run(loaded *self, size_t count, const char *inputs, char *outputs,
                   const char **failures)
{
    g_autofree kq_task *tasks = g_new0(kq_task, count);
    for (size_t job = 0; job < count; job++) {
        tasks[job].inputs = inputs + job * self->layout->inputs.size;
        tasks[job].outputs = outputs + job * self->layout->outputs.size;
    }
    kq_launch launch = {.model = self->model, .dims = self->dims, .tasks = tasks, .count = count};
    if (!kq_device_start(device, &launch, &problem) || !kq_device_finish(device, &problem))
        return 0;
    for (size_t job = 0; job < count; job++)
        failures[job] = tasks[job].failure;
    return launch.device_ns;
}
