#include "tools/cli/local.h"
#include "tools/cli/order.h"
#include "tools/cli/pipelines.h"
#include "tools/cli/results.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

static bool run(kq_cli *cli, kq_error *err)
{
    const char *target = cli->arguments[0];
    bool is_file = kq_cli_is_pipeline_file(target);
    g_auto(kq_cli_inputs) inputs = {0};
    g_auto(kq_package) package = {0};
    g_auto(kq_local_queue) queue = {0};
    if (!kq_cli_read_inputs(&inputs, cli->arguments + 1, err) ||
        (is_file && !kq_cli_read_package(&package, target, NULL, err)) ||
        !kq_local_queue_start(&queue, cli, err))
        return false;
    g_autofree char *pipeline =
        is_file ? kq_cli_lend_package(cli, &package, err) : g_strdup(target);
    if (!pipeline)
        return false;
    if (queue.pid && !kq_cli_check_runnable(cli, pipeline, err))
        return false; /* no other worker will come */
    uint64_t id;
    return kq_cli_submit(cli, pipeline, &inputs, &id, err) &&
           kq_cli_show_result(cli, id, KERNQ_FOREVER, err);
}

const kq_verb kq_verb_run = {
    .name = "run",
    .usage = "PIPELINE|FILE.json [NAME=FILE|NUMBER|@JOB:OUTPUT ...]",
    .min_arguments = 1,
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Run one job, and print or save its result",
    .details = "If no broker is running on the folder, starts one for this job; the device's\n"
               "  options are for that case.",
    .example = "kernq run score x=features.npy --out scores",
    .options = {kq_out_options, kq_job_options, kq_device_name_options, kq_device_tuning_options},
    .run = run,
};
