/* The keys that may connect over TCP. A secret key is made here, and goes only into its file. */
#include <fcntl.h>
#include <unistd.h>

#include "common/credentials.h"
#include "tools/cli/local.h"
#include "tools/cli/print.h"
#include "tools/verbs/verbs.h"

static const char *role;
static const char *out_path;
static uint64_t number;

static const kq_option create_options[] = {
    {"role", KQ_OPTION_TEXT, &role, "ROLE", "producer, worker or admin (producer)"},
    {"out", KQ_OPTION_TEXT, &out_path, "FILE", "The key file to write (NAME.key)"},
    {0},
};

static const kq_option revoke_options[] = {
    {"number", KQ_OPTION_COUNT, &number, "N", "Only this one of the name's keys"},
    {0},
};

static const kq_column key_columns[] = {
    {"NUMBER", "number", KQ_CELL_NUMBER},
    {"NAME", "name"},
    {"ROLE", "role"},
    {"SINCE", "since_ms", KQ_CELL_DATE_MS},
    {"PUBLIC KEY", "public_key"},
    {0},
};

static bool print_keys(kq_cli *cli, kq_error *err)
{
    json_auto_t *reply = kq_cli_ask_json(cli, err);
    if (!reply)
        return false;
    const json_t *keys = json_object_get(reply, "keys");
    if (cli->json)
        kq_print_json(reply);
    else if (json_array_size(keys) == 0)
        kq_print_line("no keys; `kernq keys create NAME` makes one");
    else
        kq_print_table(key_columns, keys);
    return true;
}

static bool list_keys(kq_cli *cli, kq_error *err)
{
    kq_cli_begin(cli, "keys");
    return print_keys(cli, err);
}

static bool revoke_keys(kq_cli *cli, kq_error *err)
{
    g_auto(kq_local_queue) queue = {0};
    if (!kq_local_broker_start(&queue, cli, err))
        return false;
    kq_collection *request = kq_cli_begin(cli, "revoke_key");
    kq_pack_string(kq_key(request, "name"), cli->arguments[0]);
    kq_put_nonzero(request, "number", number);
    return print_keys(cli, err);
}

static bool enrol(kq_cli *cli, const char *path, kq_error *err)
{
    kq_credentials credentials;
    g_auto(kq_local_queue) queue = {0};
    if (!kq_credentials_generate(&credentials, err) || !kq_local_broker_start(&queue, cli, err))
        return false;
    kq_collection *request = kq_cli_begin(cli, "add_key");
    kq_pack_string(kq_key(request, "name"), cli->arguments[0]);
    kq_pack_string(kq_key(request, "role"), role ? role : "producer");
    kq_pack_string(kq_key(request, "public_key"), credentials.public_key.text);
    json_auto_t *reply = kq_cli_ask_json(cli, err);
    if (!reply ||
        !kq_curve_key_parse(kq_text(kq_text_at(reply, "broker_key")), &credentials.broker_key,
                            err) ||
        !kq_credentials_save(&credentials, path, err))
        return false;
    json_object_set_new(reply, "file", kq_json_of_text(path));
    if (cli->json)
        kq_print_json(reply);
    else
        kq_print_line("key %.0f (%s, %s) is in %s", kq_number_at(reply, "number"),
                      cli->arguments[0], kq_text_at(reply, "role"), path);
    return true;
}

/* The file is claimed first, so that no key is let in whose secret has nowhere to go. */
static bool create_key(kq_cli *cli, kq_error *err)
{
    g_autofree char *name = g_path_get_basename(cli->arguments[0]);
    g_autofree char *path = out_path ? g_strdup(out_path) : g_strconcat(name, ".key", NULL);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST)
        return kq_fail(err, KQ_ERR_CONFLICT, "%s exists; name another file with --out", path);
    if (fd < 0)
        return kq_fail_errno(err, "create %s", path);
    close(fd);
    if (enrol(cli, path, err))
        return true;
    unlink(path);
    return false;
}

const kq_verb kq_verb_keys_list = {
    .name = "keys list",
    .usage = "",
    .summary = "List the keys that may connect over TCP, and the revoked ones",
    .example = "kernq keys list",
    .works_offline = true,
    .run = list_keys,
};

const kq_verb kq_verb_keys_create = {
    .name = "keys create",
    .usage = "NAME",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Let in a new key, and write its file",
    .details = "Producers' keys of one name own the same jobs and streams, so a key is rotated by\n"
               "  creating another and revoking the first.",
    .example = "kernq keys create gpu-3 --role worker",
    .options = {create_options},
    .run = create_key,
};

const kq_verb kq_verb_keys_revoke = {
    .name = "keys revoke",
    .usage = "NAME",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Shut out a name's keys, and cut their connections",
    .details = "Jobs that were accepted still run.",
    .example = "kernq keys revoke gpu-3",
    .options = {revoke_options},
    .run = revoke_keys,
};
