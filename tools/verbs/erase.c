#include <inttypes.h>

#include "tools/cli/local.h"
#include "tools/cli/print.h"
#include "tools/cli/query.h"
#include "tools/verbs/verbs.h"

static json_t *ask(kq_cli *cli, const GArray *ids, bool dry_run, kq_error *err)
{
    kq_job_query filters = kq_cli_filters();
    kq_collection *fields = kq_cli_begin(cli, "erase");
    kq_pack_bool(kq_key(fields, "dry_run"), dry_run);
    if (filters.stream) {
        kq_pack_string(kq_key(fields, "pipeline"), filters.pipeline);
        kq_pack_string(kq_key(fields, "stream"), filters.stream);
    } else {
        kq_pack_ids(kq_key(fields, "ids"), (const uint64_t *)ids->data, ids->len);
    }
    return kq_cli_ask_json(cli, err);
}

static size_t job_count(const json_t *reply)
{
    return (size_t)json_integer_value(json_object_get(reply, "jobs"));
}

static bool choose_stream(kq_cli *cli, const GArray *none, kq_error *err)
{
    kq_job_query filters = kq_cli_filters();
    if (!filters.pipeline || cli->argument_count || filters.statuses || filters.queue ||
        filters.group || filters.since_us || filters.until_us)
        return kq_fail(err, KQ_ERR_INVALID,
                       "a stream is erased whole: give --stream with --pipeline and nothing else");
    json_auto_t *reply = ask(cli, none, true, err);
    return reply && kq_cli_confirm("erase the stream's state and", job_count(reply), err);
}

static bool run(kq_cli *cli, kq_error *err)
{
    g_auto(kq_local_queue) queue = {0};
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    cli->patience_ms = KQ_CLI_ENDLESS_MS;
    if (!kq_local_broker_start(&queue, cli, err) ||
        !(kq_cli_filters().stream ? choose_stream(cli, ids, err)
                                  : kq_cli_select_jobs(cli, "erase", (kq_job_query){0}, ids, err)))
        return false;
    json_auto_t *reply = ask(cli, ids, false, err);
    if (reply && cli->json)
        kq_print_json(reply);
    else if (reply)
        kq_print_line("erased %zu %s", job_count(reply), job_count(reply) == 1 ? "job" : "jobs");
    return reply != NULL;
}

const kq_verb kq_verb_erase = {
    .name = "erase",
    .usage = "[ID...]",
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Remove finished jobs, or a whole stream, from every file of the data folder",
    .details = "It returns once the files have been rewritten. A job's retries go with it.",
    .example = "kernq erase --pipeline gru --stream user-17",
    .options = {kq_filter_options, kq_bulk_action_options},
    .run = run,
};
