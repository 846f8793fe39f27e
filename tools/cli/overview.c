#include "tools/cli/overview.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "common/status.h"

const kq_column kq_queue_columns[] = {
    {"queue", "name"},
    {"jobs", "jobs", KQ_CELL_NUMBER},
    {"ready", "ready", KQ_CELL_NUMBER},
    {"running", "running", KQ_CELL_NUMBER},
    {"oldest", "oldest_ms", KQ_CELL_SPAN_MS},
    {"weight", "weight", KQ_CELL_NUMBER},
    {"device time", "device_ms", KQ_CELL_SPAN_MS},
    {"paused", "paused"},
    {"reason", "reason"},
    {0},
};

const kq_column kq_worker_columns[] = {
    {"worker", "id"},
    {"pid", "pid", KQ_CELL_NUMBER},
    {"device", "device"},
    {"state", "state"},
    {"running", "running", KQ_CELL_NUMBER},
    {"for", "batch_age_ms", KQ_CELL_SPAN_MS},
    {"done", "done", KQ_CELL_NUMBER},
    {"streams", "streams", KQ_CELL_NUMBER},
    {"restarts", "restarts", KQ_CELL_NUMBER},
    {"graph hits", "graph_percent", KQ_CELL_PERCENT},
    {"use", "use_percent", KQ_CELL_PERCENT},
    {"memory", "memory"},
    {"celsius", "celsius", KQ_CELL_NUMBER},
    {"reason", "reason"},
    {0},
};

json_t *kq_cli_fetch_status(kq_cli *cli, kq_error *err)
{
    kq_cli_begin(cli, "status");
    return kq_cli_ask_json(cli, err);
}

static json_t *count_in_words(const json_t *counts)
{
    g_autoptr(GString) words = g_string_new(NULL);
    for (kq_status status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++) {
        const char *name = kq_status_name(status);
        g_string_append_printf(words, "%s%.0f %s", words->len ? ", " : "",
                               kq_number_at(counts, name), name);
    }
    return json_string(words->str);
}

static void annotate_worker(json_t *worker)
{
    const json_t *stats = json_object_get(worker, "stats");
    double launches = kq_number_at(stats, "launches");
    json_object_update(worker, json_object_get(worker, "gpu"));
    if (launches > 0 && g_strcmp0(kq_text_at(worker, "device"), "cpu") != 0)
        json_object_set_new(worker, "graph_percent",
                            json_real(100 * kq_number_at(stats, "graph_launches") / launches));
    if (!json_object_get(worker, "memory_total_bytes"))
        return;
    g_autofree char *used = kq_format_bytes(kq_number_at(worker, "memory_used_bytes"));
    g_autofree char *total = kq_format_bytes(kq_number_at(worker, "memory_total_bytes"));
    json_object_set_new(worker, "memory", json_sprintf("%s of %s", used, total));
}

void kq_overview_annotate(json_t *status)
{
    const char *problem = kq_text_at(status, "problem");
    size_t index;
    json_t *worker;
    json_array_foreach (json_object_get(status, "workers"), index, worker)
        annotate_worker(worker);
    json_object_set_new(status, "job_counts", count_in_words(json_object_get(status, "jobs")));
    if (json_object_get(status, "healthy"))
        json_object_set_new(status, "health",
                            problem ? json_sprintf("failing: %s", problem) : json_string("ok"));
}

void kq_overview_print(const kq_column *columns, const json_t *rows)
{
    if (json_array_size(rows) == 0)
        kq_print_line("no %ss", columns[0].heading);
    kq_print_table(columns, rows);
}

bool kq_disk_is_memory(const char *dir)
{
    struct statfs disk;
    return statfs(dir, &disk) == 0 && (disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC);
}

uint64_t kq_disk_free_bytes(const char *dir)
{
    struct statvfs disk;
    return statvfs(dir, &disk) == 0 ? (uint64_t)disk.f_bavail * disk.f_frsize : 0;
}
