#include <ftw.h>
#include <math.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/socket.h"
#include "tools/bench/driver.h"
#include "tools/cli/children.h"
#include "tools/cli/local.h"
#include "tools/cli/overview.h"
#include "tools/cli/pipelines.h"
#include "tools/cli/print.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

#define SCRATCH_PARENT "/var/tmp" /* /tmp is often in memory */
#define USUAL_HEARTBEAT_US (500 * KQ_MS)
#define MAX_JOBS 1000000000
#define LONE_JOBS 5000       /* by default, with a window of 1 */
#define CPU_WINDOW_DIVISOR 8 /* a deep window only adds latency there */

static uint64_t job_count;
static uint64_t window;
static uint64_t stream_count;
static bool has_keys;
static volatile sig_atomic_t is_interrupted;

static const kq_option options[] = {
    {"jobs", KQ_OPTION_COUNT, &job_count, "N", "Jobs to time (enough for a few seconds)", MAX_JOBS},
    {"window", KQ_OPTION_COUNT, &window, "N", "Jobs in flight; 1 measures a lone job's latency",
     MAX_JOBS},
    {"streams", KQ_OPTION_COUNT, &stream_count, "N", "Streams to spread gru's jobs over (1000)",
     MAX_JOBS},
    {"keys", KQ_OPTION_FLAG, &has_keys, NULL, "Give every job a random key"},
    {0},
};

