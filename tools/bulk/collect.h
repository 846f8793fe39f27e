/* The results of a group, in the order submitted. A retry takes the place of the job that it
 * repeats. */
#pragma once

#include "tools/cli/cli.h"

typedef struct {
    const char *group;
    const char *pipeline; /* may be NULL if the group has only one */
    bool splits;          /* a folder for each job under --out, in place of stacked files */
    uint64_t wait_ms;
} kq_collect_options;

/* Shows the results, or saves them under --out. Fails unless every job is done. */
bool kq_bulk_collect(kq_cli *cli, const kq_collect_options *options, kq_error *err);
