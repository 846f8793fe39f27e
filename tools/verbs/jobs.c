#include <inttypes.h>

#include "tools/cli/offline.h"
#include "tools/cli/overview.h"
#include "tools/cli/query.h"
#include "tools/verbs/verbs.h"

static uint64_t limit = 50;
static uint64_t first_id;
static bool oldest_first;

static const kq_option options[] = {
    {"limit", KQ_OPTION_COUNT, &limit, "N", "List at most this many (50)"},
    {"from", KQ_OPTION_COUNT, &first_id, "ID", "Start at this job, as for the next page"},
    {"oldest-first", KQ_OPTION_FLAG, &oldest_first, NULL, "List by rising id"},
    {0},
};

static const kq_column columns[] = {
    {"job", "id", KQ_CELL_NUMBER},
    {"status", "status"},
    {"pipeline", "pipeline"},
    {"queue", "queue"},
    {"stream", "stream"},
    {"group", "group"},
    {"priority", "priority", KQ_CELL_NUMBER},
    {"accepted", "accepted_ms", KQ_CELL_DATE_MS},
    {"elapsed", "elapsed_ms", KQ_CELL_SPAN_MS},
    {"attempts", "attempts", KQ_CELL_NUMBER},
    {"retried as", "retried_as", KQ_CELL_NUMBER},
    {"why", "why"},
    {0},
};

static void append_job(const kq_value *job, void *jobs)
{
    json_array_append_new(jobs, kq_json_of_value(job));
}

static void print_page(json_t *jobs, uint64_t next_id)
{
    size_t index;
    json_t *job;
    json_array_foreach (jobs, index, job)
        json_object_set(job, "why",
                        json_object_get(job, kq_text_at(job, "error") ? "error" : "reason"));
    kq_overview_print(columns, jobs);
    if (next_id)
        kq_print_note("there may be more; add --from %" PRIu64 " for the next page", next_id);
}

static bool run(kq_cli *cli, kq_error *err)
{
    json_t *jobs = json_array();
    json_auto_t *report = json_pack("{s:o}", "jobs", jobs);
    kq_job_query query = kq_cli_filters();
    query.limit = limit;
    query.cursor = first_id;
    query.oldest_first = oldest_first;
    if (!kq_cli_list_jobs(cli, &query, append_job, jobs, err))
        return false;
    if (query.cursor)
        json_object_set_new(report, "next", kq_json_of_number(query.cursor, true));
    if (cli->json)
        kq_print_json(report);
    else
        print_page(jobs, query.cursor);
    return true;
}

const kq_verb kq_verb_jobs = {
    .name = "jobs",
    .usage = "",
    .summary = "List jobs, newest first, with why each waits or failed",
    .example = "kernq jobs --status failed --since 1h",
    .options = {kq_filter_options, options, kq_horizon_options},
    .works_offline = true,
    .run = run,
};
