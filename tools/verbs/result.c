#include "tools/bulk/collect.h"
#include "tools/cli/offline.h"
#include "tools/cli/results.h"
#include "tools/verbs/verbs.h"

static bool waits;
static kq_collect_options given;

static const kq_option options[] = {
    {"wait", KQ_OPTION_FLAG, &waits, NULL, "Wait until the job is final"},
    {"wait-ms", KQ_OPTION_COUNT, &given.wait_ms, "N", "Wait at most this long"},
    {"group", KQ_OPTION_TEXT, &given.group, "LABEL", "All of this group's jobs, in order"},
    {"pipeline", KQ_OPTION_TEXT, &given.pipeline, "PIPELINE", "Only those of this pipeline"},
    {"split", KQ_OPTION_FLAG, &given.splits, NULL, "Save them as OUT/ROW/NAME.npy, not stacked"},
    {0},
};

static bool check_usage(const kq_cli *cli, kq_error *err)
{
    if (!given.group == !cli->argument_count)
        return kq_fail(err, KQ_ERR_INVALID,
                       "usage: kernq result ID, or kernq result --group LABEL");
    if (!given.group && (given.pipeline || given.splits))
        return kq_fail(err, KQ_ERR_INVALID, "--pipeline and --split go with --group");
    return !given.splits || kq_cli_out_dir() || kq_fail(err, KQ_ERR_INVALID, "--split needs --out");
}

static bool run(kq_cli *cli, kq_error *err)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    if (waits && !given.wait_ms)
        given.wait_ms = KERNQ_FOREVER;
    if (!check_usage(cli, err) ||
        !kq_cli_parse_ids((const char *const *)cli->arguments, ids, err) ||
        (!given.wait_ms && !kq_cli_view_if_down(cli, err)))
        return false;
    if (given.group)
        return kq_bulk_collect(cli, &given, err);
    return kq_cli_show_result(cli, g_array_index(ids, uint64_t, 0), given.wait_ms, err);
}

const kq_verb kq_verb_result = {
    .name = "result",
    .usage = "ID | --group LABEL",
    .max_arguments = 1,
    .summary = "Print or save a job's result, or a whole group's",
    .example = "kernq result 42 --wait --out scores",
    .options = {options, kq_out_options},
    .run = run,
};
