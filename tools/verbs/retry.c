#include "tools/cli/print.h"
#include "tools/cli/query.h"
#include "tools/verbs/verbs.h"

static void report(const kq_cli *cli, json_t *new_ids)
{
    json_auto_t *reply = json_pack("{s:O}", "ids", new_ids);
    if (cli->json)
        kq_print_json(reply);
    else if (cli->argument_count == 0)
        kq_print_line("retried %zu jobs", json_array_size(new_ids));
    else
        for (size_t i = 0; i < json_array_size(new_ids); i++)
            kq_print_line("%" JSON_INTEGER_FORMAT, json_integer_value(json_array_get(new_ids, i)));
}

/* Oldest first, so that a job that failed with its parent comes to wait for the parent's retry. */
static bool run(kq_cli *cli, kq_error *err)
{
    kq_job_query defaults = {"failed", .unretried = true, .oldest_first = true};
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    if (!kq_cli_select_jobs(cli, "retry", defaults, ids, err))
        return false;
    json_auto_t *new_ids = kq_cli_act_on_jobs(cli, "retry", ids, "ids", err);
    if (new_ids)
        report(cli, new_ids);
    return new_ids != NULL;
}

const kq_verb kq_verb_retry = {
    .name = "retry",
    .usage = "[ID...]",
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Queue failed, cancelled or expired jobs again, as new jobs",
    .details = "Filters choose among the failed jobs, unless --status says otherwise, and pass\n"
               "  over those that have been retried.",
    .example = "kernq retry --pipeline score --since 1h --yes",
    .options = {kq_filter_options, kq_bulk_action_options},
    .run = run,
};
