/* Looking at a queue through its folder, when its broker is down or as it was in the past. */
#pragma once

#include "tools/cli/cli.h"

extern const kq_option kq_horizon_options[]; /* --at */

/* From here on kq_cli_ask is answered from the folder, if --at was given or if the folder has a
 * journal and nothing listens on its socket. */
bool kq_cli_view_if_down(kq_cli *cli, kq_error *err);
