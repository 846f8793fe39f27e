#include "tools/cli/cli.h"

#include "client/convert.h"
#include "common/limits.h"
#include "common/socket.h"
#include "tools/cli/print.h"
#include "tools/cli/settings.h"

#define CONNECT_MS 1000
#define TCP_CONNECT_MS 5000
#define CHAIN_WINDOW_BYTES (16 * KQ_MIB)

void kq_cli_clear(kq_cli *cli)
{
    kernq_close(cli->client);
    kq_viewer_close(cli->viewer);
    kq_buffer_free(&cli->answer);
    kernq_reply_free(&cli->reply);
    kq_buffer_free(&cli->request);
    kq_unpacker_free(&cli->unpacker);
    g_free(cli->dir);
    g_free(cli->endpoint);
}

void kq_cli_use_own_broker(kq_cli *cli)
{
    g_free(cli->endpoint);
    cli->endpoint = kq_endpoint_choose(kq_settings_broker().endpoint, cli->dir);
}

bool kq_cli_has_own_endpoint(const kq_cli *cli)
{
    g_autofree char *own_endpoint = kq_endpoint_of_dir(cli->dir);
    return g_str_equal(cli->endpoint, own_endpoint);
}

kernq_client *kq_cli_client(kq_cli *cli, kq_error *err)
{
    kernq_error cause;
    kq_security security = kq_settings_security();
    kernq_options options = {
        .endpoint = cli->endpoint,
        .connect_ms = kq_endpoint_is_tcp(cli->endpoint) ? TCP_CONNECT_MS : CONNECT_MS,
        .patience_ms = cli->patience_ms,
        .key_file = security.key_file,
        .insecure = security.insecure,
        .window_bytes = cli->is_chained ? CHAIN_WINDOW_BYTES : 0,
        .chained = cli->is_chained,
    };
    if (!cli->client && !(cli->client = kernq_open(&options, &cause)))
        kq_cli_fail(cli, &cause, err);
    return cli->client;
}

bool kq_cli_fail(kq_cli *cli, const kernq_error *cause, kq_error *err)
{
    if (cause->code == KERNQ_NO_BROKER || cause->code == KERNQ_TIMEOUT)
        cli->exit_code = KQ_EXIT_NO_BROKER;
    return kq_fail(err, kq_client_import_code(cause->code), "%s", cause->message);
}

kq_collection *kq_cli_begin(kq_cli *cli, const char *op)
{
    cli->request.size = 0;
    cli->fields = kq_begin_map(&cli->request);
    kq_pack_string(kq_key(&cli->fields, "op"), op);
    return &cli->fields;
}

static const kq_value *ask_viewer(kq_cli *cli, kq_error *err)
{
    kernq_error cause;
    kq_viewer_ask(cli->viewer, kq_buffer_bytes(&cli->request), &cli->answer);
    const kq_value *reply = kq_unpack(&cli->unpacker, kq_buffer_bytes(&cli->answer), err);
    if (!reply || kq_value_find(reply, "ok")->via.boolean)
        return reply;
    kq_client_read_refusal(kq_value_find(reply, "error"), &cause);
    kq_cli_fail(cli, &cause, err);
    return NULL;
}

const kq_value *kq_cli_ask(kq_cli *cli, kq_error *err)
{
    kernq_error cause;
    if (cli->viewer)
        return ask_viewer(cli, err);
    kernq_reply_free(&cli->reply);
    if (!kq_cli_client(cli, err))
        return NULL;
    if (kernq_request(cli->client, cli->request.data, cli->request.size, &cli->reply, &cause))
        return kq_unpack(&cli->unpacker, (kq_bytes){cli->reply.data, cli->reply.size_bytes}, err);
    kq_cli_fail(cli, &cause, err);
    return NULL;
}

json_t *kq_cli_ask_json(kq_cli *cli, kq_error *err)
{
    const kq_value *reply = kq_cli_ask(cli, err);
    if (!reply)
        return NULL;
    json_t *json = kq_json_of_value(reply);
    json_object_del(json, "ok");
    json_object_del(json, "ref");
    return json;
}

uint64_t kq_cli_number_in(const kq_value *map, const char *key)
{
    const kq_value *found = kq_value_find(map, key);
    return found && found->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? found->via.u64 : 0;
}

kq_list kq_cli_list_in(const kq_value *map, const char *key)
{
    const kq_value *found = kq_value_find(map, key);
    if (!found || found->type != MSGPACK_OBJECT_ARRAY)
        return (kq_list){0};
    return (kq_list){found->via.array.ptr, found->via.array.size};
}

bool kq_cli_parse_ids(const char *const *texts, GArray *ids, kq_error *err)
{
    for (; texts && *texts; texts++) {
        uint64_t id;
        if (!kq_options_parse_count(*texts, 1, 0, &id, err))
            return kq_fail_in(err, "job id");
        g_array_append_val(ids, id);
    }
    return true;
}
