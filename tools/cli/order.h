/* Submitting jobs on the terms that the command's options set. */
#pragma once

#include "tools/cli/inputs.h"

/* The fields of a job, as options. */
extern const kq_option kq_job_options[];

typedef struct {
    kernq_batch batch; /* with no jobs */
    kernq_job job;     /* with no inputs */
} kq_cli_order;

/* `owner` keeps what the order points to. */
bool kq_cli_read_order(kq_cli_order *order, const char *pipeline, kq_cli_inputs *owner,
                       kq_error *err);

/* Adds to the error for which the job was refused how to convert its inputs, if that would help. */
void kq_cli_explain_dtypes(kq_cli *cli, const char *pipeline, const kernq_job *job, kq_error *err);

/* Submits the one job that the options and `inputs` describe. */
bool kq_cli_submit(kq_cli *cli, const char *pipeline, kq_cli_inputs *inputs, uint64_t *id,
                   kq_error *err);
