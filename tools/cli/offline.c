#include "tools/cli/offline.h"

#include "common/clock.h"
#include "tools/cli/local.h"
#include "tools/cli/print.h"
#include "tools/cli/times.h"

static const char *moment;

const kq_option kq_horizon_options[] = {
    {"at", KQ_OPTION_TEXT, &moment, "TIME|EVENT", "As it was then, or after that event of the log"},
    {0},
};

static bool view_past(kq_cli *cli, kq_error *err)
{
    kq_horizon horizon = {0};
    if (cli->given_endpoint)
        return kq_fail(err, KQ_ERR_INVALID, "--at reads a data folder; give --dir, not --connect");
    if (!kq_options_parse_count(moment, 1, 0, &horizon.event, err) &&
        !kq_parse_time(moment, kq_wall_us(), &horizon.wall_us, err))
        return kq_fail_in(err, "--at");
    if (horizon.event && kq_address_block(horizon.event) < KQ_FIRST_BLOCK)
        return kq_fail(err, KQ_ERR_INVALID,
                       "--at: %s is no event's number; `kernq log` lists them, and a time needs a "
                       "unit or a colon",
                       moment);
    cli->viewer = kq_viewer_open(cli->dir, horizon, err);
    return cli->viewer != NULL;
}

bool kq_cli_view_if_down(kq_cli *cli, kq_error *err)
{
    if (moment)
        return view_past(cli, err);
    g_autofree char *journal = g_build_filename(cli->dir, "journal", NULL);
    if (!kq_cli_has_own_endpoint(cli) || !g_file_test(journal, G_FILE_TEST_IS_DIR) ||
        kq_is_listening(cli->endpoint))
        return true;
    kq_print_note("no broker at %s, so this is read from the folder", cli->endpoint);
    cli->viewer = kq_viewer_open(cli->dir, (kq_horizon){0}, err);
    return cli->viewer != NULL;
}
