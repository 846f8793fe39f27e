#include <inttypes.h>

#include "tools/bulk/submit.h"
#include "tools/cli/order.h"
#include "tools/cli/print.h"
#include "tools/verbs/verbs.h"

static bool run(kq_cli *cli, kq_error *err)
{
    g_auto(kq_cli_inputs) inputs = {0};
    uint64_t id;
    if (kq_bulk_is_wanted(cli))
        return kq_bulk_submit(cli, err);
    if (!kq_cli_read_inputs(&inputs, cli->arguments + 1, err) ||
        !kq_cli_submit(cli, cli->arguments[0], &inputs, &id, err))
        return false;
    json_auto_t *report = json_pack("{s:I}", "id", (json_int_t)id);
    if (cli->json)
        kq_print_json(report);
    else
        kq_print_line("%" PRIu64, id);
    return true;
}

const kq_verb kq_verb_submit = {
    .name = "submit",
    .usage = "PIPELINE [NAME=FILE|FOLDER|NUMBER|@JOB:OUTPUT ...]",
    .min_arguments = 1,
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Queue one job and print its id, or many and print their group",
    .details = "A folder, --rows or --jsonl makes many jobs. Running the same command again adds\n"
               "  only those that are missing.",
    .example = "kernq submit gru x=event.npy --stream user-17 --key event-4711",
    .options = {kq_job_options, kq_bulk_submit_options},
    .run = run,
};
