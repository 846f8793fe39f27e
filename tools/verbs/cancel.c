#include <inttypes.h>

#include "tools/cli/print.h"
#include "tools/cli/results.h"
#include "tools/verbs/verbs.h"

static const kq_column columns[] = {{"job", "id", KQ_CELL_NUMBER}, {"status", "status"}, {0}};

static bool report(kq_cli *cli, const kernq_result *results, size_t count, kq_error *err)
{
    json_t *rows = json_array();
    json_auto_t *reply = json_pack("{s:o}", "results", rows);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(rows, kq_json_of_result(&results[i]));
    if (cli->json)
        kq_print_json(reply);
    else
        kq_print_table(columns, rows);
    for (size_t i = 0; i < count; i++)
        if (results[i].status == KERNQ_UNKNOWN)
            return kq_fail(err, KQ_ERR_NOT_FOUND, "job %" PRIu64 " is unknown", results[i].id);
    return true;
}

static bool run(kq_cli *cli, kq_error *err)
{
    kernq_error cause;
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    if (!kq_cli_parse_ids((const char *const *)cli->arguments, ids, err) ||
        !kq_cli_client(cli, err))
        return false;
    kernq_result *results = kernq_cancel(cli->client, (uint64_t *)ids->data, ids->len, &cause);
    bool ok = results ? report(cli, results, ids->len, err) : kq_cli_fail(cli, &cause, err);
    kernq_results_free(results);
    return ok;
}

const kq_verb kq_verb_cancel = {
    .name = "cancel",
    .usage = "ID...",
    .min_arguments = 1,
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Cancel jobs, and show how each one ended",
    .details = "A job that is already final keeps its outcome.",
    .example = "kernq cancel 42 43",
    .run = run,
};
