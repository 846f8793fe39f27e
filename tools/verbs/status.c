#include <stdio.h>

#include "common/status.h"
#include "tools/cli/print.h"
#include "tools/verbs/verbs.h"

static const kq_column broker_columns[] = {
    {"broker", "endpoint"},
    {"uptime", "uptime_ms", KQ_CELL_SPAN_MS},
    {"starts", "epoch"},
    {"journal", "journal_bytes", KQ_CELL_BYTES},
    {"backlog", "queued_bytes", KQ_CELL_BYTES},
    {"jobs", "job_counts"},
    {0},
};

static const kq_column queue_columns[] = {
    {"queue", "name"},
    {"jobs", "jobs", KQ_CELL_NUMBER},
    {"weight", "weight", KQ_CELL_NUMBER},
    {"paused", "paused"},
    {0},
};

static const kq_column worker_columns[] = {
    {"worker", "id"},
    {"host", "host"},
    {"pid", "pid", KQ_CELL_NUMBER},
    {"device", "device"},
    {"state", "state"},
    {"running", "running", KQ_CELL_NUMBER},
    {"done", "done", KQ_CELL_NUMBER},
    {"streams", "streams", KQ_CELL_NUMBER},
    {"restarts", "restarts", KQ_CELL_NUMBER},
    {"busy", "device_ms", KQ_CELL_SPAN_MS},
    {"reason", "reason"},
    {0},
};

static json_t *count_in_words(const json_t *counts)
{
    g_autoptr(GString) words = g_string_new(NULL);
    for (kq_status status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++) {
        const char *name = kq_status_name(status);
        g_string_append_printf(words, "%s%" JSON_INTEGER_FORMAT " %s", words->len ? ", " : "",
                               json_integer_value(json_object_get(counts, name)), name);
    }
    return json_string(words->str);
}

static void print_section(const kq_column *columns, const json_t *rows)
{
    putchar('\n');
    if (json_array_size(rows) == 0)
        kq_print_line("no %ss", columns[0].heading);
    kq_print_table(columns, rows);
}

static bool run(kq_cli *cli, kq_error *err)
{
    kq_cli_begin(cli, "status");
    json_auto_t *status = kq_cli_ask_json(cli, err);
    if (!status)
        return false;
    if (cli->json) {
        kq_print_json(status);
        return true;
    }
    json_object_set_new(status, "endpoint", kq_json_of_text(cli->endpoint));
    json_object_set_new(status, "job_counts", count_in_words(json_object_get(status, "jobs")));
    kq_print_record(broker_columns, status);
    print_section(queue_columns, json_object_get(status, "queues"));
    print_section(worker_columns, json_object_get(status, "workers"));
    return true;
}

const kq_verb kq_verb_status = {
    .name = "status",
    .usage = "",
    .summary = "Show the broker, its queues and its workers",
    .example = "kernq status --json",
    .run = run,
};
