#include "client/convert.h"
#include "tools/cli/inputs.h"
#include "tools/cli/offline.h"
#include "tools/cli/print.h"
#include "tools/cli/results.h"
#include "tools/verbs/verbs.h"

#define DEFAULT_LIMIT 1000
#define PAGE_STREAMS 1000

static uint64_t limit = DEFAULT_LIMIT;

static const kq_option list_options[] = {
    {"limit", KQ_OPTION_COUNT, &limit, "N", "List at most this many (1000)"},
    {0},
};

static const kq_column columns[] = {
    {"pipeline", "pipeline"},
    {"stream", "stream"},
    {"position", "position", KQ_CELL_NUMBER},
    {"snapshot", "snapshot_position", KQ_CELL_NUMBER},
    {"lag", "lag", KQ_CELL_NUMBER},
    {"digest", "digest"},
    {"owner", "owner"},
    {"reason", "reason"},
    {0},
};

/* Leaves the cursor in the broker's reply if there are more. */
static bool fetch_streams(kq_cli *cli, json_t *streams, const kq_value **cursor, kq_error *err)
{
    do {
        kq_collection *request = kq_cli_begin(cli, "streams");
        kq_pack_uint(kq_key(request, "limit"), MIN(limit - json_array_size(streams), PAGE_STREAMS));
        if (cli->argument_count > 0)
            kq_pack_string(kq_key(request, "pipeline"), cli->arguments[0]);
        if (*cursor)
            kq_pack_object(kq_key(request, "cursor"), *cursor);
        const kq_value *reply = kq_cli_ask(cli, err);
        if (!reply)
            return false;
        json_auto_t *page = kq_json_of_value(reply);
        json_array_extend(streams, json_object_get(page, "streams"));
        *cursor = kq_value_find(reply, "cursor");
    } while (*cursor && json_array_size(streams) < limit);
    return true;
}

static bool list(kq_cli *cli, kq_error *err)
{
    json_auto_t *streams = json_array();
    const kq_value *cursor = NULL;
    if (!fetch_streams(cli, streams, &cursor, err))
        return false;
    json_auto_t *report = json_pack("{s:O, s:b}", "streams", streams, "more", cursor != NULL);
    if (cli->json)
        kq_print_json(report);
    else if (json_array_size(streams) == 0)
        kq_print_line("no streams");
    else
        kq_print_table(columns, streams);
    if (cursor && !cli->json)
        kq_print_note("there may be more; raise --limit to see them");
    return true;
}

static kq_collection *begin_for_stream(kq_cli *cli, const char *op)
{
    kq_collection *request = kq_cli_begin(cli, op);
    kq_pack_string(kq_key(request, "pipeline"), cli->arguments[0]);
    kq_pack_string(kq_key(request, "stream"), cli->arguments[1]);
    return request;
}

static bool ask_and_print(kq_cli *cli, kq_error *err)
{
    json_auto_t *stream = kq_cli_ask_json(cli, err);
    if (!stream)
        return false;
    if (cli->json)
        kq_print_json(stream);
    else
        kq_print_record(columns, stream);
    return true;
}

static bool act(kq_cli *cli, const char *op, kq_error *err)
{
    begin_for_stream(cli, op);
    return ask_and_print(cli, err);
}

static bool show(kq_cli *cli, kq_error *err)
{
    return act(cli, "stream", err);
}

static bool reset(kq_cli *cli, kq_error *err)
{
    return act(cli, "reset_stream", err);
}

static bool adopt(kq_cli *cli, kq_error *err)
{
    return act(cli, "adopt_stream", err);
}

static bool close_stream(kq_cli *cli, kq_error *err)
{
    return act(cli, "close_stream", err);
}

static bool get(kq_cli *cli, kq_error *err)
{
    begin_for_stream(cli, "get_state");
    const kq_value *reply = kq_cli_ask(cli, err);
    if (!reply)
        return false;
    json_auto_t *report =
        json_pack("{s:o, s:o}", "position", kq_json_of_value(kq_value_find(reply, "position")),
                  "digest", kq_json_of_value(kq_value_find(reply, "digest")));
    if (!cli->json)
        kq_print_record(columns, report);
    return kq_cli_show_tensors_in(cli, reply, report, "state", err);
}

static bool set(kq_cli *cli, kq_error *err)
{
    g_auto(kq_cli_inputs) state = {0};
    if (!kq_cli_read_inputs(&state, cli->arguments + 2, err) ||
        !kq_cli_decode_sounds(&state, NULL, err))
        return false;
    kq_client_pack_inputs(kq_key(begin_for_stream(cli, "set_state"), "state"),
                          (const kernq_input *)state.items->data, state.items->len);
    return ask_and_print(cli, err);
}

#define ONE_STREAM .usage = "PIPELINE STREAM", .min_arguments = 2, .max_arguments = 2

const kq_verb kq_verb_streams = {
    .name = "streams",
    .usage = "[PIPELINE]",
    .max_arguments = 1,
    .summary = "List streams with their position, lag, owner and what blocks them",
    .details = "For one stream: kernq streams show|get|set|reset|adopt|close PIPELINE STREAM",
    .example = "kernq streams gru",
    .options = {list_options, kq_horizon_options},
    .works_offline = true,
    .run = list,
};

const kq_verb kq_verb_streams_show = {
    .name = "streams show",
    ONE_STREAM,
    .summary = "Show one stream",
    .example = "kernq streams show gru user-17",
    .works_offline = true,
    .run = show,
};

const kq_verb kq_verb_streams_get = {
    .name = "streams get",
    ONE_STREAM,
    .summary = "Print or save a stream's state",
    .example = "kernq streams get gru user-17 --out state",
    .options = {kq_out_options},
    .run = get,
};

const kq_verb kq_verb_streams_set = {
    .name = "streams set",
    .usage = "PIPELINE STREAM NAME=FILE.npy|NUMBER ...",
    .min_arguments = 3,
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Replace a stream's state, or start a stream from one",
    .example = "kernq streams set gru user-17 h=state/h.npy",
    .run = set,
};

const kq_verb kq_verb_streams_reset = {
    .name = "streams reset",
    ONE_STREAM,
    .summary = "Put a stream back to its initial state",
    .example = "kernq streams reset gru user-17",
    .run = reset,
};

const kq_verb kq_verb_streams_adopt = {
    .name = "streams adopt",
    ONE_STREAM,
    .summary = "Let a blocked stream go on with the state that any worker rebuilds",
    .example = "kernq streams adopt gru user-17",
    .run = adopt,
};

const kq_verb kq_verb_streams_close = {
    .name = "streams close",
    ONE_STREAM,
    .summary = "Forget a stream that has no unfinished jobs",
    .example = "kernq streams close gru user-17",
    .run = close_stream,
};
