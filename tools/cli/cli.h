/* What every verb of the `kernq` command is given. */
#pragma once

#include <jansson.h>

#include "broker/viewer.h"
#include "client/kernq.h"
#include "common/pack.h"
#include "tools/cli/options.h"

typedef enum {
    KQ_EXIT_OK,
    KQ_EXIT_FAILED, /* a job, a replay, a device or the disk */
    KQ_EXIT_USAGE,
    KQ_EXIT_NO_BROKER,
} kq_exit;

#define KQ_CLI_ENDLESS_MS ((uint64_t)24 * 3600 * 1000) /* patience for work on a whole journal */

typedef struct {
    const char *given_dir; /* these two are NULL unless they were on the command line */
    const char *given_endpoint;
    bool json;
    const kq_option *shared_options; /* which set those three */

    char *dir;
    char *endpoint;
    char **arguments; /* those after the verb, without options */
    size_t argument_count;
    kq_exit exit_code; /* if it stays 0 and the verb fails, the error's code decides */

    uint64_t patience_ms; /* for the client; 0 for its default */
    bool is_chained;      /* likewise */
    kernq_client *client;
    kq_viewer *viewer; /* if set, it answers in the broker's place */
    kq_buffer answer;  /* of the viewer */
    kq_buffer request;
    kq_collection fields;
    kernq_reply reply;
    kq_unpacker unpacker;
} kq_cli;

enum {
    KQ_ANY_NUMBER = 1 << 30
};

typedef struct {
    const char *name; /* one word or two */
    const char *usage;
    size_t min_arguments;
    size_t max_arguments;
    const char *summary; /* NULL hides the verb */
    const char *details; /* for --help; may be NULL */
    const char *example;
    const kq_option *options[5]; /* groups, beside those that all verbs take */
    bool works_offline;          /* it also works on the folder of a broker that is down */
    bool (*run)(kq_cli *cli, kq_error *err);
} kq_verb;

void kq_cli_clear(kq_cli *cli);

/* For verbs that start a broker: the endpoint becomes that of --listen, or the folder's. */
void kq_cli_use_own_broker(kq_cli *cli);

/* Whether the endpoint is the socket in the folder. */
bool kq_cli_has_own_endpoint(const kq_cli *cli);

/* Opened on first use, and closed with `cli`. */
kernq_client *kq_cli_client(kq_cli *cli, kq_error *err);

/* Always false: takes over an error of the client. */
bool kq_cli_fail(kq_cli *cli, const kernq_error *cause, kq_error *err);

/* Starts a request, to which the caller may add fields. */
kq_collection *kq_cli_begin(kq_cli *cli, const char *op);

/* Sends it. The reply lasts until the next one. */
const kq_value *kq_cli_ask(kq_cli *cli, kq_error *err);

/* The same, as JSON without the fields that every reply has. The caller releases it. */
json_t *kq_cli_ask_json(kq_cli *cli, kq_error *err);

/* A reply's fields; 0 or empty if they are absent. */
uint64_t kq_cli_number_in(const kq_value *map, const char *key);
kq_list kq_cli_list_in(const kq_value *map, const char *key);

/* Appends job ids to an array of uint64_t. `texts` may be NULL. */
bool kq_cli_parse_ids(const char *const *texts, GArray *ids, kq_error *err);
