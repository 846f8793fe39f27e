#include "tools/replay/replay.h"

#include <inttypes.h>

#include "common/clock.h"
#include "tools/cli/print.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

static kq_replay_options chosen;

static const kq_option options[] = {
    {"job", KQ_OPTION_COUNT, &chosen.job, "ID", "Replay only this job"},
    {"stream", KQ_OPTION_TEXT, &chosen.stream, "NAME", "Replay only this stream"},
    {"max-streams", KQ_OPTION_COUNT, &chosen.max_states, "N",
     "Streams whose state stays on the device (131072)"},
    {0},
};

static void print_as_json(const kq_replay_report *report, double seconds)
{
    json_auto_t *json = json_pack(
        "{s:I, s:I, s:I, s:I, s:I, s:f, s:s*, s:o*}", "replayed", (json_int_t)report->replayed,
        "identical", (json_int_t)report->identical, "different", (json_int_t)report->different,
        "not_comparable", (json_int_t)report->not_comparable, "skipped",
        (json_int_t)report->skipped, "seconds", seconds, "device", report->device, "skip_reason",
        kq_json_of_text(report->skip_reason));
    if (report->different)
        json_object_set_new(json, "first_difference",
                            json_pack("{s:I, s:s*, s:o}", "job", (json_int_t)report->first_job,
                                      "output", report->first_output, "message",
                                      kq_json_of_text(report->first_difference)));
    if (report->not_comparable)
        json_object_set_new(json, "other_platform",
                            json_pack("{s:o, s:o, s:o}", "recorded",
                                      kq_json_of_text(report->recorded_platform), "here",
                                      kq_json_of_text(report->replay_platform), "largest_error",
                                      kq_json_of_number(report->largest_error, false)));
    kq_print_rounded_json(json);
}

static void print_as_text(const kq_replay_report *report, double seconds)
{
    if (!report->device) {
        kq_print_line("the journal has no done jobs");
        return;
    }
    kq_print_line("replayed %" PRIu64 " jobs on %s in %.2f s", report->replayed, report->device,
                  seconds);
    if (report->identical || report->different)
        kq_print_line("%" PRIu64 " identical, %" PRIu64 " different", report->identical,
                      report->different);
    if (report->not_comparable) {
        kq_print_line("%" PRIu64 " not comparable, as they ran on another platform; the largest "
                      "error is %.3g",
                      report->not_comparable, report->largest_error);
        kq_print_line("  recorded on: %s", report->recorded_platform);
        kq_print_line("  replayed on: %s", report->replay_platform);
    }
    if (report->skipped)
        kq_print_line("%" PRIu64 " skipped: %s", report->skipped, report->skip_reason);
}

static bool conclude(kq_cli *cli, const kq_replay_report *report, double seconds, kq_error *err)
{
    if (cli->json)
        print_as_json(report, seconds);
    else
        print_as_text(report, seconds);
    if (report->different) {
        cli->exit_code = KQ_EXIT_FAILED;
        return kq_fail(err, KQ_ERR_CONFLICT, "job %" PRIu64 " is the first to differ: %s",
                       report->first_job, report->first_difference);
    }
    return report->replayed > 0 || report->skipped == 0 ||
           kq_fail(err, KQ_ERR_INVALID, "nothing could be replayed; see --device and --plugin");
}

static bool run(kq_cli *cli, kq_error *err)
{
    if (chosen.job && chosen.stream)
        return kq_fail(err, KQ_ERR_INVALID, "give --job or --stream, not both");
    if (cli->given_endpoint)
        return kq_fail(err, KQ_ERR_INVALID,
                       "replay reads a data folder; give --dir, not --connect");
    g_auto(GStrv) devices = kq_settings_devices(err);
    if (!devices)
        return false;
    chosen.dir = cli->dir;
    chosen.device = kq_settings_worker().device;
    chosen.cpu_if_recorded_so = g_strcmp0(chosen.device.name, devices[0]) != 0;
    chosen.device.name = devices[0];

    kq_replay_report report;
    int64_t start_us = kq_clock_us();
    bool ok = kq_replay(&chosen, &report, err) &&
              conclude(cli, &report, (double)(kq_clock_us() - start_us) / KQ_SECOND, err);
    kq_replay_report_clear(&report);
    return ok;
}

const kq_verb kq_verb_replay = {
    .name = "replay",
    .usage = "",
    .summary = "Run the journal's done jobs again and compare every bit",
    .details =
        "Reads the folder directly and never writes to it. The device \"auto\" is the CPU if\n"
        "  the first job ran on one, and else the first GPU.",
    .example = "kernq replay --stream user-17",
    .options = {options, kq_device_name_options, kq_device_tuning_options},
    .run = run,
};
