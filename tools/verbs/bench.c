#include <ftw.h>
#include <math.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/socket.h"
#include "tools/bench/plan.h"
#include "tools/cli/local.h"
#include "tools/cli/overview.h"
#include "tools/cli/pipelines.h"
#include "tools/cli/print.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

#define SCRATCH_PARENT "/var/tmp" /* /tmp is often in memory */
#define USUAL_HEARTBEAT_US (500 * KQ_MS)

static volatile sig_atomic_t is_interrupted;

static const kq_column columns[] = {
    {"workload", "workload"},
    {"device", "device"},
    {"jobs", "jobs"},
    {"producers", "producers"},
    {"window", "window"},
    {"rate", "rate"},
    {"pipelines", "pipelines"},
    {"streams", "streams"},
    {"keys", "keys"},
    {"seconds", "seconds"},
    {"jobs/s", "jobs_per_second"},
    {"p50 (us)", "p50_us"},
    {"p99 (us)", "p99_us"},
    {"max (us)", "max_us"},
    {"mean batch", "mean_batch"},
    {"device busy", "device_busy"},
    {"recomputed", "recomputed"},
    {"largest error", "largest_error"},
    {0},
};

/* Sums over the broker's workers. */
typedef struct {
    bool has_gpu;
    double count;
    double launches;
    double device_ms;
} worker_totals;

static bool read_workers(kq_cli *cli, worker_totals *totals, kq_error *err)
{
    json_auto_t *status = kq_cli_fetch_status(cli, err);
    size_t index;
    json_t *worker;
    *totals = (worker_totals){0};
    json_array_foreach (json_object_get(status, "workers"), index, worker) {
        const json_t *stats = json_object_get(worker, "stats");
        totals->has_gpu |= g_strcmp0(json_string_value(json_object_get(worker, "device")), "cpu");
        totals->count++;
        totals->launches += json_number_value(json_object_get(stats, "launches"));
        totals->device_ms += json_number_value(json_object_get(worker, "device_ms"));
    }
    return status &&
           (totals->count > 0 || kq_fail(err, KQ_ERR_UNAVAILABLE, "the broker has no worker"));
}

typedef struct {
    kq_cli *cli;
    kq_bench_plan *plan;
    kq_checker checker;
    kq_driver *driver;
    uint64_t jobs; /* so far, with those that were not timed */
    kq_driver_timing timing;
    kq_checker_findings findings;
    worker_totals idle;
    worker_totals warm;
    worker_totals after;
} benchmark;

static bool drive(benchmark *self, kq_driver_limits limits, kq_error *err)
{
    kernq_error cause;
    if (!kq_driver_run(self->driver, limits, &self->timing, &cause, err))
        return cause.code != KERNQ_OK && kq_cli_fail(self->cli, &cause, err);
    self->jobs += self->timing.jobs;
    return true;
}

/* The first jobs make every connection and load every version, however long that takes. */
static bool warm_up(benchmark *self, kq_error *err)
{
    const kq_driver_options *driver = &self->plan->driver;
    kq_driver_limits first = {.jobs = MAX(driver->producer_count, driver->pipeline_count)};
    return drive(self, first, err) && drive(self, self->plan->warm_up, err) &&
           read_workers(self->cli, &self->warm, err);
}

static bool check(benchmark *self, kq_error *err)
{
    const kq_bench_plan *plan = self->plan;
    if (!kq_checker_recompute(&self->checker, kq_buffer_bytes(&plan->package.weights),
                              kq_settings_worker().device.plugins, &self->findings, err))
        return false;
    return self->findings.largest_error <= plan->workload.tolerance ||
           kq_fail(err, KQ_ERR_DEVICE, "results are up to %g from the CPU's; %g is allowed",
                   self->findings.largest_error, plan->workload.tolerance);
}

/* Workers report their launches with their heartbeats, so the last count comes late. */
static bool measure(benchmark *self, kq_error *err)
{
    if (!warm_up(self, err) || !drive(self, self->plan->timed, err))
        return false;
    int64_t period_us = kq_settings_broker().heartbeat_us;
    int64_t reported_us = kq_clock_us() + (period_us ? period_us : USUAL_HEARTBEAT_US) * 5 / 4;
    if (!check(self, err))
        return false;
    int64_t left_us = reported_us - kq_clock_us();
    g_usleep(MAX(left_us, 0));
    return read_workers(self->cli, &self->after, err);
}

static void put_count(json_t *report, const char *key, uint64_t count)
{
    json_object_set_new(report, key, kq_json_of_number(count, true));
}

static void put_ratio(json_t *report, const char *key, double ratio)
{
    json_object_set_new(report, key, kq_json_of_number(round(ratio * 100) / 100, false));
}

static void describe_plan(json_t *report, const kq_bench_plan *plan)
{
    json_object_set_new(report, "workload", json_string(plan->workload.name));
    json_object_set_new(report, "keys", json_boolean(plan->traffic.has_keys));
    put_count(report, "producers", plan->driver.producer_count);
    put_count(report, "window", plan->driver.window);
    if (plan->driver.rate)
        put_count(report, "rate", plan->driver.rate);
    if (plan->driver.pipeline_count > 1)
        put_count(report, "pipelines", plan->driver.pipeline_count);
    if (plan->traffic.stream_count)
        put_count(report, "streams", plan->traffic.stream_count);
}

