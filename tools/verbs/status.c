#include <stdio.h>

#include "tools/cli/offline.h"
#include "tools/cli/overview.h"
#include "tools/verbs/verbs.h"

static const kq_column broker_columns[] = {
    {"broker", "endpoint"},
    {"folder", "dir"},
    {"as of", "as_of_ms", KQ_CELL_TIME_MS},
    {"event", "as_of_event"},
    {"health", "health"},
    {"uptime", "uptime_ms", KQ_CELL_SPAN_MS},
    {"starts", "epoch"},
    {"journal", "journal_bytes", KQ_CELL_BYTES},
    {"whole from job", "first_id", KQ_CELL_NUMBER},
    {"whole since", "first_ms", KQ_CELL_DATE_MS},
    {"disk free", "disk_free_bytes", KQ_CELL_BYTES},
    {"backlog", "queued_bytes", KQ_CELL_BYTES},
    {"jobs", "job_counts"},
    {0},
};

static void name_source(const kq_cli *cli, json_t *status)
{
    if (cli->viewer) {
        json_object_set_new(status, "dir", kq_json_of_text(cli->dir));
        json_object_set(status, "as_of_ms", json_object_get(status, "at_ms"));
        json_object_set(status, "as_of_event", json_object_get(status, "event"));
    } else {
        json_object_set_new(status, "endpoint", kq_json_of_text(cli->endpoint));
    }
    if (cli->viewer || kq_cli_has_own_endpoint(cli))
        json_object_set_new(status, "disk_free_bytes",
                            kq_json_of_number(kq_disk_free_bytes(cli->dir), true));
}

static bool run(kq_cli *cli, kq_error *err)
{
    json_auto_t *status = kq_cli_fetch_status(cli, err);
    if (!status)
        return false;
    if (cli->json) {
        kq_print_json(status);
        return true;
    }
    kq_overview_annotate(status);
    name_source(cli, status);
    kq_print_record(broker_columns, status);
    putchar('\n');
    kq_overview_print(kq_queue_columns, json_object_get(status, "queues"));
    if (cli->viewer)
        return true;
    putchar('\n');
    kq_overview_print(kq_worker_columns, json_object_get(status, "workers"));
    return true;
}

const kq_verb kq_verb_status = {
    .name = "status",
    .usage = "",
    .summary = "Show the broker, its queues and its workers",
    .example = "kernq status --at 14:05",
    .options = {kq_horizon_options},
    .works_offline = true,
    .run = run,
};
