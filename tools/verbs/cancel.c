#include "tools/cli/print.h"
#include "tools/cli/query.h"
#include "tools/verbs/verbs.h"

static const kq_column columns[] = {{"job", "id", KQ_CELL_NUMBER}, {"status", "status"}, {0}};

static bool report_each(const kq_cli *cli, json_t *results, kq_error *err)
{
    json_auto_t *report = json_pack("{s:O}", "results", results);
    size_t index;
    json_t *result;
    if (cli->json)
        kq_print_json(report);
    else
        kq_print_table(columns, results);
    json_array_foreach (results, index, result)
        if (g_str_equal(kq_text_at(result, "status"), "unknown"))
            return kq_fail(err, KQ_ERR_NOT_FOUND, "job %s is unknown", cli->arguments[index]);
    return true;
}

static void report_count(const kq_cli *cli, const json_t *statuses)
{
    size_t count = json_array_size(statuses);
    size_t cancelled = 0;
    for (size_t i = 0; i < count; i++)
        cancelled += g_str_equal(json_string_value(json_array_get(statuses, i)), "cancelled");
    json_auto_t *report =
        json_pack("{s:I, s:I}", "matched", (json_int_t)count, "cancelled", (json_int_t)cancelled);
    if (cli->json)
        kq_print_json(report);
    else if (cancelled == count)
        kq_print_line("cancelled %zu jobs", count);
    else
        kq_print_line("cancelled %zu jobs; %zu had ended otherwise", cancelled, count - cancelled);
}

/* Newest first, so that jobs are cancelled before the loss of a parent fails them. */
static bool run(kq_cli *cli, kq_error *err)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    if (!kq_cli_select_jobs(cli, "cancel", (kq_job_query){"queued,running"}, ids, err))
        return false;
    json_auto_t *results = kq_cli_act_on_jobs(cli, "cancel", ids, "results", err);
    if (results && cli->argument_count > 0)
        return report_each(cli, results, err);
    if (results)
        report_count(cli, results);
    return results != NULL;
}

const kq_verb kq_verb_cancel = {
    .name = "cancel",
    .usage = "[ID...]",
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Cancel jobs by id, or the unfinished ones that match filters",
    .details = "A job that is already final keeps its outcome.",
    .example = "kernq cancel --queue nightly --until 2h",
    .options = {kq_filter_options, kq_bulk_action_options},
    .run = run,
};
