#include "tools/monitor/metrics.h"

#include "common/status.h"
#include "tools/cli/print.h"
#include "tools/monitor/rates.h"

/* A counter's name ends in _total; any other is a gauge. An array of these ends with {0}. */
typedef struct {
    const char *name;
    const char *help;
    const char *key;
    double per_unit;    /* the value is divided by this, unless it is 0 */
    const char *within; /* the object that has the key, if it is not the subject itself */
} metric;

static const metric broker_metrics[] = {
    {"healthy", "1 while workers are making progress.", "healthy"},
    {"uptime_seconds", "Time since the broker started.", "uptime_ms", 1e3},
    {"starts_total", "Starts of a broker on this journal.", "epoch"},
    {"queued_bytes", "Inputs of the unfinished jobs.", "queued_bytes"},
    {"max_queued_bytes", "The limit on those inputs.", "queued_bytes", 0, "limits"},
    {"max_queued_jobs", "The limit on unfinished jobs.", "queued_jobs", 0, "limits"},
    {"refusals_total", "Requests refused for want of room.", "refusals"},
    {"journal_bytes", "Size of the journal.", "journal_bytes"},
    {"disk_free_bytes", "Room left for the data folder.", "disk_free_bytes"},
    {0},
};

static const metric queue_metrics[] = {
    {"queue_jobs", "Unfinished jobs.", "jobs"},
    {"queue_ready_jobs", "Jobs that wait only for a worker.", "ready"},
    {"queue_running_jobs", "Jobs that workers hold.", "running"},
    {"queue_oldest_seconds", "Age of the oldest ready job.", "oldest_ms", 1e3},
    {"queue_paused", "1 while the queue is paused.", "paused"},
    {"queue_weight", "The queue's share of device time.", "weight"},
    {"queue_device_seconds_total", "Device time spent on the queue.", "device_ms", 1e3},
    {0},
};

static const metric worker_metrics[] = {
    {"worker_running_jobs", "Jobs that the worker holds.", "running"},
    {"worker_streams", "Streams whose state it holds.", "streams"},
    {"worker_done_jobs_total", "Jobs that it has done.", "done"},
    {"worker_restarts_total", "Executors that it has replaced.", "restarts"},
    {"worker_device_seconds_total", "Device time that it has spent.", "device_ms", 1e3},
    {"worker_launches_total", "Launches by its executor.", "launches", 0, "stats"},
    {"worker_graph_launches_total", "Those that were CUDA Graphs.", "graph_launches", 0, "stats"},
    {"gpu_use_ratio", "Share of the time that the GPU is busy.", "use_percent", 100, "gpu"},
    {"gpu_memory_used_bytes", "GPU memory in use by any process.", "memory_used_bytes", 0, "gpu"},
    {"gpu_memory_bytes", "GPU memory in all.", "memory_total_bytes", 0, "gpu"},
    {"gpu_temperature_celsius", "The GPU's temperature.", "celsius", 0, "gpu"},
    {"gpu_power_watts", "The GPU's power draw.", "watts", 0, "gpu"},
    {0},
};

/* Their bounds are the powers of two in a range, which the broker's finer buckets add up to. */
static const struct {
    metric about;
    int first_power;
    int last_power;
} histograms[] = {
    {{"job_wait_seconds", "From acceptance to each start.", "wait_us", 1e6}, 6, 32},
    {{"job_latency_seconds", "From acceptance to a worker's result.", "latency_us", 1e6}, 6, 32},
    {{"batch_jobs", "Jobs in a batch.", "batch_jobs", 1}, 0, 12},
};

static void append_heading(GString *text, const char *name, const char *help, const char *type)
{
    g_string_append_printf(text, "# HELP kernq_%s %s\n# TYPE kernq_%s %s\n", name, help, name,
                           type);
}

static char *label(const char *name, const char *value)
{
    GString *text = g_string_new(value);
    g_string_replace(text, "\\", "\\\\", 0);
    g_string_replace(text, "\"", "\\\"", 0);
    g_string_replace(text, "\n", "\\n", 0);
    g_string_prepend(g_string_prepend(text, "=\""), name);
    return g_string_free(g_string_append_c(text, '"'), false);
}

static char *label_queue(const json_t *queue)
{
    return label("queue", kq_text_at(queue, "name"));
}

