#include <inttypes.h>

#include "common/clock.h"
#include "tools/cli/overview.h"
#include "tools/verbs/verbs.h"

#define POLL_US (20 * KQ_MS)

static bool waits;

static const kq_option drain_options[] = {
    {"wait", KQ_OPTION_FLAG, &waits, NULL, "Return only once the worker has left"},
    {0},
};

static const kq_column detail_columns[] = {
    {"worker", "id"},
    {"host", "host"},
    {"executor", "executor_pid", KQ_CELL_NUMBER},
    {"device time", "device_ms", KQ_CELL_SPAN_MS},
    {"platform", "platform"},
    {0},
};

static bool list(kq_cli *cli, kq_error *err)
{
    json_auto_t *status = kq_cli_fetch_status(cli, err);
    json_t *workers = json_object_get(status, "workers");
    if (!status)
        return false;
    if (cli->json) {
        json_auto_t *report = json_pack("{s:O}", "workers", workers);
        kq_print_json(report);
        return true;
    }
    kq_overview_annotate(status);
    kq_overview_print(kq_worker_columns, workers);
    if (json_array_size(workers) > 0)
        kq_print_line("%s", "");
    kq_print_table(detail_columns, workers);
    return true;
}

static bool await_departure(kq_cli *cli, uint64_t id, kq_error *err)
{
    for (;; g_usleep(POLL_US)) {
        kq_cli_begin(cli, "status");
        const kq_value *status = kq_cli_ask(cli, err);
        if (!status)
            return false;
        kq_list workers = kq_cli_list_in(status, "workers");
        bool is_there = false;
        for (size_t i = 0; i < workers.count; i++)
            is_there |= kq_cli_number_in(&workers.items[i], "id") == id;
        if (!is_there)
            return true;
    }
}

static bool drain(kq_cli *cli, kq_error *err)
{
    uint64_t id;
    if (!kq_options_parse_count(cli->arguments[0], 1, 0, &id, err))
        return kq_fail_in(err, "the worker's id, from `kernq workers`");
    kq_pack_uint(kq_key(kq_cli_begin(cli, "drain"), "worker"), id);
    json_auto_t *worker = kq_cli_ask_json(cli, err);
    if (!worker || (waits && !await_departure(cli, id, err)))
        return false;
    if (cli->json)
        kq_print_json(worker);
    else
        kq_print_line("worker %" PRIu64 " %s", id, waits ? "has left" : "is draining");
    return true;
}

const kq_verb kq_verb_workers = {
    .name = "workers",
    .usage = "",
    .summary = "List the workers with their devices, memory, use and graph hits",
    .example = "kernq workers --json",
    .works_offline = true,
    .run = list,
};

const kq_verb kq_verb_drain = {
    .name = "drain",
    .usage = "WORKER",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Have a worker finish its jobs, save its streams and exit",
    .example = "kernq drain 482113907215 --wait",
    .options = {drain_options},
    .run = drain,
};
