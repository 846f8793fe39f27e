#include "tools/cli/print.h"
#include "tools/cli/settings.h"
#include "tools/doctor/findings.h"
#include "tools/verbs/verbs.h"

static void print_finding(const json_t *finding)
{
    const char *advice = kq_text_at(finding, "advice");
    kq_print_line("%-8s %-12s %s", kq_text_at(finding, "verdict"), kq_text_at(finding, "check"),
                  kq_text_at(finding, "found"));
    if (advice)
        kq_print_line("%-21s -> %s", "", advice);
}

static bool run(kq_cli *cli, kq_error *err G_GNUC_UNUSED)
{
    json_t *findings = json_array();
    json_auto_t *report = json_pack("{s:s, s:o}", "version", kernq_version(), "findings", findings);
    kq_check_devices(findings);
    kq_check_storage(findings, cli->dir);
    if (cli->json)
        kq_print_json(report);
    for (size_t i = 0; !cli->json && i < json_array_size(findings); i++)
        print_finding(json_array_get(findings, i));
    cli->exit_code = kq_findings_have_problem(findings) ? KQ_EXIT_FAILED : KQ_EXIT_OK;
    return true;
}

const kq_verb kq_verb_doctor = {
    .name = "doctor",
    .usage = "",
    .summary = "Check this host's driver, devices, libraries and disk",
    .details = "Says what to do about each finding, and leaves nothing behind. The exit code is 1\n"
               "  for a problem, and 0 for mere warnings.",
    .example = "kernq doctor --dir /var/lib/kernq",
    .options = {kq_device_name_options, kq_device_tuning_options},
    .run = run,
};
