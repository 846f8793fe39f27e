#include "tools/cli/children.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

#define WORKER_OPTIONS kq_worker_limit_options, kq_device_tuning_options, kq_log_options

static bool supervise(kq_cli *cli, kq_error *err)
{
    g_auto(GStrv) devices = kq_settings_devices(err);
    if (!devices)
        return false;
    kq_worker_options options = kq_settings_worker();
    if (!kq_contact_init(&options.contact, cli->endpoint, kq_settings_security(), err))
        return false;
    options.device.name = devices[0];

    g_autoptr(GStrvBuilder) builder =
        kq_child_command("executor", (const kq_option *const[]){WORKER_OPTIONS, NULL});
    g_strv_builder_add_many(builder, "--device", devices[0], "--connect", cli->endpoint, NULL);
    g_auto(GStrv) executor = g_strv_builder_end(builder);
    kq_settings_start_log("worker");
    return kq_supervisor_run(&options, executor, err);
}

static bool execute(kq_cli *cli, kq_error *err)
{
    kq_worker_options options = kq_settings_worker();
    if (!options.device.name)
        return kq_fail(err, KQ_ERR_INVALID, "only `kernq worker` starts an executor");
    if (!kq_contact_init(&options.contact, cli->endpoint, kq_settings_security(), err))
        return false;
    kq_settings_start_log("executor");
    cli->exit_code = kq_executor_run(&options);
    return true;
}

const kq_verb kq_verb_worker = {
    .name = "worker",
    .usage = "",
    .summary = "Run jobs on one device",
    .details = "The device \"auto\" is the first GPU, or else the CPU. SIGTERM or SIGINT drains\n"
               "  the worker, and a second signal stops it at once.",
    .example = "kernq worker --device cuda:1 --max-batch 256",
    .options = {kq_device_name_options, WORKER_OPTIONS},
    .run = supervise,
};

const kq_verb kq_verb_executor = {
    .name = "executor",
    .usage = "",
    .example = "kernq worker",
    .options = {kq_device_name_options, WORKER_OPTIONS},
    .run = execute,
};
