#include "tools/cli/settings.h"

#include "common/clock.h"
#include "common/limits.h"
#include "common/log.h"
#include "tools/cli/times.h"

#define HOUR_MS 3600000

static kq_server_options broker;
static uint64_t heartbeat_ms;
static uint64_t stall_ms;
static const char *http_address;
static const char *const *retained;
static kq_worker_options worker;
static kq_security security;
static bool is_quiet;

G_STATIC_ASSERT(sizeof worker.device.cache_bytes == sizeof(uint64_t));

#define RETAIN_OPTION                                                                              \
    {                                                                                              \
        "retain", KQ_OPTION_TEXTS, &retained, "AGE|SIZE",                                          \
            "Prune what is older than 7d, or beyond 500G; may be given twice"                      \
    }

const kq_option kq_retention_options[] = {RETAIN_OPTION, {0}};

const kq_option kq_broker_options[] = {
    {"listen", KQ_OPTION_TEXT, &broker.endpoint, "ENDPOINT",
     "tcp://ADDRESS:PORT as well, or ipc://PATH instead of DIR/broker.sock"},
    {"max-jobs", KQ_OPTION_COUNT, &broker.max_jobs, "N", "Unfinished jobs to admit (10 million)"},
    {"max-bytes", KQ_OPTION_BYTES, &broker.max_bytes, "SIZE", "Bytes of their inputs (256G)"},
    {"segment-bytes", KQ_OPTION_BYTES, &broker.segment_bytes, "SIZE",
     "Size of a journal file (1G)"},
    RETAIN_OPTION,
    {"heartbeat-ms", KQ_OPTION_COUNT, &heartbeat_ms, "N",
     "Workers' heartbeat; ten missed lose one (500)", HOUR_MS},
    {"http", KQ_OPTION_TEXT, &http_address, "[HOST:]PORT",
     "Serve /metrics and /health (on 127.0.0.1)"},
    {"stall-ms", KQ_OPTION_COUNT, &stall_ms, "N",
     "Unhealthy if no batch ends for this long (60000)", KQ_MAX_MS},
    {0},
};

const kq_option kq_worker_limit_options[] = {
    {"max-batch", KQ_OPTION_COUNT, &worker.max_batch, "N", "Jobs in one launch (1024)",
     KQ_MAX_BATCH},
    {"max-streams", KQ_OPTION_COUNT, &worker.max_streams, "N",
     "Streams whose state stays on the device (65536)"},
    {"state-bytes", KQ_OPTION_BYTES, &worker.state_bytes, "SIZE",
     "Memory for that state (a quarter of the device's)"},
    {0},
};

const kq_option kq_device_name_options[] = {
    {"device", KQ_OPTION_TEXT, &worker.device.name, "DEVICE", "auto, cpu or cuda:N (auto)"},
    {0},
};

const kq_option kq_device_tuning_options[] = {
    {"plugin", KQ_OPTION_TEXTS, &worker.device.plugins, "FILE",
     "Load a plugin library; may be repeated"},
    {"no-graphs", KQ_OPTION_FLAG, &worker.device.no_graphs, NULL, "Do not use CUDA Graphs"},
    {"cache-bytes", KQ_OPTION_BYTES, &worker.device.cache_bytes, "SIZE",
     "Memory for graphs and their buffers (1G)"},
    {"memory-bytes", KQ_OPTION_BYTES, &worker.device.memory_bytes, "SIZE",
     "Device memory to use at most (all)"},
    {0},
};

const kq_option kq_security_options[] = {
    {"key-file", KQ_OPTION_TEXT, &security.key_file, "FILE", "The key for TCP ($KERNQ_KEY)"},
    {"insecure", KQ_OPTION_FLAG, &security.insecure, NULL, "Use TCP without keys or encryption"},
    {0},
};

const kq_option kq_log_options[] = {
    {"quiet", KQ_OPTION_FLAG, &is_quiet, NULL, "Log only warnings and errors"},
    {0},
};

kq_server_options kq_settings_broker(void)
{
    kq_server_options options = broker;
    options.heartbeat_us = (int64_t)heartbeat_ms * KQ_MS;
    options.stall_us = (int64_t)stall_ms * KQ_MS;
    options.insecure = security.insecure;
    if (options.endpoint && kq_endpoint_is_tcp(options.endpoint))
        options.tcp_endpoint = g_steal_pointer(&options.endpoint);
    return options;
}

/* A bare number could be either, and a wrong guess would delete data. */
bool kq_settings_retention(kq_retention *retention, kq_error *err)
{
    *retention = (kq_retention){0};
    for (const char *const *text = retained; text && *text; text++) {
        if (kq_parse_span(*text, &retention->age_us))
            retention->has_age = true;
        else if (!strpbrk(*text, "KMGT") || !kq_options_parse_bytes(*text, &retention->bytes, err))
            return kq_fail(
                err, KQ_ERR_INVALID,
                "--retain: expected an age such as 90min or 7d, or a size such as 500G, got \"%s\"",
                *text);
    }
    return true;
}

kq_security kq_settings_security(void)
{
    return security;
}

const char *kq_settings_http(void)
{
    return http_address;
}

kq_worker_options kq_settings_worker(void)
{
    return worker;
}

GStrv kq_settings_devices(kq_error *err)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    const char *given = worker.device.name ? worker.device.name : "auto";
    bool is_auto = g_str_equal(given, "auto");
    int gpu_count = 0;
    if (!g_regex_match_simple("^(auto|cpu|cuda:[0-9]+)$", given, G_REGEX_RAW, 0)) {
        kq_error_set(err, KQ_ERR_INVALID, "--device: expected auto, cpu or cuda:N, got \"%s\"",
                     given);
        return NULL;
    }
    if (is_auto && !kq_device_count_gpus(&gpu_count, err))
        return NULL;
    for (int gpu = 0; gpu < gpu_count; gpu++) {
        g_autofree char *name = g_strdup_printf("cuda:%d", gpu);
        g_strv_builder_add(names, name);
    }
    if (gpu_count == 0)
        g_strv_builder_add(names, is_auto ? "cpu" : given);
    return g_strv_builder_end(names);
}

void kq_settings_start_log(const char *role)
{
    kq_log_setup(role, is_quiet ? KQ_WARN : KQ_INFO);
}