static void describe_outcome(json_t *report, const benchmark *self)
{
    const kq_driver_timing *timing = &self->timing;
    const worker_totals *after = &self->after;
    double busy_seconds = (after->device_ms - self->warm.device_ms) / 1000 / after->count;
    json_object_set_new(report, "device", json_string(after->has_gpu ? "gpu" : "cpu"));
    json_object_set_new(report, "seconds", json_real(timing->seconds));
    put_count(report, "jobs", timing->jobs);
    put_count(report, "warm_up_jobs", self->jobs - timing->jobs);
    put_count(report, "jobs_per_second", llround((double)timing->jobs / timing->seconds));
    put_count(report, "p50_us", timing->p50_us);
    put_count(report, "p99_us", timing->p99_us);
    put_count(report, "max_us", timing->max_us);
    put_ratio(report, "mean_batch", (double)self->jobs / (after->launches - self->idle.launches));
    put_ratio(report, "device_busy", busy_seconds / timing->seconds);
    put_count(report, "recomputed", self->findings.count);
    if (self->findings.count)
        json_object_set_new(report, "largest_error",
                            kq_json_of_number(self->findings.largest_error, false));
}

static void print_report(const benchmark *self)
{
    json_auto_t *report = json_object();
    describe_plan(report, self->plan);
    describe_outcome(report, self);
    if (self->cli->json)
        kq_print_rounded_json(report);
    else
        kq_print_record(columns, report);
}

static bool add_versions(kq_cli *cli, const kq_bench_plan *plan, GPtrArray *names, kq_error *err)
{
    kq_package variant = {.weights = plan->package.weights};
    char *name = NULL;
    do {
        kq_bench_plan_variant(plan, names->len, &variant.definition);
        g_ptr_array_add(names, name = kq_cli_lend_package(cli, &variant, err));
    } while (name && names->len < plan->driver.pipeline_count);
    kq_buffer_free(&variant.definition);
    return name && kq_cli_check_runnable(cli, name, err);
}

static bool connect_producers(kq_cli *cli, size_t count, GPtrArray *clients, kq_error *err)
{
    while (clients->len < count && kq_cli_client(cli, err))
        g_ptr_array_add(clients, g_steal_pointer(&cli->client));
    return clients->len == count;
}

static bool run_plan(kq_cli *cli, kq_bench_plan *plan, kq_error *err)
{
    g_auto(kq_local_queue) queue = {0};
    g_autoptr(GPtrArray) versions = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) clients = g_ptr_array_new_with_free_func((GDestroyNotify)kernq_close);
    benchmark self = {cli, plan};
    if (!kq_local_queue_start(&queue, cli, err) || !read_workers(cli, &self.idle, err) ||
        !kq_bench_plan_finish(plan, self.idle.has_gpu, err) ||
        !add_versions(cli, plan, versions, err) ||
        !connect_producers(cli, plan->driver.producer_count, clients, err))
        return false;

    kq_driver_options options = plan->driver;
    options.clients = (kernq_client **)clients->pdata;
    options.pipelines = (char **)versions->pdata;
    options.checker = &self.checker;
    options.is_interrupted = &is_interrupted;
    kq_checker_init(&self.checker, &plan->traffic);
    self.driver = kq_driver_new(&options);
    bool ok = measure(&self, err);
    if (ok)
        print_report(&self);
    kq_driver_free(self.driver);
    kq_checker_clear(&self.checker);
    return ok;
}

static int remove_entry(const char *path, const struct stat *status G_GNUC_UNUSED,
                        int type G_GNUC_UNUSED, struct FTW *position G_GNUC_UNUSED)
{
    return remove(path);
}

static void note_interrupt(int number G_GNUC_UNUSED)
{
    is_interrupted = true;
}

/* The first Ctrl-C ends the run in good order, so that its gigabytes are not left behind. */
static bool use_scratch_folder(kq_cli *cli, kq_error *err)
{
    const char *parent = g_getenv("TMPDIR") ? g_get_tmp_dir() : SCRATCH_PARENT;
    g_autofree char *dir = g_build_filename(parent, "kernq-bench-XXXXXX", NULL);
    if (!g_mkdtemp(dir))
        return kq_fail_errno(err, "make the folder %s", dir);
    g_free(cli->dir);
    g_free(cli->endpoint);
    cli->endpoint = kq_endpoint_of_dir(dir);
    cli->dir = g_steal_pointer(&dir);
    struct sigaction once = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &once, NULL);
    return true;
}

static void warn_if_in_memory(const char *dir)
{
    if (kq_disk_is_memory(dir))
        kq_print_note("%s is in memory, so these figures leave out the disk", dir);
}

static bool run(kq_cli *cli, kq_error *err)
{
    g_auto(kq_bench_plan) plan = {0};
    if (!kq_bench_plan_read(&plan, cli->arguments[0], err))
        return false;

    bool is_scratch = !cli->given_dir && !cli->given_endpoint;
    if (is_scratch && !use_scratch_folder(cli, err))
        return false;
    bool ok = run_plan(cli, &plan, err);
    if (!cli->given_endpoint)
        warn_if_in_memory(cli->dir);
    if (is_scratch)
        nftw(cli->dir, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return ok;
}

const kq_verb kq_verb_bench = {
    .name = "bench",
    .usage = "score|logmel|option|gru|noop|FILE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Measure jobs from submit to result in hand",
    .details = "Starts its own queue in a new folder under $TMPDIR or /var/tmp, and removes it.\n"
               "  With --dir it uses that folder and keeps it; with --connect, that broker.",
    .example = "kernq bench logmel --dim n=8000..80000 --producers 4",
    .options = {kq_plan_options, kq_device_name_options, kq_broker_options, kq_worker_limit_options,
                kq_device_tuning_options},
    .run = run,
};
