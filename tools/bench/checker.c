#include "tools/bench/checker.h"
#include "kernels/device.h"

#include <glib.h>
#include <inttypes.h>

#include "client/convert.h"
#include "tools/replay/gap.h"

void kq_checker_init(kq_checker *checker, const kq_traffic *traffic)
{
    uint64_t spread = traffic->job_count / KQ_CHECKER_SAMPLES | 1;
    *checker = (kq_checker){traffic, traffic->stream_count ? traffic->stream_count : spread};
}

void kq_checker_clear(kq_checker *checker)
{
    for (size_t i = 0; i < KQ_CHECKER_SAMPLES; i++)
        kq_buffer_free(&checker->samples[i].outputs);
}

static bool is_finite(const kernq_tensor *tensor)
{
    const uint32_t exponent = 0x7f800000;
    const uint32_t *elements = tensor->data;
    bool has_other = false;
    for (size_t i = 0; i < tensor->size_bytes / sizeof *elements; i++)
        has_other |= (elements[i] & exponent) == exponent;
    return tensor->dtype == KERNQ_FLOAT32 && !has_other;
}

bool kq_checker_take(kq_checker *checker, uint64_t number, const kernq_result *result,
                     kq_error *err)
{
    if (result->status != KERNQ_DONE)
        return kq_fail(err, KQ_ERR_DEVICE, "job %" PRIu64 " is %s: %s", result->id,
                       kernq_status_name(result->status), result->error ? result->error : "");
    uint64_t sample = number / checker->stride;
    bool is_sampled = number % checker->stride == 0 && sample < KQ_CHECKER_SAMPLES;
    for (size_t i = 0; i < result->output_count; i++) {
        const kernq_tensor *tensor = &result->outputs[i].tensor;
        if (!is_finite(tensor))
            return kq_fail(err, KQ_ERR_DEVICE, "output %s of job %" PRIu64 " is not finite float32",
                           result->outputs[i].name, result->id);
        if (is_sampled)
            kq_buffer_append(&checker->samples[sample].outputs, tensor->data, tensor->size_bytes);
    }
    if (is_sampled)
        checker->samples[sample].seed = result->seed;
    return true;
}

typedef struct {
    kq_pipeline *pipeline;
    kq_layout *layout;
    kq_device *device;
    kq_launch launch;
    kq_task task;
    kq_buffer inputs;
} reference;

static bool lay_out(reference *self, const kq_traffic *traffic, kq_error *err)
{
    const kq_signature *signature = kq_pipeline_signature(self->pipeline);
    const kq_shape *shapes[KQ_MAX_PORTS] = {0};
    kq_traffic_job first;
    kq_traffic_make_job(traffic, 0, &first);
    kq_tensor given = kq_client_import_tensor(&first.input.tensor);
    for (size_t i = 0; i < signature->input_count; i++)
        if (!signature->inputs[i].fallback.data ||
            g_str_equal(signature->inputs[i].name, first.input.name))
            shapes[i] = &given.shape;
    return kq_pipeline_bind(self->pipeline, shapes, &self->launch.dims, err) &&
           (self->layout = kq_pipeline_layout(self->pipeline, &self->launch.dims, err));
}

static bool open_reference(reference *self, const kq_traffic *traffic, const kq_package *package,
                           kq_error *err)
{
    self->pipeline = kq_pipeline_parse(kq_buffer_bytes(&package->definition), err);
    if (!self->pipeline || !lay_out(self, traffic, err))
        return false;
    self->task.outputs = g_malloc0(self->layout->outputs.size);
    self->launch.tasks = &self->task;
    self->launch.count = 1;
    self->device = kq_device_open(&(kq_device_options){.name = "cpu"}, err);
    if (!self->device)
        return false;
    self->launch.model =
        kq_model_load(self->device, self->pipeline, kq_buffer_bytes(&package->weights), err);
    if (!self->launch.model)
        return false;
    return self->layout->state.size == 0 ||
           (self->task.state = kq_state_new(self->launch.model, (kq_bytes){0}, err));
}

static void close_reference(reference *self)
{
    g_free(self->task.outputs);
    kq_buffer_free(&self->inputs);
    kq_state_free(self->task.state);
    kq_model_free(self->launch.model);
    kq_device_close(self->device);
    kq_layout_free(self->layout);
    kq_pipeline_free(self->pipeline);
}

static void pack_inputs(reference *self, const kernq_input *given)
{
    self->inputs.size = 0;
    const kq_signature *signature = kq_pipeline_signature(self->pipeline);
    for (size_t i = 0; i < signature->input_count; i++) {
        kq_bytes bytes = signature->inputs[i].fallback;
        if (g_str_equal(signature->inputs[i].name, given->name))
            bytes = (kq_bytes){given->tensor.data, given->tensor.size_bytes};
        kq_buffer_append(&self->inputs, bytes.data, bytes.size);
    }
}

static bool recompute_sample(reference *self, const kq_checker *checker, size_t sample,
                             double *error, kq_error *err)
{
    const kq_buffer *received = &checker->samples[sample].outputs;
    const kq_layout *layout = self->layout;
    kq_traffic_job job;
    kq_traffic_make_job(checker->traffic, sample * checker->stride, &job);
    pack_inputs(self, &job.input);
    if (received->size != layout->outputs.size || self->inputs.size != layout->inputs.size)
        return kq_fail(err, KQ_ERR_DEVICE, "a job's sizes are not those of its pipeline");

    self->task.inputs = self->inputs.data;
    self->task.seed = checker->samples[sample].seed;
    if (!kq_device_start(self->device, &self->launch, err) || !kq_device_finish(self->device, err))
        return false;
    const kq_ports *ports = &layout->outputs;
    *error = kq_gap_between(ports, self->task.outputs, ports, received->data, NULL).largest_error;
    return true;
}

bool kq_checker_recompute(const kq_checker *checker, const kq_package *package,
                          double *largest_error, kq_error *err)
{
    reference self = {0};
    bool ok = open_reference(&self, checker->traffic, package, err);
    *largest_error = 0;
    for (size_t sample = 0; ok && sample < KQ_CHECKER_SAMPLES; sample++) {
        double error = 0;
        if (sample * checker->stride < checker->traffic->job_count)
            ok = recompute_sample(&self, checker, sample, &error, err);
        *largest_error = MAX(*largest_error, error);
    }
    close_reference(&self);
    double tolerance = checker->traffic->workload->tolerance;
    return ok && (*largest_error <= tolerance ||
                  kq_fail(err, KQ_ERR_DEVICE, "results are up to %g from the CPU's; %g is allowed",
                          *largest_error, tolerance));
}
