/* Results and states, on the terminal and in files. */
#pragma once

#include "tools/cli/cli.h"

/* --out, which the functions below obey. */
extern const kq_option kq_out_options[];
const char *kq_cli_out_dir(void); /* NULL if it was not given */

/* Saves the tensors that a reply has under `key` as OUT/NAME.npy, or without --out shows their
 * values. With --json that adds them to `report` and prints it; otherwise it prints a table. */
bool kq_cli_show_tensors_in(kq_cli *cli, const kq_value *reply, json_t *report, const char *key,
                            kq_error *err);

typedef struct {
    kernq_result *items;
    size_t count;
    msgpack_zone *zone;
} kq_cli_results;

/* Fetches as many of the first results as fit in a reply. Clear them also after a failure. */
bool kq_cli_fetch_results(kq_cli *cli, const uint64_t *ids, size_t count, uint64_t wait_ms,
                          kq_cli_results *results, kq_error *err);
void kq_cli_clear_results(kq_cli_results *results);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_cli_results, kq_cli_clear_results)

/* "job 42 is failed: ...". Release with g_free. */
char *kq_result_in_words(const kernq_result *result);

/* Prints it whatever its status, and saves its outputs if --out was given. */
bool kq_cli_print_result(kq_cli *cli, const kernq_result *result, kq_error *err);

/* Waits for a job and shows its result. Fails if the job is unknown or ended other than done, and
 * if it is unfinished though it was waited for or is to be saved. */
bool kq_cli_show_result(kq_cli *cli, uint64_t id, uint64_t wait_ms, kq_error *err);
