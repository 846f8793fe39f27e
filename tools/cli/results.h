/* Results and states, on the terminal and in files. */
#pragma once

#include "tools/cli/cli.h"

/* --out, which the functions below obey. */
extern const kq_option kq_out_options[];

/* Saves the tensors as OUT/NAME.npy, or without --out shows their values. With --json that adds
 * them to `report` under `key` and prints the report; otherwise it prints a table. */
bool kq_cli_show_tensors(kq_cli *cli, const kernq_output *tensors, size_t count, json_t *report,
                         const char *key, kq_error *err);

/* All of a result but its outputs. */
json_t *kq_json_of_result(const kernq_result *result);

/* Waits for a job and shows its result. Fails if the job is unknown or ended other than done, and
 * if it is unfinished though it was waited for or is to be saved. */
bool kq_cli_show_result(kq_cli *cli, uint64_t id, uint64_t wait_ms, kq_error *err);
