#include "tools/cli/print.h"
#include "tools/verbs/verbs.h"

static bool run(kq_cli *cli, kq_error *err)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    if (!kq_cli_parse_ids((const char *const *)cli->arguments, ids, err))
        return false;
    kq_collection list = kq_begin_array(kq_key(kq_cli_begin(cli, "retry"), "ids"));
    for (size_t i = 0; i < ids->len; i++)
        kq_pack_uint(kq_item(&list), g_array_index(ids, uint64_t, i));
    json_auto_t *reply = kq_cli_ask_json(cli, err);
    if (!reply)
        return false;
    const json_t *new_ids = json_object_get(reply, "ids");
    if (cli->json)
        kq_print_json(reply);
    for (size_t i = 0; !cli->json && i < json_array_size(new_ids); i++)
        kq_print_line("%" JSON_INTEGER_FORMAT, json_integer_value(json_array_get(new_ids, i)));
    return true;
}

const kq_verb kq_verb_retry = {
    .name = "retry",
    .usage = "ID...",
    .min_arguments = 1,
    .max_arguments = KQ_ANY_NUMBER,
    .summary = "Queue failed, cancelled or expired jobs again, and print the new ids",
    .example = "kernq retry 42",
    .run = run,
};
