#include "common/limits.h"
#include "common/spelling.h"
#include "tools/cli/overview.h"
#include "tools/verbs/verbs.h"

static void print_queues(const kq_cli *cli, json_t *queues)
{
    json_auto_t *report = json_pack("{s:O}", "queues", queues);
    if (cli->json)
        kq_print_json(report);
    else
        kq_overview_print(kq_queue_columns, queues);
}

static bool change(kq_cli *cli, const char *queue, const char *field, kq_value value,
                   json_t *changed, kq_error *err)
{
    kq_collection *request = kq_cli_begin(cli, "set_queue");
    kq_pack_string(kq_key(request, "queue"), queue);
    kq_pack_object(kq_key(request, field), &value);
    return json_array_append_new(changed, kq_cli_ask_json(cli, err)) == 0;
}

static GStrv fetch_names(kq_cli *cli, kq_error *err)
{
    json_auto_t *status = kq_cli_fetch_status(cli, err);
    return status ? kq_names_in(json_object_get(status, "queues")) : NULL;
}

/* A queue may be paused before its first job, but a slip of the finger must not pass for that. */
static bool check_names(char **names, const char *const *known, bool pauses, kq_error *err)
{
    for (; *names; names++) {
        if (g_strv_contains(known, *names) || (pauses && !kq_nearest_name(*names, known)))
            continue;
        kq_refuse_name(*names, known, KQ_ERR_NOT_FOUND, err);
        return kq_fail(err, err->code, "queue: %s%s", err->message,
                       pauses ? "\n`kernq weight QUEUE 1` makes a new one" : "");
    }
    return true;
}

static bool set_paused(kq_cli *cli, bool pauses, kq_error *err)
{
    kq_value value = {MSGPACK_OBJECT_BOOLEAN, .via.boolean = pauses};
    json_auto_t *changed = json_array();
    g_auto(GStrv) known = fetch_names(cli, err);
    if (!known || !check_names(cli->arguments, (const char *const *)known, pauses, err))
        return false;
    char *only_default[] = {KQ_DEFAULT_QUEUE, NULL};
    char **names = cli->argument_count ? cli->arguments : *known ? known : only_default;
    for (; *names; names++)
        if (!change(cli, *names, "paused", value, changed, err))
            return false;
    print_queues(cli, changed);
    return true;
}

static bool pause_queues(kq_cli *cli, kq_error *err)
{
    return set_paused(cli, true, err);
}

static bool resume_queues(kq_cli *cli, kq_error *err)
{
    return set_paused(cli, false, err);
}

static bool set_weight(kq_cli *cli, kq_error *err)
{
    kq_value weight = {MSGPACK_OBJECT_POSITIVE_INTEGER};
    json_auto_t *changed = json_array();
    if (!kq_options_parse_count(cli->arguments[1], 1, 0, &weight.via.u64, err))
        return kq_fail_in(err, "weight");
    if (!change(cli, cli->arguments[0], "weight", weight, changed, err))
        return false;
    print_queues(cli, changed);
    return true;
}

const kq_verb kq_verb_pause = {
    .name = "pause",
    .usage = "[QUEUE...]",
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Start no more jobs of these queues, or of all that there are",
    .details = "Running jobs finish, and new ones are still accepted. It lasts across restarts.",
    .example = "kernq pause nightly",
    .run = pause_queues,
};

const kq_verb kq_verb_resume = {
    .name = "resume",
    .usage = "[QUEUE...]",
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Let these queues, or all, run again",
    .example = "kernq resume nightly",
    .run = resume_queues,
};

const kq_verb kq_verb_weight = {
    .name = "weight",
    .usage = "QUEUE N",
    .min_arguments = 2,
    .max_arguments = 2,
    .summary = "Set a queue's share of device time, from 1 to 1000",
    .details = "Makes the queue if it is new.",
    .example = "kernq weight live 10",
    .run = set_weight,
};
