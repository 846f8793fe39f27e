#include <stdio.h>

#include "common/clock.h"
#include "tools/cli/overview.h"
#include "tools/monitor/rates.h"
#include "tools/monitor/screen.h"
#include "tools/verbs/verbs.h"

enum {
    KEPT_SAMPLES = 512, /* more than a terminal is wide */
    PATIENCE_MS = 1000,
    MAX_INTERVAL_MS = 3600 * 1000
};

static uint64_t interval_ms = 1000;
static uint64_t sample_count;

static const kq_option options[] = {
    {"interval-ms", KQ_OPTION_COUNT, &interval_ms, "N", "Time between samples (1000)",
     MAX_INTERVAL_MS},
    {"samples", KQ_OPTION_COUNT, &sample_count, "N", "Stop after this many"},
    {0},
};

/* Replaces `*latest` and gives the rates since. False, with both as they were, if there is no
 * answer. */
static bool take_sample(kq_cli *cli, json_t **latest, json_t **rates, kq_error *err)
{
    kq_cli_begin(cli, "meters");
    json_t *meters = kq_cli_ask_json(cli, err);
    if (!meters)
        return false;
    *rates = kq_rates_between(*latest, meters);
    kq_overview_annotate(meters);
    json_decref(*latest);
    *latest = meters;
    return true;
}

static bool print_samples(kq_cli *cli, json_t **latest, kq_error *err)
{
    for (uint64_t count = 0; count < sample_count && fflush(stdout) == 0;) {
        json_auto_t *rates = NULL;
        g_usleep(interval_ms * KQ_MS);
        if (!take_sample(cli, latest, &rates, err))
            return false;
        if (rates)
            kq_print_rounded_json(rates);
        count += rates != NULL;
    }
    return true;
}

/* A broker that goes away is reported on the screen, and picked up again when it returns. */
static void watch(kq_cli *cli, json_t **latest)
{
    json_auto_t *history = json_array();
    kq_dashboard dashboard = {cli->endpoint, .status = *latest, .history = history};
    kq_error trouble;
    for (uint64_t count = 0; count < sample_count; count++) {
        json_t *rates = NULL;
        if (!kq_screen_show(&dashboard, kq_clock_us() + (int64_t)interval_ms * KQ_MS))
            break;
        dashboard.trouble = take_sample(cli, latest, &rates, &trouble) ? NULL : trouble.message;
        dashboard.status = *latest;
        json_array_append_new(history, rates ? rates : json_object());
        if (json_array_size(history) > KEPT_SAMPLES)
            json_array_remove(history, 0);
    }
    cli->exit_code = KQ_EXIT_OK;
}

static bool run(kq_cli *cli, kq_error *err)
{
    json_auto_t *latest = NULL;
    json_auto_t *no_rates = NULL;
    sample_count = sample_count ? sample_count : UINT64_MAX;
    cli->patience_ms = cli->json ? 0 : PATIENCE_MS;
    if (!take_sample(cli, &latest, &no_rates, err))
        return false;
    if (cli->json)
        return print_samples(cli, &latest, err);
    if (!kq_screen_open(err))
        return false;
    watch(cli, &latest);
    kq_screen_close();
    return true;
}

const kq_verb kq_verb_top = {
    .name = "top",
    .usage = "",
    .summary = "Watch rates, latency, depth, batches and GPU use live",
    .details = "With --json, prints a line of the same figures for each sample.",
    .example = "kernq top --interval-ms 250",
    .options = {options},
    .run = run,
};
