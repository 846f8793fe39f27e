#include <stdio.h>
#include <unistd.h>

#include "tools/cli/print.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

static void announce(void *data)
{
    const kq_cli *cli = data;
    json_auto_t *report =
        json_pack("{s:o, s:i}", "endpoint", kq_json_of_text(cli->endpoint), "pid", getpid());
    if (cli->json)
        kq_print_json(report);
    else
        kq_print_line("listening on %s", cli->endpoint);
    fflush(stdout);
}

static bool run(kq_cli *cli, kq_error *err)
{
    kq_server_options options = kq_settings_broker();
    options.dir = cli->dir;
    options.on_ready = announce;
    options.data = cli;
    kq_cli_use_own_broker(cli);
    kq_settings_start_log("broker");
    return kq_server_run(&options, err);
}

const kq_verb kq_verb_broker = {
    .name = "broker",
    .usage = "",
    .summary = "Serve the queue in a data folder",
    .details = "Prints one line once it listens, and stops at SIGTERM or SIGINT.",
    .example = "kernq broker --dir /var/lib/kernq --max-jobs 1000000",
    .options = {kq_broker_options, kq_log_options},
    .run = run,
};
