#include "tools/cli/results.h"
#include "tools/verbs/verbs.h"

static bool waits;
static uint64_t wait_ms;

static const kq_option options[] = {
    {"wait", KQ_OPTION_FLAG, &waits, NULL, "Wait until the job is final"},
    {"wait-ms", KQ_OPTION_COUNT, &wait_ms, "N", "Wait at most this long"},
    {0},
};

static bool run(kq_cli *cli, kq_error *err)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    if (waits && !wait_ms)
        wait_ms = KERNQ_FOREVER;
    return kq_cli_parse_ids((const char *const *)cli->arguments, ids, err) &&
           kq_cli_show_result(cli, g_array_index(ids, uint64_t, 0), wait_ms, err);
}

const kq_verb kq_verb_result = {
    .name = "result",
    .usage = "ID",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Print or save a job's result, or say where the job stands",
    .example = "kernq result 42 --wait --out scores",
    .options = {options, kq_out_options},
    .run = run,
};
