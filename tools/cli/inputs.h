/* Jobs as the command line describes them. */
#pragma once

#include "tools/cli/cli.h"

typedef struct {
    GArray *items;    /* of kernq_input */
    GPtrArray *owned; /* what they point to */
} kq_cli_inputs;

/* Reads arguments of the forms NAME=FILE.npy, NAME=NUMBER and NAME=@JOB:OUTPUT. Clear the
 * inputs also after a failure. */
bool kq_cli_read_inputs(kq_cli_inputs *inputs, char *const *arguments, kq_error *err);
void kq_cli_clear_inputs(kq_cli_inputs *inputs);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_cli_inputs, kq_cli_clear_inputs)

/* The fields of a job, as options. */
extern const kq_option kq_job_options[];

/* Submits the job that the options and `inputs` describe. */
bool kq_cli_submit(kq_cli *cli, const char *pipeline, const kq_cli_inputs *inputs, uint64_t *id,
                   kq_error *err);
