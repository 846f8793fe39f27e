/* One run of C clients against an empty store. It prints figures as `kernq bench --json` does. */
#include <err.h>
#include <inttypes.h>
#include <malloc.h>

#include "common/clock.h"
#include "tools/bench/peers/client/echo.h"
#include "tools/bench/peers/client/producer.h"
#include "tools/cli/options.h"

static kq_load load;
static const char *pool_path;
static const char *samples_path;
static uint64_t warm_up_ms;
static uint64_t run_ms;
static bool echoes;

static const kq_option required[] = {
    {"address", KQ_OPTION_TEXT, &load.address, "ADDRESS", "Of the server"},
    {"pool", KQ_OPTION_TEXT, &pool_path, "FILE", "The elements that inputs are cut from"},
    {"samples", KQ_OPTION_TEXT, &samples_path, "FILE", "Where to write some results"},
    {"element-bytes", KQ_OPTION_COUNT, &load.element_bytes, "N", "Of the pool"},
    {"input-bytes", KQ_OPTION_COUNT, &load.shape.input_bytes, "N", "Of a job"},
    {"output-bytes", KQ_OPTION_COUNT, &load.shape.output_bytes, "N", "Of a result"},
    {"producers", KQ_OPTION_COUNT, &load.shape.producers, "N", "Each has two connections"},
    {"workers", KQ_OPTION_COUNT, &load.shape.workers, "N", "Each has its own partition"},
    {"batch", KQ_OPTION_COUNT, &load.shape.batch, "N", "Jobs that a worker takes at once"},
    {"window", KQ_OPTION_COUNT, &load.window, "N", "Each producer's jobs in flight"},
    {"chunk", KQ_OPTION_COUNT, &load.chunk, "N", "Jobs in one round trip"},
    {"warm-up-ms", KQ_OPTION_COUNT, &warm_up_ms, "N", "How long to send before timing"},
    {"run-ms", KQ_OPTION_COUNT, &run_ms, "N", "How long to send while timing"},
    {0},
};

static const kq_option optional[] = {
    {"streams", KQ_OPTION_COUNT, &load.streams, "N", "To spread the jobs over"},
    {"rate", KQ_OPTION_COUNT, &load.rate, "N", "Jobs a second"},
    {"floats", KQ_OPTION_FLAG, &load.gives_floats, NULL, "Results are finite float32"},
    {"echo", KQ_OPTION_FLAG, &echoes, NULL, "Be the workers too, and do no work"},
    {"groups", KQ_OPTION_FLAG, &load.shape.has_groups, NULL, "Echo as a consumer group"},
    {0},
};

static void read_options(char **argv)
{
    kq_error error;
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_auto(GStrv) arguments = g_strdupv(argv);
    if (!kq_options_parse(context, (const kq_option *[]){required, optional, NULL}, &arguments,
                          &error))
        errx(2, "%s", error.message);
    for (const kq_option *option = required; option->name; option++)
        if (option->type == KQ_OPTION_TEXT ? !*(char **)option->target
                                           : !*(uint64_t *)option->target)
            errx(2, "--%s is missing", option->name);
    if (load.streams % load.shape.producers)
        errx(2, "--streams must be a multiple of --producers, to keep each in order");
}

static void read_pool(void)
{
    char *bytes;
    g_autoptr(GError) error = NULL;
    if (!g_file_get_contents(pool_path, &bytes, &load.pool.size, &error))
        errx(2, "%s", error->message);
    if (load.pool.size < load.shape.input_bytes)
        errx(2, "%s is smaller than one input", pool_path);
    load.pool.data = bytes;
}

/* Gives the seconds until the last result. */
static double run(kq_producer **producers, uint64_t duration_ms, kq_latencies *latencies)
{
    memset(latencies, 0, sizeof *latencies);
    int64_t start_us = kq_clock_us();
    for (size_t i = 0; i < load.shape.producers; i++)
        kq_producer_start(producers[i], start_us, start_us + (int64_t)duration_ms * KQ_MS);
    for (size_t i = 0; i < load.shape.producers; i++)
        kq_producer_join(producers[i], latencies);
    return (double)(kq_clock_us() - start_us) / KQ_SECOND;
}

static void write_samples(kq_producer **producers)
{
    FILE *file = fopen(samples_path, "wb");
    for (size_t i = 0; file && i < load.shape.producers; i++)
        kq_producer_write_samples(producers[i], file);
    if (!file || fclose(file) != 0)
        err(1, "write %s", samples_path);
}

int main(int argc G_GNUC_UNUSED, char **argv)
{
    static kq_latencies latencies;
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* hiredis frees its buffer after every write */
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    read_options(argv);
    read_pool();
    for (size_t i = 0; echoes && i < load.shape.workers; i++)
        kq_echo_start(load.address, &load.shape, i);
    g_autofree kq_producer **producers = g_new0(kq_producer *, load.shape.producers);
    for (size_t i = 0; i < load.shape.producers; i++)
        producers[i] = kq_producer_open(&load, i);

    run(producers, warm_up_ms, &latencies);
    double seconds = run(producers, run_ms, &latencies);
    write_samples(producers);
    printf("{\"jobs\": %" PRIu64
           ", \"seconds\": %f, \"jobs_per_second\": %.1f, \"p50_us\": %" PRId64
           ", \"p99_us\": %" PRId64 "}\n",
           latencies.count, seconds, (double)latencies.count / seconds,
           kq_latencies_percentile(&latencies, 50), kq_latencies_percentile(&latencies, 99));
    return 0;
}