static char *label_worker(const json_t *worker)
{
    g_autofree char *device = label("device", kq_text_at(worker, "device"));
    return g_strdup_printf("worker=\"%.0f\",%s", kq_number_at(worker, "id"), device);
}

static void append_sample(GString *text, const metric *about, const json_t *subject,
                          const char *labels)
{
    const json_t *object = about->within ? json_object_get(subject, about->within) : subject;
    const json_t *value = json_object_get(object, about->key);
    double number = json_is_true(value) ? 1 : json_number_value(value);
    if (!value && about->within)
        return;
    g_string_append_printf(text, "kernq_%s", about->name);
    if (labels)
        g_string_append_printf(text, "{%s}", labels);
    g_string_append_printf(text, " %.15g\n", about->per_unit ? number / about->per_unit : number);
}

static void append_metrics(GString *text, const metric *metrics, const json_t *subjects,
                           char *(*label_subject)(const json_t *))
{
    for (const metric *about = metrics; about->name; about++) {
        append_heading(text, about->name, about->help,
                       g_str_has_suffix(about->name, "_total") ? "counter" : "gauge");
        if (!label_subject)
            append_sample(text, about, subjects, NULL);
        for (size_t i = 0; label_subject && i < json_array_size(subjects); i++) {
            g_autofree char *labels = label_subject(json_array_get(subjects, i));
            append_sample(text, about, json_array_get(subjects, i), labels);
        }
    }
}

static void append_statuses(GString *text, const json_t *counts, const char *name, kq_status first,
                            kq_status end)
{
    for (kq_status status = first; status < end; status++)
        g_string_append_printf(text, "kernq_%s{status=\"%s\"} %.0f\n", name, kq_status_name(status),
                               kq_number_at(counts, kq_status_name(status)));
}

static void append_states(GString *text, const json_t *workers)
{
    static const char *const states[] = {"starting", "ready", "draining", "set_aside"};
    append_heading(text, "workers", "Workers by state.", "gauge");
    for (size_t state = 0; state < G_N_ELEMENTS(states); state++) {
        size_t count = 0;
        for (size_t i = 0; i < json_array_size(workers); i++)
            count += !g_strcmp0(kq_text_at(json_array_get(workers, i), "state"), states[state]);
        g_string_append_printf(text, "kernq_workers{state=\"%s\"} %zu\n", states[state], count);
    }
}

static void append_histogram(GString *text, const metric *about, int first_power, int last_power,
                             const json_t *histogram)
{
    const char *name = about->name;
    append_heading(text, name, about->help, "histogram");
    for (int power = first_power; power <= last_power; power++) {
        double bound = (double)((uint64_t)1 << power);
        g_string_append_printf(text, "kernq_%s_bucket{le=\"%.15g\"} %.0f\n", name,
                               bound / about->per_unit, kq_count_up_to(histogram, bound));
    }
    double count = kq_number_at(histogram, "count");
    g_string_append_printf(text, "kernq_%s_bucket{le=\"+Inf\"} %.0f\n", name, count);
    g_string_append_printf(text, "kernq_%s_sum %.15g\n", name,
                           kq_number_at(histogram, "sum") / about->per_unit);
    g_string_append_printf(text, "kernq_%s_count %.0f\n", name, count);
}

char *kq_metrics_format(const json_t *meters)
{
    GString *text = g_string_new(NULL);
    const json_t *counts = json_object_get(meters, "jobs");
    append_metrics(text, broker_metrics, meters, NULL);
    append_heading(text, "jobs", "Unfinished jobs by status.", "gauge");
    append_statuses(text, counts, "jobs", KQ_QUEUED, KQ_DONE);
    append_heading(text, "finished_jobs_total", "Jobs by outcome.", "counter");
    append_statuses(text, counts, "finished_jobs_total", KQ_DONE, KQ_STATUS_COUNT);
    append_metrics(text, queue_metrics, json_object_get(meters, "queues"), label_queue);
    append_states(text, json_object_get(meters, "workers"));
    append_metrics(text, worker_metrics, json_object_get(meters, "workers"), label_worker);
    for (size_t i = 0; i < G_N_ELEMENTS(histograms); i++)
        append_histogram(text, &histograms[i].about, histograms[i].first_power,
                         histograms[i].last_power,
                         json_object_get(meters, histograms[i].about.key));
    return g_string_free(text, false);
}
