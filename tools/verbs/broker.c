#include <stdio.h>
#include <unistd.h>

#include "common/log.h"
#include "common/process.h"
#include "tools/cli/print.h"
#include "tools/cli/settings.h"
#include "tools/monitor/http.h"
#include "tools/verbs/verbs.h"

static kq_http *http;

static void announce(void *data, const char *tcp_endpoint)
{
    const kq_cli *cli = data;
    json_auto_t *report =
        json_pack("{s:o, s:i, s:s*, s:s*}", "endpoint", kq_json_of_text(cli->endpoint), "pid",
                  getpid(), "http", http ? kq_http_url(http) : NULL, "tcp", tcp_endpoint);
    if (http) {
        kq_http_start(http, cli->endpoint, cli->dir);
        kq_log(KQ_INFO, "serving /metrics and /health on %s", kq_http_url(http));
    }
    if (cli->json)
        kq_print_json(report);
    else
        kq_print_line("listening on %s%s%s", cli->endpoint, tcp_endpoint ? " and " : "",
                      tcp_endpoint ? tcp_endpoint : "");
    fflush(stdout);
    kq_service_report_ready();
}

static bool run(kq_cli *cli, kq_error *err)
{
    kq_server_options options = kq_settings_broker();
    options.dir = cli->dir;
    options.on_ready = announce;
    options.data = cli;
    if (!kq_settings_retention(&options.retention, err))
        return false;
    kq_cli_use_own_broker(cli);
    kq_settings_start_log("broker");
    if (kq_settings_http() && !(http = kq_http_open(kq_settings_http(), err)))
        return kq_fail_in(err, "--http");
    bool ok = kq_server_run(&options, err);
    kq_http_close(http);
    return ok;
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
