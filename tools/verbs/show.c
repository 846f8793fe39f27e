#include <stdio.h>

#include "tools/cli/offline.h"
#include "tools/cli/print.h"
#include "tools/cli/results.h"
#include "tools/verbs/verbs.h"

static bool shows_inputs;

static const kq_option options[] = {
    {"inputs", KQ_OPTION_FLAG, &shows_inputs, NULL, "Show its inputs instead; --out saves them"},
    {0},
};

static const kq_column job_columns[] = {
    {"job", "id"},
    {"status", "status"},
    {"reason", "reason"},
    {"error", "error"},
    {"ahead", "ahead"},
    {"in stream", "ahead_in_stream"},
    {"elapsed", "elapsed_ms", KQ_CELL_SPAN_MS},
    {"attempts", "attempts_of_all"},
    {"pipeline", "pipeline"},
    {"version", "version", KQ_CELL_VERSION},
    {"queue", "queue"},
    {"priority", "priority"},
    {"stream", "stream"},
    {"group", "group"},
    {"key", "key"},
    {"after", "after"},
    {"retry of", "retry_of"},
    {"retried as", "retried_as"},
    {"delay", "delay_ms", KQ_CELL_SPAN_MS},
    {"deadline", "deadline_ms", KQ_CELL_SPAN_MS},
    {"run limit", "timeout_ms", KQ_CELL_SPAN_MS},
    {"seed", "seed"},
    {"inputs", "input_bytes", KQ_CELL_BYTES},
    {"outputs", "output_bytes", KQ_CELL_BYTES},
    {"digest", "digest"},
    {"platform", "platform"},
    {0},
};

static const kq_column timeline_columns[] = {
    {"time", "at_ms", KQ_CELL_TIME_MS},
    {"what", "type"},
    {"worker", "worker"},
    {"batch", "batch", KQ_CELL_NUMBER},
    {"waited", "waited_ms", KQ_CELL_SPAN_MS},
    {"took", "took_ms", KQ_CELL_SPAN_MS},
    {"device time", "device_ms", KQ_CELL_SPAN_MS},
    {"cause", "cause"},
    {0},
};

static void spell_out(json_t *job, const char *key, const char *words)
{
    if (json_object_get(job, key))
        json_object_set_new(job, key, json_sprintf("%.0f %s", kq_number_at(job, key), words));
}

static void print_job(json_t *job)
{
    json_t *timeline = json_object_get(job, "timeline");
    json_t *last = json_array_get(timeline, json_array_size(timeline) - 1);
    if (json_object_get(last, "status")) {
        json_object_set(last, "type", json_object_get(last, "status"));
        json_object_del(last, "cause"); /* it is the job's error */
    }
    json_object_set_new(job, "attempts_of_all",
                        json_sprintf("%.0f of %.0f", kq_number_at(job, "attempts"),
                                     kq_number_at(job, "max_attempts")));
    spell_out(job, "ahead", "in its queue go first");
    spell_out(job, "ahead_in_stream", "go first");
    kq_print_record(job_columns, job);
    putchar('\n');
    kq_print_table(timeline_columns, timeline);
}

static bool show_inputs(kq_cli *cli, uint64_t id, kq_error *err)
{
    kq_pack_uint(kq_key(kq_cli_begin(cli, "inputs"), "id"), id);
    const kq_value *reply = kq_cli_ask(cli, err);
    json_auto_t *report = json_pack("{s:o}", "id", kq_json_of_number(id, true));
    return reply && kq_cli_show_tensors_in(cli, reply, report, "inputs", err);
}

static bool run(kq_cli *cli, kq_error *err)
{
    uint64_t id;
    if (!kq_options_parse_count(cli->arguments[0], 1, 0, &id, err))
        return kq_fail_in(err, "job id");
    if (shows_inputs || kq_cli_out_dir())
        return show_inputs(cli, id, err);
    kq_pack_uint(kq_key(kq_cli_begin(cli, "job"), "id"), id);
    json_auto_t *reply = kq_cli_ask_json(cli, err);
    json_t *job = json_object_get(reply, "job");
    if (!job)
        return false;
    if (cli->json)
        kq_print_json(job);
    else
        print_job(job);
    return true;
}

const kq_verb kq_verb_show = {
    .name = "show",
    .usage = "ID",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Show a job's timeline, why it waits and its place in line",
    .example = "kernq show 42",
    .options = {options, kq_out_options, kq_horizon_options},
    .works_offline = true,
    .run = run,
};