static const kq_column columns[] = {
    {"workload", "workload"},
    {"device", "device"},
    {"jobs", "jobs"},
    {"window", "window"},
    {"streams", "streams"},
    {"keys", "keys"},
    {"seconds", "seconds"},
    {"jobs/s", "jobs_per_second"},
    {"p50 (us)", "p50_us"},
    {"p99 (us)", "p99_us"},
    {"max (us)", "max_us"},
    {"mean batch", "mean_batch"},
    {"device busy", "device_busy"},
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

static void choose_sizes(const kq_workload *workload, bool has_gpu)
{
    if (!job_count)
        job_count = has_gpu ? workload->gpu_jobs : workload->cpu_jobs;
    if (!stream_count)
        stream_count = workload->streams;
    if (!window)
        window = workload->window / (has_gpu ? 1 : CPU_WINDOW_DIVISOR);
}

static bool drive(kq_cli *cli, const kq_bench_driver *driver, uint64_t first, uint64_t end,
                  kq_bench_timing *timing, kq_error *err)
{
    kernq_error cause;
    return kq_bench_drive(driver, first, end, timing, &cause, err) ||
           (cause.code != KERNQ_OK && kq_cli_fail(cli, &cause, err));
}

static json_t *rounded(double number)
{
    return kq_json_of_number(round(number * 100) / 100, false);
}

/* Workers report their launches with their heartbeats. */
static void await_heartbeat(void)
{
    int64_t period_us = kq_settings_broker().heartbeat_us;
    g_usleep((period_us ? period_us : USUAL_HEARTBEAT_US) * 5 / 4);
}

static void put_count(json_t *report, const char *key, uint64_t count)
{
    json_object_set_new(report, key, kq_json_of_number(count, true));
}

static json_t *describe(const kq_traffic *traffic, bool has_gpu, const kq_bench_timing *timing)
{
    json_t *report =
        json_pack("{s:s, s:s, s:b, s:f}", "workload", traffic->workload->name, "device",
                  has_gpu ? "gpu" : "cpu", "keys", has_keys, "seconds", timing->seconds);
    put_count(report, "jobs", job_count);
    put_count(report, "warm_up_jobs", traffic->job_count - job_count);
    put_count(report, "window", window);
    if (stream_count)
        put_count(report, "streams", stream_count);
    put_count(report, "jobs_per_second", llround((double)job_count / timing->seconds));
    put_count(report, "p50_us", timing->p50_us);
    put_count(report, "p99_us", timing->p99_us);
    put_count(report, "max_us", timing->max_us);
    return report;
}

/* Warms up with a few jobs, so that loading and compiling are not timed. */
static json_t *measure(kq_cli *cli, const kq_bench_driver *driver, const worker_totals *idle,
                       kq_error *err)
{
    const kq_traffic *traffic = driver->checker->traffic;
    uint64_t warm_up_jobs = traffic->job_count - job_count;
    kq_bench_timing timing;
    worker_totals warm;
    worker_totals after;
    if (!drive(cli, driver, 0, warm_up_jobs, &timing, err) || !read_workers(cli, &warm, err) ||
        !drive(cli, driver, warm_up_jobs, traffic->job_count, &timing, err))
        return NULL;
    await_heartbeat();
    if (!read_workers(cli, &after, err))
        return NULL;
    json_t *report = describe(traffic, after.has_gpu, &timing);
    double busy_seconds = (after.device_ms - warm.device_ms) / 1000 / after.count;
    json_object_set_new(report, "mean_batch",
                        rounded((double)traffic->job_count / (after.launches - idle->launches)));
    json_object_set_new(report, "device_busy", rounded(busy_seconds / timing.seconds));
    return report;
}

static bool check_and_print(const kq_cli *cli, const kq_checker *checker, const kq_package *package,
                            json_t *report, kq_error *err)
{
    double largest_error;
    if (!kq_checker_recompute(checker, package, &largest_error, err))
        return false;
    json_object_set_new(report, "largest_error", json_real(largest_error));
    if (cli->json)
        kq_print_rounded_json(report);
    else
        kq_print_record(columns, report);
    return true;
}

static bool run_workload(kq_cli *cli, const kq_workload *workload, const kq_package *package,
                         kq_error *err)
{
    g_auto(kq_local_queue) queue = {0};
    worker_totals workers;
    if (!kq_local_queue_start(&queue, cli, err))
        return false;
    g_autofree char *pipeline = kq_cli_lend_package(cli, package, err);
    if (!pipeline || !read_workers(cli, &workers, err))
        return false;
    choose_sizes(workload, workers.has_gpu);

    uint64_t warm_up_jobs = MIN(job_count / 20 + 1, 4 * window + 100);
    kq_traffic traffic = {workload, warm_up_jobs + job_count, stream_count, has_keys};
    kq_checker checker;
    kq_traffic_generate(&traffic);
    kq_checker_init(&checker, &traffic);
    kq_bench_driver driver = {cli->client, pipeline, &checker, window, &is_interrupted};
    json_auto_t *report = measure(cli, &driver, &workers, err);
    bool ok = report && check_and_print(cli, &checker, package, report, err);
    kq_checker_clear(&checker);
    kq_traffic_clear(&traffic);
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
    const kq_workload *workload = kq_workload_find(cli->arguments[0], err);
    if (!workload)
        return false;
    if (stream_count && !workload->streams)
        return kq_fail(err, KQ_ERR_INVALID, "--streams: %s has no state", workload->name);
    if (window == 1 && !job_count)
        job_count = MIN(LONE_JOBS, workload->cpu_jobs);
    g_autofree char *program = kq_child_program();
    g_autofree char *path = kq_workload_pipeline_path(workload, program, err);
    g_auto(kq_package) package = {0};
    if (!path || !kq_cli_read_package(&package, path, NULL, err))
        return false;

    bool is_scratch = !cli->given_dir && !cli->given_endpoint;
    if (is_scratch && !use_scratch_folder(cli, err))
        return false;
    bool ok = run_workload(cli, workload, &package, err);
    if (!cli->given_endpoint)
        warn_if_in_memory(cli->dir);
    if (is_scratch)
        nftw(cli->dir, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return ok;
}

const kq_verb kq_verb_bench = {
    .name = "bench",
    .usage = "score|logmel|option|gru",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Measure jobs from submit to result in hand",
    .details = "Starts its own queue in a new folder under $TMPDIR or /var/tmp, and removes it.\n"
               "  With --dir it uses that folder and keeps it; with --connect, that broker.",
    .example = "kernq bench score --jobs 1000000 --keys",
    .options = {options, kq_device_name_options, kq_broker_options, kq_worker_limit_options,
                kq_device_tuning_options},
    .run = run,
};
