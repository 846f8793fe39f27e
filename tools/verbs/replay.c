#include "tools/replay/replay.h"

#include <inttypes.h>
#include <math.h>

#include "tools/cli/pipelines.h"
#include "tools/cli/settings.h"
#include "tools/replay/summary.h"
#include "tools/verbs/verbs.h"

/* Between platforms, unless one is given. */
static const kq_tolerance USUAL_TOLERANCE = {.absolute = 1e-4, .relative = 1e-3};

static kq_replay_options chosen;
static const char *changed_path;
static const char *const *changed_inputs;
static const char *absolute_text;
static const char *relative_text;

static const kq_option options[] = {
    {"steps", KQ_OPTION_FLAG, &chosen.shows_steps, NULL, "Show what each step of one job makes"},
    {"dump", KQ_OPTION_TEXT, &chosen.dump_dir, "DIR", "Save one job's tensors as DIR/NAME.npy"},
    {"only", KQ_OPTION_TEXTS, &chosen.dump_names, "STEP",
     "Dump only this step or tensor; may be repeated"},
    {"compare", KQ_OPTION_TEXT, &chosen.other_device, "DEVICE",
     "Find the first step that this device does differently"},
    {"set", KQ_OPTION_TEXTS, &changed_inputs, "NAME=VALUE", "Try another input; may be repeated"},
    {"with", KQ_OPTION_TEXT, &changed_path, "FILE", "Run the jobs through this changed pipeline"},
    {"atol", KQ_OPTION_TEXT, &absolute_text, "X", "Let outputs move by X"},
    {"rtol", KQ_OPTION_TEXT, &relative_text, "X", "And by X times their recorded size"},
    {"trust-kernels", KQ_OPTION_FLAG, &chosen.trusts_kernels, NULL, "Run a bundle's CUDA code"},
    {"in-process", KQ_OPTION_FLAG, &chosen.in_process, NULL,
     "Start no child process, for a debugger"},
    {"timeout-ms", KQ_OPTION_COUNT, &chosen.timeout_ms, "N",
     "Run limit (1 hour; for a job that hung, its own)"},
    {"max-streams", KQ_OPTION_COUNT, &chosen.reader.max_slots, "N",
     "Streams whose state stays on the device (131072)"},
    {0},
};

static bool read_bound(const char *option, const char *text, double *bound, kq_error *err)
{
    char *end = NULL;
    *bound = text ? g_ascii_strtod(text, &end) : 0;
    return !text || (*end == '\0' && isfinite(*bound) && *bound >= 0) ||
           kq_fail(err, KQ_ERR_INVALID, "--%s: expected a number from 0, such as 1e-5, got \"%s\"",
                   option, text);
}

static bool read_tolerance(kq_error *err)
{
    chosen.has_tolerance = absolute_text || relative_text;
    chosen.tolerance = USUAL_TOLERANCE;
    return !chosen.has_tolerance ||
           (read_bound("atol", absolute_text, &chosen.tolerance.absolute, err) &&
            read_bound("rtol", relative_text, &chosen.tolerance.relative, err));
}

/* Gives the pipeline's name.
 */
static char *read_changed_package(kq_package *package, kq_error *err)
{
    if (!kq_package_read(package, changed_path, &(kq_package_options){0}, err))
        return NULL;
    kq_pipeline *pipeline = kq_pipeline_parse(kq_buffer_bytes(&package->definition), err);
    char *name = pipeline ? g_strdup(kq_pipeline_signature(pipeline)->name) : NULL;
    kq_pipeline_free(pipeline);
    chosen.changed_package = package;
    return name;
}

static bool conclude(kq_cli *cli, const kq_replay_report *report, kq_error *err)
{
    const kq_lead *first = &report->first_difference;
    if (report->different || *report->stray_crash)
        cli->exit_code = KQ_EXIT_FAILED;
    if (report->different)
        return kq_fail(err, KQ_ERR_CONFLICT, "job %" PRIu64 " is the first to differ: %s",
                       first->job, first->message);
    if (*report->stray_crash)
        return kq_fail(err, KQ_ERR_DEVICE, "a batch crashed, yet each of its jobs passes alone: %s",
                       report->stray_crash);
    return kq_replayed_count(report) > 0 || report->skipped == 0 ||
           kq_fail(err, KQ_ERR_INVALID, "nothing could be replayed: %s",
                   report->first_skipped.message);
}

static bool replay(kq_cli *cli, kq_error *err)
{
    g_auto(GStrv) devices = kq_settings_devices(err);
    if (!devices)
        return false;
    chosen.device = kq_settings_worker().device;
    chosen.cpu_if_recorded_so = g_strcmp0(chosen.device.name, devices[0]) != 0;
    chosen.device.name = devices[0];
    chosen.device.no_graphs |= chosen.in_process;
    chosen.reader.keeps_all_states = kq_replay_is_experiment(&chosen);

    kq_replay_result result;
    if (!kq_replay(&chosen, &result, err))
        return false;
    if (cli->json)
        kq_summary_print_json(&chosen, &result);
    else
        kq_summary_print_text(&chosen, &result);
    json_decref(result.inspection);
    return conclude(cli, &result.report, err);
}

static bool run(kq_cli *cli, kq_error *err)
{
    g_auto(kq_package) package = {0};
    g_auto(kq_cli_inputs) inputs = {0};
    g_autofree char *changed_name = NULL;
    kq_selection *selection = &chosen.reader.selection;
    if (!kq_selection_read(cli, selection, err) || !read_tolerance(err))
        return false;
    if (selection->status > KQ_FAILED)
        return kq_fail(err, KQ_ERR_INVALID, "--status: only done and failed jobs replay");
    if (chosen.dump_names && !chosen.dump_dir)
        return kq_fail(err, KQ_ERR_INVALID, "--only needs --dump");
    if (changed_path && !(changed_name = read_changed_package(&package, err)))
        return kq_fail_in(err, "--with");
    if (changed_inputs && !kq_cli_read_inputs(&inputs, (char *const *)changed_inputs, err))
        return kq_fail_in(err, "--set");
    if (!selection->pipeline && !kq_selection_job(selection))
        selection->pipeline = changed_name;
    chosen.changed_inputs = changed_inputs ? &inputs : NULL;
    chosen.reader.dir = cli->dir;
    chosen.bundle = cli->arguments[0];
    return replay(cli, err);
}

const kq_verb kq_verb_replay = {
    .name = "replay",
    .usage = "[BUNDLE]",
    .max_arguments = 1,
    .summary = "Run recorded jobs again, compare every bit, and name the step that differs",
    .details =
        "Reads the folder, or a file from `kernq export`, and never writes to it. The device\n"
        "  \"auto\" is the CPU if the first job ran on one, and else the first GPU.",
    .example = "kernq replay --job 48211 --steps",
    .options = {kq_selection_options, options, kq_device_name_options, kq_device_tuning_options},
    .run = run,
};
