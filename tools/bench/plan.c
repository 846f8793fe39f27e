#include "tools/bench/plan.h"

#include <inttypes.h>
#include <math.h>

#include "common/clock.h"
#include "tools/cli/children.h"
#include "tools/cli/pipelines.h"

#define MAX_JOBS 1000000000
#define MAX_SECONDS 1e6
#define USUAL_SECONDS 3
#define USUAL_STREAMS 1000
#define USUAL_WINDOW 98304
#define WINDOW_BYTES (128 << 20)
#define CPU_WINDOW_DIVISOR 8 /* a deep window only adds latency there */
#define WARM_UP_DIVISOR 15
#define FASTEST_JOB_RATE 5e6 /* these two bound the jobs of a run that goes by time */
#define FASTEST_BYTE_RATE 1e10

static struct {
    uint64_t jobs;
    const char *seconds;
    uint64_t window;
    uint64_t producers;
    uint64_t rate;
    uint64_t pipelines;
    uint64_t streams;
    bool has_keys;
    const char *const *dims;
    const char *const *values;
    const char *tolerance;
} given;

const kq_option kq_plan_options[] = {
    {"seconds", KQ_OPTION_TEXT, &given.seconds, "S", "How long to send jobs (3, without --jobs)"},
    {"jobs", KQ_OPTION_COUNT, &given.jobs, "N", "How many jobs to time", MAX_JOBS},
    {"window", KQ_OPTION_COUNT, &given.window, "N",
     "Each producer's jobs in flight; 1 makes blocking calls", 10000000},
    {"producers", KQ_OPTION_COUNT, &given.producers, "N", "Connections, each with a thread (1)",
     1024},
    {"rate", KQ_OPTION_COUNT, &given.rate, "N", "Jobs a second, each timed from when it is due",
     MAX_JOBS},
    {"pipelines", KQ_OPTION_COUNT, &given.pipelines, "N",
     "Versions of the pipeline to take turns at (1)", 10000},
    {"streams", KQ_OPTION_COUNT, &given.streams, "N", "Streams, for a pipeline with state (1000)",
     MAX_JOBS},
    {"keys", KQ_OPTION_FLAG, &given.has_keys, NULL, "Give every job a random key"},
    {"dim", KQ_OPTION_TEXTS, &given.dims, "NAME=N[..M]",
     "Fix a dimension, or draw it for each job; may be repeated"},
    {"values", KQ_OPTION_TEXTS, &given.values, "INPUT=LOW..HIGH",
     "The range of an input's values; may be repeated"},
    {"tolerance", KQ_OPTION_TEXT, &given.tolerance, "X",
     "Fail if a result is further than this from the CPU's"},
    {0},
};

/* A model's file has no maxima, so the upper ends of --dim serve as such. */
static GStrv model_maxima(void)
{
    g_autoptr(GStrvBuilder) maxima = g_strv_builder_new();
    for (const char *const *dim = given.dims; dim && *dim; dim++) {
        const char *dots = strstr(*dim, "..");
        g_autofree char *most =
            dots ? g_strdup_printf("%.*s=%s", (int)strcspn(*dim, "="), *dim, dots + 2) : NULL;
        g_strv_builder_add(maxima, most ? most : *dim);
    }
    return g_strv_builder_end(maxima);
}

static bool read_file(kq_bench_plan *plan, const char *path, kq_error *err)
{
    g_auto(GStrv) maxima = kq_is_model_file(path) ? model_maxima() : NULL;
    kq_package_options options = {.dims = (const char *const *)maxima};
    if (!kq_cli_read_package(&plan->package, path, &options, err) ||
        !(plan->pipeline = kq_pipeline_parse(kq_buffer_bytes(&plan->package.definition), err)))
        return false;
    plan->workload.name = kq_pipeline_signature(plan->pipeline)->name;
    return true;
}

static bool read_workload(kq_bench_plan *plan, const char *name, kq_error *err)
{
    plan->workload.tolerance = INFINITY;
    if (kq_cli_is_pipeline_file(name))
        return read_file(plan, name, err);
    const kq_workload *example = kq_workload_find(name, err);
    if (!example)
        return false;
    plan->workload = *example;
    g_autofree char *program = kq_child_program();
    g_autofree char *path = kq_workload_pipeline_path(example, program, err);
    return path && read_file(plan, path, err);
}

static bool apply(kq_traffic *traffic, bool (*set)(kq_traffic *, const char *, kq_error *),
                  const char *usual, const char *const *settings, kq_error *err)
{
    bool ok = !usual || set(traffic, usual, err);
    for (; ok && settings && *settings; settings++)
        ok = set(traffic, *settings, err);
    return ok;
}

