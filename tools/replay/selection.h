/* Which finished jobs a command is about. */
#pragma once

#include "common/status.h"
#include "kernels/pipeline.h"
#include "tools/cli/cli.h"

/* Zeros select everything. */
typedef struct {
    uint64_t first_id;
    uint64_t last_id;
    const char *stream;
    const char *pipeline; /* NAME, or NAME@VERSION with any start of the version */
    kq_status status;
    int64_t since_us; /* on the wall clock, of the outcome */
    int64_t until_us;
} kq_selection;

extern const kq_option kq_selection_options[];

/* The one that those options describe. */
bool kq_selection_read(const kq_cli *cli, kq_selection *selection, kq_error *err);

/* The id if it names only one, or else 0. */
static inline uint64_t kq_selection_job(const kq_selection *selection)
{
    return selection->first_id == selection->last_id ? selection->first_id : 0;
}

bool kq_selection_is_everything(const kq_selection *selection);

/* A job is selected if both hold. The first needs only its last event. */
bool kq_selection_takes_outcome(const kq_selection *selection, uint64_t id, uint64_t status,
                                int64_t wall_us);
bool kq_selection_takes_line(const kq_selection *selection, const kq_signature *signature,
                             kq_bytes stream);

/* Always false: KQ_ERR_NOT_FOUND, with the selection in words. */
bool kq_selection_refuse(const kq_selection *selection, kq_error *err);
