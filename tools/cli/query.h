/* Jobs chosen by filters. */
#pragma once

#include "tools/cli/cli.h"

/* The fields of the `jobs` request. Zero leaves one out. */
typedef struct {
    const char *statuses; /* with commas between them */
    const char *queue;
    const char *pipeline;
    const char *stream;
    const char *group;
    int64_t since_us;
    int64_t until_us;
    bool unretried;
    bool oldest_first;
    bool ids_only;
    bool brief;
    uint64_t limit;
    uint64_t cursor;
} kq_job_query;

extern const kq_option kq_filter_options[];
kq_job_query kq_cli_filters(void);

/* Visits each job, or id, up to the limit. Afterwards the cursor is 0 unless there may be more. A
 * visit may not make a request. */
typedef void kq_job_visitor(const kq_value *job, void *data);
bool kq_cli_list_jobs(kq_cli *cli, kq_job_query *query, kq_job_visitor *visit, void *data,
                      kq_error *err);

/* For commands that change jobs: --all and --yes. */
extern const kq_option kq_bulk_action_options[];

/* Asks whether to do that to so many jobs, unless --yes has said so. */
bool kq_cli_confirm(const char *action, size_t count, kq_error *err);

/* Appends to an array of uint64_t the ids among the arguments, or else those that match the
 * filters, once the user has agreed to `action` on that many. `defaults` gives the statuses, unless
 * --status does, and the order. */
bool kq_cli_select_jobs(kq_cli *cli, const char *action, kq_job_query defaults, GArray *ids,
                        kq_error *err);

/* Sends a request for each few thousand ids, and gathers the lists that the replies have under
 * `key`. */
json_t *kq_cli_act_on_jobs(kq_cli *cli, const char *op, const GArray *ids, const char *key,
                           kq_error *err);
