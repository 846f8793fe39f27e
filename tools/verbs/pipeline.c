#include <stdio.h>

#include "tools/cli/pipelines.h"
#include "tools/cli/print.h"
#include "tools/verbs/verbs.h"

static kq_package_options package_options;
static bool stays_inactive;

static const kq_option add_options[] = {
    {"name", KQ_OPTION_TEXT, &package_options.name, "NAME", "Use this name instead of the file's"},
    {"dim", KQ_OPTION_TEXTS, &package_options.dims, "DIM=N",
     "Set a dimension's maximum; may be repeated"},
    {"pad", KQ_OPTION_TEXTS, &package_options.pads, "DIM=N",
     "Pad a dimension with zeros to a multiple; may be repeated"},
    {"state", KQ_OPTION_TEXTS, &package_options.states, "IN=OUT",
     "Feed an ONNX model's output back as stream state; may be repeated"},
    {"tf32", KQ_OPTION_FLAG, &package_options.allows_tf32, NULL, "Let float32 products use TF32"},
    {"no-activate", KQ_OPTION_FLAG, &stays_inactive, NULL, "Leave the active version as it is"},
    {0},
};

static const kq_column version_columns[] = {
    {"name", "name"},
    {"version", "version", KQ_CELL_VERSION},
    {"active", "active"},
    {"added", "added_ms", KQ_CELL_DATE_MS},
    {"weights", "weights_bytes", KQ_CELL_BYTES},
    {0},
};

static const kq_column overview_columns[] = {
    {"name", "name"},
    {"version", "version"},
    {"active", "active"},
    {"dims", "dims"},
    {"outputs", "outputs"},
    {"steps", "steps"},
    {0},
};

static const kq_column input_columns[] = {
    {"input", "name"}, {"dtype", "dtype"}, {"shape", "shape"}, {"default", "default"}, {0},
};

static const kq_column state_columns[] = {
    {"state", "name"}, {"dtype", "dtype"}, {"shape", "shape"},
    {"init", "init"},  {"next", "next"},   {0},
};

static void print_version(const kq_cli *cli, const json_t *id)
{
    if (cli->json)
        kq_print_json(id);
    else
        kq_print_line("%s@%.*s", json_string_value(json_object_get(id, "name")), KQ_SHORT_VERSION,
                      json_string_value(json_object_get(id, "version")));
}

static bool add(kq_cli *cli, kq_error *err)
{
    g_auto(kq_package) package = {0};
    kernq_pipeline_id added;
    if (!kq_cli_read_package(&package, cli->arguments[0], &package_options, err) ||
        !kq_cli_add_package(cli, &package, !stays_inactive, &added, err))
        return false;
    json_auto_t *id = json_pack("{s:s, s:s}", "name", added.name, "version", added.version);
    print_version(cli, id);
    return true;
}

static bool use(kq_cli *cli, kq_error *err)
{
    kq_pack_string(kq_key(kq_cli_begin(cli, "use_pipeline"), "pipeline"), cli->arguments[0]);
    json_auto_t *id = kq_cli_ask_json(cli, err);
    if (id)
        print_version(cli, id);
    return id != NULL;
}

static bool list(kq_cli *cli, kq_error *err)
{
    kq_cli_begin(cli, "pipelines");
    json_auto_t *reply = kq_cli_ask_json(cli, err);
    if (!reply)
        return false;
    const json_t *versions = json_object_get(reply, "pipelines");
    if (cli->json)
        kq_print_json(reply);
    else if (json_array_size(versions) == 0)
        kq_print_line("no pipelines; `kernq pipeline add` adds one");
    else
        kq_print_table(version_columns, versions);
    return true;
}

static void print_ports(const kq_column *columns, json_t *ports)
{
    if (json_object_size(ports) > 0)
        putchar('\n');
    kq_print_named_rows(columns, ports);
}

static void print_definition(json_t *found)
{
    json_t *definition = json_object_get(found, "definition");
    size_t step_count = json_array_size(json_object_get(definition, "steps"));
    json_object_update_missing(found, definition);
    json_object_set_new(found, "steps", json_integer((json_int_t)step_count));
    kq_print_record(overview_columns, found);
    print_ports(input_columns, json_object_get(definition, "inputs"));
    print_ports(state_columns, json_object_get(definition, "state"));
}

static bool show(kq_cli *cli, kq_error *err)
{
    json_auto_t *found = kq_cli_fetch_pipeline(cli, cli->arguments[0], err);
    if (!found)
        return false;
    if (cli->json)
        kq_print_json(found);
    else
        print_definition(found);
    return true;
}

const kq_verb kq_verb_pipeline_add = {
    .name = "pipeline add",
    .usage = "FILE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Store a pipeline and make it its name's active version",
    .example = "kernq pipeline add logmel.json --dim n=160000",
    .options = {add_options},
    .run = add,
};

const kq_verb kq_verb_pipeline_use = {
    .name = "pipeline use",
    .usage = "NAME@VERSION",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Make a stored version the active one",
    .example = "kernq pipeline use score@3fa2",
    .run = use,
};

const kq_verb kq_verb_pipeline_list = {
    .name = "pipeline list",
    .usage = "",
    .summary = "List the stored versions",
    .example = "kernq pipeline list",
    .works_offline = true,
    .run = list,
};

const kq_verb kq_verb_pipeline_show = {
    .name = "pipeline show",
    .usage = "NAME[@VERSION]",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Show what a pipeline takes and gives",
    .details = "With --json, the whole definition.",
    .example = "kernq pipeline show score",
    .works_offline = true,
    .run = show,
};
