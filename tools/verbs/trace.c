#include <inttypes.h>

#include "tools/cli/print.h"
#include "tools/replay/draft.h"
#include "tools/replay/timeline.h"
#include "tools/verbs/verbs.h"

static bool run(kq_cli *cli, kq_error *err)
{
    const char *path = cli->arguments[0];
    kq_selection selection;
    kq_timeline_counts counts;
    kq_draft draft;
    if (!kq_selection_read(cli, &selection, err) || !kq_draft_open(&draft, path, err))
        return false;
    bool is_whole = kq_timeline_write(cli->dir, &selection, draft.file, &counts, err);
    if (!kq_draft_close(&draft, is_whole, err))
        return false;
    json_auto_t *json = json_pack("{s:o, s:I, s:I, s:I}", "file", kq_json_of_text(path), "jobs",
                                  (json_int_t)counts.jobs, "batches", (json_int_t)counts.batches,
                                  "workers", (json_int_t)counts.workers);
    if (cli->json)
        kq_print_json(json);
    else
        kq_print_line("wrote %s; jobs: %" PRIu64 ", batches: %" PRIu64 ", workers: %" PRIu64, path,
                      counts.jobs, counts.batches, counts.workers);
    return true;
}

const kq_verb kq_verb_trace = {
    .name = "trace",
    .usage = "FILE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Write a timeline of jobs, batches and workers that Perfetto opens",
    .example = "kernq trace night.json --since 02:00 --until 02:05",
    .options = {kq_selection_options},
    .run = run,
};
