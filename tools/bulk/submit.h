/* Many jobs from one command. Each has the key GROUP/ROW, so repeating the command adds none twice.
 */
#pragma once

#include "tools/cli/cli.h"

extern const kq_option kq_bulk_submit_options[]; /* --rows and --jsonl */

/* Whether those options, or a folder among the inputs, ask for more than one job. */
bool kq_bulk_is_wanted(const kq_cli *cli);

bool kq_bulk_submit(kq_cli *cli, kq_error *err);