static bool choose_inputs(kq_bench_plan *plan, kq_error *err)
{
    kq_traffic *traffic = &plan->traffic;
    kq_traffic_init(traffic, plan->pipeline);
    traffic->has_keys = given.has_keys;
    if (!apply(traffic, kq_traffic_set_dim, plan->workload.dim, given.dims, err))
        return kq_fail_in(err, "--dim");
    if (!apply(traffic, kq_traffic_set_values, plan->workload.values, given.values, err))
        return kq_fail_in(err, "--values");
    return kq_traffic_shape(traffic, &plan->job_bytes, err);
}

/* A stream keeps its order only within one connection. */
static bool choose_streams(kq_bench_plan *plan, kq_error *err)
{
    size_t producers = plan->driver.producer_count;
    if (!kq_pipeline_signature(plan->pipeline)->state_bytes)
        return !given.streams ||
               kq_fail(err, KQ_ERR_INVALID, "--streams: %s has no state", plan->workload.name);
    if (given.streams % producers)
        return kq_fail(err, KQ_ERR_INVALID,
                       "--streams: expected a multiple of the %zu producers, got %" PRIu64,
                       producers, given.streams);
    plan->traffic.stream_count =
        given.streams ? given.streams : (USUAL_STREAMS + producers - 1) / producers * producers;
    return true;
}

static bool read_real(const char *option, const char *text, double least, double most,
                      double *number, kq_error *err)
{
    char *end;
    if (!text)
        return true;
    *number = g_ascii_strtod(text, &end);
    return (end != text && !*end && *number >= least && *number <= most) ||
           kq_fail(err, KQ_ERR_INVALID, "--%s: expected a number from %g to %g, got \"%s\"", option,
                   least, most, text);
}

bool kq_bench_plan_read(kq_bench_plan *plan, const char *workload, kq_error *err)
{
    double seconds = given.jobs ? 0 : USUAL_SECONDS;
    plan->driver = (kq_driver_options){.producer_count = MAX(given.producers, 1),
                                       .pipeline_count = MAX(given.pipelines, 1),
                                       .rate = given.rate};
    if (!read_real("seconds", given.seconds, 0.001, MAX_SECONDS, &seconds, err))
        return false;
    plan->timed = (kq_driver_limits){given.jobs, llround(seconds * KQ_SECOND)};
    return read_workload(plan, workload, err) && choose_inputs(plan, err) &&
           choose_streams(plan, err) &&
           read_real("tolerance", given.tolerance, 0, INFINITY, &plan->workload.tolerance, err);
}

void kq_bench_plan_clear(kq_bench_plan *plan)
{
    kq_traffic_clear(&plan->traffic);
    kq_pipeline_free(plan->pipeline);
    kq_package_free(&plan->package);
}

static uint64_t usual_window(const kq_bench_plan *plan, bool has_gpu)
{
    uint64_t total = MIN(WINDOW_BYTES / MAX(plan->job_bytes, 1), USUAL_WINDOW);
    return MAX(total / (has_gpu ? 1 : CPU_WINDOW_DIVISOR) / plan->driver.producer_count, 2);
}

bool kq_bench_plan_finish(kq_bench_plan *plan, bool has_gpu, kq_error *err)
{
    kq_driver_options *driver = &plan->driver;
    const kq_driver_limits *timed = &plan->timed;
    driver->window = given.window ? given.window : usual_window(plan, has_gpu);
    plan->warm_up.duration_us = timed->duration_us / WARM_UP_DIVISOR;
    if (timed->jobs)
        plan->warm_up.jobs = MIN(timed->jobs / WARM_UP_DIVISOR + 1,
                                 4 * driver->window * driver->producer_count + 100);

    double rate = MIN(FASTEST_JOB_RATE, FASTEST_BYTE_RATE / (double)MAX(plan->job_bytes, 1));
    uint64_t jobs = timed->jobs ? timed->jobs + plan->warm_up.jobs
                                : (uint64_t)(rate * (double)timed->duration_us / KQ_SECOND);
    uint64_t slack = 4 * driver->producer_count + driver->pipeline_count;
    return kq_traffic_generate(&plan->traffic, jobs + slack, err);
}

void kq_bench_plan_variant(const kq_bench_plan *plan, size_t number, kq_buffer *definition)
{
    const kq_buffer *original = &plan->package.definition;
    definition->size = 0;
    kq_buffer_append(definition, original->data, original->size);
    memset(kq_buffer_extend(definition, number), ' ', number); /* a version digests every byte */
}
