#include "tools/cli/query.h"

#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "tools/cli/print.h"
#include "tools/cli/progress.h"

enum {
    JOBS_PER_REQUEST = 4096 /* few enough that other clients do not notice */
};

static kq_job_query filters;
static bool takes_all;
static bool is_confirmed;

const kq_option kq_filter_options[] = {
    {"status", KQ_OPTION_TEXT, &filters.statuses, "STATUS", "Such as failed, or queued,running"},
    {"queue", KQ_OPTION_TEXT, &filters.queue, "QUEUE", "Only the jobs of this queue"},
    {"pipeline", KQ_OPTION_TEXT, &filters.pipeline, "PIPELINE", "Of this NAME or NAME@VERSION"},
    {"stream", KQ_OPTION_TEXT, &filters.stream, "NAME", "Of the streams of this name"},
    {"group", KQ_OPTION_TEXT, &filters.group, "LABEL", "Of this group"},
    {"since", KQ_OPTION_TIME, &filters.since_us, "TIME", "Accepted since, as in 10m or 14:05"},
    {"until", KQ_OPTION_TIME, &filters.until_us, "TIME", "Accepted until"},
    {0},
};

const kq_option kq_bulk_action_options[] = {
    {"all", KQ_OPTION_FLAG, &takes_all, NULL, "Choose jobs with no filter"},
    {"yes", KQ_OPTION_FLAG, &is_confirmed, NULL, "Do not ask first"},
    {0},
};

kq_job_query kq_cli_filters(void)
{
    return filters;
}

static void pack_statuses(kq_buffer *out, const char *statuses)
{
    g_auto(GStrv) names = g_strsplit(statuses, ",", -1);
    kq_collection list = kq_begin_array(out);
    for (char **name = names; *name; name++)
        kq_pack_string(kq_item(&list), g_strstrip(*name));
}

static void pack_query(kq_collection *request, const kq_job_query *query, uint64_t limit)
{
    if (query->statuses)
        pack_statuses(kq_key(request, "status"), query->statuses);
    kq_put_text(request, "queue", kq_text(query->queue));
    kq_put_text(request, "pipeline", kq_text(query->pipeline));
    kq_put_text(request, "stream", kq_text(query->stream));
    kq_put_text(request, "group", kq_text(query->group));
    kq_put_nonzero(request, "since_ms", query->since_us / KQ_MS);
    if (query->until_us)
        kq_pack_int(kq_key(request, "until_ms"), query->until_us / KQ_MS);
    kq_pack_bool(kq_key(request, "unretried"), query->unretried);
    kq_pack_bool(kq_key(request, "oldest_first"), query->oldest_first);
    kq_pack_bool(kq_key(request, "ids_only"), query->ids_only);
    kq_pack_bool(kq_key(request, "brief"), query->brief);
    kq_pack_uint(kq_key(request, "limit"), limit);
    kq_put_nonzero(request, "cursor", query->cursor);
}

bool kq_cli_list_jobs(kq_cli *cli, kq_job_query *query, kq_job_visitor *visit, void *data,
                      kq_error *err)
{
    uint64_t left = query->limit ? query->limit : UINT64_MAX;
    do {
        pack_query(kq_cli_begin(cli, "jobs"), query, MIN(left, JOBS_PER_REQUEST));
        const kq_value *reply = kq_cli_ask(cli, err);
        if (!reply)
            return false;
        kq_list jobs = kq_cli_list_in(reply, query->ids_only ? "ids" : "jobs");
        for (size_t i = 0; i < jobs.count; i++)
            visit(&jobs.items[i], data);
        left -= jobs.count;
        query->cursor = kq_cli_number_in(reply, "cursor");
    } while (query->cursor && left > 0);
    return true;
}

bool kq_cli_confirm(const char *action, size_t count, kq_error *err)
{
    char answer[16];
    const char *noun = count == 1 ? "job" : "jobs";
    if (is_confirmed)
        return true;
    if (!isatty(STDIN_FILENO))
        return kq_fail(err, KQ_ERR_INVALID, "this would %s %zu %s; add --yes to go ahead", action,
                       count, noun);
    fprintf(stderr, "This will %s %zu %s. Go ahead? [y/N] ", action, count, noun);
    return (fgets(answer, sizeof answer, stdin) && g_ascii_tolower(*answer) == 'y') ||
           kq_fail(err, KQ_ERR_INVALID, "nothing was changed");
}

static void append_id(const kq_value *id, void *ids)
{
    g_array_append_val(ids, id->via.u64);
}

bool kq_cli_select_jobs(kq_cli *cli, const char *action, kq_job_query defaults, GArray *ids,
                        kq_error *err)
{
    kq_job_query query = filters;
    bool is_filtered = takes_all || query.statuses || query.queue || query.pipeline ||
                       query.stream || query.group || query.since_us || query.until_us;
    if (is_filtered == (cli->argument_count > 0))
        return kq_fail(err, KQ_ERR_INVALID,
                       "give either the ids of the jobs to %s, or filters such as --queue or --all",
                       action);
    if (!is_filtered)
        return kq_cli_parse_ids((const char *const *)cli->arguments, ids, err);
    query.statuses = query.statuses ? query.statuses : defaults.statuses;
    query.unretried = defaults.unretried;
    query.oldest_first = defaults.oldest_first;
    query.ids_only = true;
    return kq_cli_list_jobs(cli, &query, append_id, ids, err) &&
           (ids->len == 0 || kq_cli_confirm(action, ids->len, err));
}

/* Of a result, only what became of the job is kept: there may be millions. */
static json_t *keep(const kq_cli *cli, const kq_value *item)
{
    if (item->type == MSGPACK_OBJECT_MAP && cli->argument_count == 0)
        return kq_json_of_value(kq_value_find(item, "status"));
    json_t *json = kq_json_of_value(item);
    json_object_del(json, "outputs");
    return json;
}

json_t *kq_cli_act_on_jobs(kq_cli *cli, const char *op, const GArray *ids, const char *key,
                           kq_error *err)
{
    g_auto(kq_progress) progress = kq_progress_begin("jobs", ids->len);
    json_auto_t *answers = json_array();
    for (size_t done = 0; done < ids->len; done = json_array_size(answers)) {
        kq_pack_ids(kq_key(kq_cli_begin(cli, op), "ids"), &g_array_index(ids, uint64_t, done),
                    MIN(ids->len - done, JOBS_PER_REQUEST));
        const kq_value *reply = kq_cli_ask(cli, err);
        if (!reply)
            return NULL;
        kq_list items = kq_cli_list_in(reply, key);
        for (size_t i = 0; i < items.count; i++)
            json_array_append_new(answers, keep(cli, &items.items[i]));
        kq_progress_set(&progress, json_array_size(answers));
    }
    return json_incref(answers);
}
