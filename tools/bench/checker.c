#include "tools/bench/checker.h"

#include <inttypes.h>

#include "client/convert.h"
#include "common/clock.h"
#include "kernels/device.h"
#include "tools/replay/gap.h"

#define THINNING 3 /* odd, so that the sample does not settle on one of 2^N producers */
#define RECOMPUTE_US (400 * KQ_MS)

void kq_checker_init(kq_checker *checker, const kq_traffic *traffic)
{
    *checker = (kq_checker){traffic, MAX(traffic->stream_count, 1)};
    g_mutex_init(&checker->lock);
}

void kq_checker_clear(kq_checker *checker)
{
    for (size_t i = 0; i < KQ_CHECKER_SAMPLES; i++)
        kq_buffer_free(&checker->samples[i].outputs);
    g_mutex_clear(&checker->lock);
}

static bool is_finite(const kernq_tensor *tensor)
{
    kq_port port = {.dtype = (kq_dtype)tensor->dtype, .size = tensor->size_bytes};
    return !kq_find_not_finite(&(kq_ports){&port, 1, port.size}, tensor->data);
}

static void thin_out(kq_checker *checker)
{
    for (size_t i = 1; i < KQ_CHECKER_SAMPLES; i++) {
        kq_checker_sample sample = checker->samples[i];
        checker->samples[i] = (kq_checker_sample){0};
        if (i % THINNING == 0)
            checker->samples[i / THINNING] = sample;
        else
            kq_buffer_free(&sample.outputs);
    }
    checker->stride = checker->stride * THINNING;
}

static void keep_sample(kq_checker *checker, uint64_t number, const kernq_result *result)
{
    while (!checker->traffic->stream_count && number / checker->stride >= KQ_CHECKER_SAMPLES)
        thin_out(checker);
    if (number % checker->stride || number / checker->stride >= KQ_CHECKER_SAMPLES)
        return;
    kq_checker_sample *sample = &checker->samples[number / checker->stride];
    sample->is_taken = true;
    sample->seed = result->seed;
    for (size_t i = 0; i < result->output_count; i++)
        kq_buffer_append(&sample->outputs, result->outputs[i].tensor.data,
                         result->outputs[i].tensor.size_bytes);
}

bool kq_checker_take(kq_checker *checker, uint64_t number, const kernq_result *result,
                     kq_error *err)
{
    if (result->status != KERNQ_DONE)
        return kq_fail(err, KQ_ERR_DEVICE, "job %" PRIu64 " is %s: %s", result->id,
                       kernq_status_name(result->status), result->error ? result->error : "");
    for (size_t i = 0; i < result->output_count; i++)
        if (!is_finite(&result->outputs[i].tensor))
            return kq_fail(err, KQ_ERR_DEVICE,
                           "output %s of job %" PRIu64 " is not finite; --values sets the inputs",
                           result->outputs[i].name, result->id);
    if (number % checker->stride == 0) {
        g_mutex_lock(&checker->lock);
        keep_sample(checker, number, result);
        g_mutex_unlock(&checker->lock);
    }
    return true;
}

typedef struct {
    const kq_checker *checker;
    kq_device *device;
    kq_model *model;
    kq_state *state;
} reference;

static void pack_inputs(const kq_traffic *traffic, const kernq_input *given, kq_buffer *packed)
{
    const kq_signature *signature = kq_pipeline_signature(traffic->pipeline);
    for (size_t i = 0; i < signature->input_count; i++) {
        kq_bytes bytes = signature->inputs[i].fallback;
        if (traffic->inputs[i].is_sent)
            bytes = kq_client_import_tensor(&(given++)->tensor).data;
        kq_buffer_append(packed, bytes.data, bytes.size);
    }
}

static bool compute(const reference *self, const kq_traffic_job *job, uint64_t seed, void *outputs,
                    kq_error *err)
{
    kq_buffer inputs = {0};
    pack_inputs(self->checker->traffic, job->inputs, &inputs);
    kq_task task = {.inputs = inputs.data, .outputs = outputs, .seed = seed, .state = self->state};
    kq_launch launch = {.model = self->model, .dims = job->dims, .tasks = &task, .count = 1};
    bool ok = kq_device_start(self->device, &launch, err) && kq_device_finish(self->device, err);
    kq_buffer_free(&inputs);
    return ok && (!task.failure || kq_fail(err, KQ_ERR_DEVICE, "on the CPU: %s", task.failure));
}

static bool recompute_sample(const reference *self, size_t index, kq_checker_findings *findings,
                             kq_error *err)
{
    const kq_checker *checker = self->checker;
    const kq_checker_sample *sample = &checker->samples[index];
    kq_traffic_job job;
    kq_traffic_make_job(checker->traffic, index * checker->stride, &job);
    kq_layout *layout = kq_pipeline_layout(checker->traffic->pipeline, &job.dims, err);
    if (!layout)
        return false;
    const kq_ports *ports = &layout->outputs;
    g_autofree void *expected = g_malloc0(ports->size);
    bool ok = sample->outputs.size == ports->size
                  ? compute(self, &job, sample->seed, expected, err)
                  : kq_fail(err, KQ_ERR_DEVICE, "a job's sizes are not those of its pipeline");
    if (ok) {
        kq_gap gap = kq_gap_between(ports, expected, ports, sample->outputs.data, NULL);
        findings->largest_error = MAX(findings->largest_error, gap.largest_error);
        findings->count++;
    }
    kq_layout_free(layout);
    return ok;
}

/* Without state the latest come first, so that the time is not spent on the warm-up's. */
static bool recompute_samples(const reference *self, kq_checker_findings *findings, kq_error *err)
{
    int64_t deadline_us = kq_clock_us() + RECOMPUTE_US;
    for (size_t i = 0; i < KQ_CHECKER_SAMPLES; i++) {
        size_t index = self->state ? i : KQ_CHECKER_SAMPLES - 1 - i;
        if (self->checker->samples[index].is_taken && !recompute_sample(self, index, findings, err))
            return false;
        if (findings->count && kq_clock_us() > deadline_us)
            break;
    }
    return true;
}

static bool load_and_recompute(reference *self, kq_bytes weights, kq_checker_findings *findings,
                               kq_error *err)
{
    const kq_pipeline *pipeline = self->checker->traffic->pipeline;
    g_autofree char *platform =
        kq_pipeline_platform(pipeline, kq_device_description(self->device), err);
    if (!platform)
        return true;
    if (!(self->model = kq_model_load(self->device, pipeline, weights, err)))
        return false;
    if (kq_pipeline_signature(pipeline)->state_bytes &&
        !(self->state = kq_state_new(self->model, (kq_bytes){0}, err)))
        return false;
    return recompute_samples(self, findings, err);
}

bool kq_checker_recompute(const kq_checker *checker, kq_bytes weights, const char *const *plugins,
                          kq_checker_findings *findings, kq_error *err)
{
    reference self = {checker,
                      kq_device_open(&(kq_device_options){.name = "cpu", .plugins = plugins}, err)};
    *findings = (kq_checker_findings){0};
    bool ok = self.device && load_and_recompute(&self, weights, findings, err);
    kq_state_free(self.state);
    kq_model_free(self.model);
    kq_device_close(self.device);
    return ok;
}
