#include <inttypes.h>

#include "tools/cli/print.h"
#include "tools/replay/bundle.h"
#include "tools/replay/draft.h"
#include "tools/replay/reader.h"
#include "tools/verbs/verbs.h"

static void announce(const kq_cli *cli, const char *path, const kq_bundle_contents *contents)
{
    json_auto_t *json = json_pack(
        "{s:o, s:I, s:I, s:b}", "file", kq_json_of_text(path), "jobs", (json_int_t)contents->jobs,
        "size_bytes", (json_int_t)contents->size_bytes, "has_kernels", contents->has_kernels);
    if (cli->json)
        kq_print_json(json);
    else
        kq_print_line("wrote %" PRIu64 " job%s to %s (%" PRIu64 " bytes)", contents->jobs,
                      contents->jobs == 1 ? "" : "s", path, contents->size_bytes);
    kq_print_note("a bundle holds its jobs' data and their pipelines' weights and kernel code");
    if (contents->has_kernels)
        kq_print_note(
            "this one has CUDA code, which `kernq replay` runs only with --trust-kernels");
}

static bool run(kq_cli *cli, kq_error *err)
{
    const char *path = cli->arguments[0];
    kq_reader_options options = {.dir = cli->dir};
    kq_bundle_contents contents;
    kq_draft draft;
    if (!kq_selection_read(cli, &options.selection, err) || !kq_draft_open(&draft, path, err))
        return false;
    bool is_whole = kq_bundle_write(draft.file, kq_reader_source(&options), &contents, err) &&
                    (contents.jobs > 0 || kq_selection_refuse(&options.selection, err));
    if (!kq_draft_close(&draft, is_whole, err))
        return false;
    announce(cli, path, &contents);
    return true;
}

const kq_verb kq_verb_export = {
    .name = "export",
    .usage = "FILE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Write jobs and all that they need to one file, for `kernq replay FILE`",
    .example = "kernq export bug.kqb --job 48211",
    .options = {kq_selection_options},
    .run = run,
};
