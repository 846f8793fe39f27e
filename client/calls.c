/* The calls of kernq.h, each as tickets on the exchange. */
#include "client/client.h"
#include "client/convert.h"
#include "common/clock.h"
#include "common/limits.h"

/* How long the broker may take to answer once the time for a batch is up. */
#define GRACE_US KQ_SECOND

static kq_ticket ticket_for_batch(const kernq_batch *batch)
{
    if (batch->timeout_ms == 0)
        return (kq_ticket){.wait_until_us = KQ_NEVER, .deadline_us = KQ_NEVER};
    int64_t until_us = kq_clock_us() + kq_client_span_us(batch->timeout_ms);
    return (kq_ticket){.wait_until_us = until_us, .deadline_us = until_us + GRACE_US};
}

static kq_ticket ticket_for_query(const kernq_client *client, uint64_t wait_ms)
{
    int64_t until_us = kq_clock_us() + kq_client_span_us(wait_ms);
    return (kq_ticket){.wait_until_us = until_us,
                       .deadline_us = until_us + client->exchange.patience_us};
}

/* Gives the error to report, if any, which may be `*unreadable`. */
static const kernq_error *read_answer(const kq_ticket *ticket, const kq_answer *answer,
                                      msgpack_zone *zone, kernq_result *result,
                                      kernq_error *unreadable)
{
    kq_error cause;
    if (answer->value &&
        kq_client_read_result(answer->value, answer->model, answer->outputs, zone, result, &cause))
        return NULL;
    *result = (kernq_result){.id = ticket->id};
    if (!answer->value)
        return answer->err;
    kq_client_fail(unreadable, KERNQ_IO, "the broker's result: %s", cause.message);
    unreadable->in_doubt = true;
    return unreadable;
}

/* --- Asynchronous calls --------------------------------------------------------------------- */

static void call_back(const kq_ticket *ticket, const kq_answer *answer, msgpack_zone *scratch)
{
    kernq_result result;
    kernq_error unreadable;
    const kernq_error *err = read_answer(ticket, answer, scratch, &result, &unreadable);
    ticket->callback(ticket->data, ticket->index, &result, err);
}

static bool address_to_callback(kernq_client *client, kq_ticket *ticket, kernq_callback *callback,
                                void *data, kernq_error *err)
{
    ticket->receive = call_back;
    ticket->callback = callback;
    ticket->data = data;
    ticket->unanswered = &client->unanswered;
    return callback || kq_client_fail(err, KERNQ_INVALID, "the callback is NULL");
}

static bool start_jobs(kernq_client *client, kq_ask ask, const kernq_batch *batch,
                       kernq_callback *callback, void *data, kernq_error *err)
{
    kq_ticket ticket = ticket_for_batch(batch);
    if (!kq_client_check_batch(batch, err) ||
        !address_to_callback(client, &ticket, callback, data, err) ||
        !kq_client_begin_async(client, ticket.wait_until_us, err))
        return false;
    kq_exchange_add_jobs(&client->exchange, ask, batch, ticket);
    kq_client_end_async(client, batch->count);
    return true;
}

static bool start_ids(kernq_client *client, kq_ask ask, const uint64_t *ids, size_t count,
                      uint64_t wait_ms, kernq_callback *callback, void *data, kernq_error *err)
{
    kq_ticket ticket = ticket_for_query(client, wait_ms);
    if (!address_to_callback(client, &ticket, callback, data, err) ||
        !kq_client_begin_async(client, 0, err))
        return false;
    kq_exchange_add_ids(&client->exchange, ask, ids, count, ticket);
    kq_client_end_async(client, count);
    return true;
}

bool kernq_submit_async(kernq_client *client, const kernq_batch *batch, kernq_callback *callback,
                        void *data, kernq_error *err)
{
    return start_jobs(client, KQ_ASK_SUBMIT, batch, callback, data, err);
}

bool kernq_run_async(kernq_client *client, const kernq_batch *batch, kernq_callback *callback,
                     void *data, kernq_error *err)
{
    return start_jobs(client, KQ_ASK_RUN, batch, callback, data, err);
}

bool kernq_results_async(kernq_client *client, const uint64_t *ids, size_t count, uint64_t wait_ms,
                         kernq_callback *callback, void *data, kernq_error *err)
{
    return start_ids(client, KQ_ASK_RESULTS, ids, count, wait_ms, callback, data, err);
}

bool kernq_cancel_async(kernq_client *client, const uint64_t *ids, size_t count,
                        kernq_callback *callback, void *data, kernq_error *err)
{
    return start_ids(client, KQ_ASK_CANCEL, ids, count, 0, callback, data, err);
}

/* --- Blocking calls ------------------------------------------------------------------------- */

/* What a blocking call hands out: the caller sees only `results`. */
typedef struct {
    msgpack_zone *zone;
    kernq_result results[];
} result_set;

typedef struct {
    size_t unanswered;
    bool has_failed;
    kernq_error *err;
    result_set *set;
    kq_buffer reply;
} blocking_call;

static void note_failure(blocking_call *call, const kernq_error *err)
{
    if (err && call->err && !call->has_failed)
        *call->err = *err;
    call->has_failed |= err != NULL;
}

static void collect_result(const kq_ticket *ticket, const kq_answer *answer,
                           msgpack_zone *scratch G_GNUC_UNUSED)
{
    blocking_call *call = ticket->data;
    kernq_error unreadable;
    note_failure(call, read_answer(ticket, answer, call->set->zone,
                                   &call->set->results[ticket->index], &unreadable));
}

static void collect_reply(const kq_ticket *ticket, const kq_answer *answer,
                          msgpack_zone *scratch G_GNUC_UNUSED)
{
    blocking_call *call = ticket->data;
    note_failure(call, answer->err);
    if (answer->value)
        kq_pack_object(&call->reply, answer->value);
}

static kq_ticket address_to_call(kq_ticket ticket, kq_ticket_receiver *receive, blocking_call *call)
{
    ticket.receive = receive;
    ticket.data = call;
    ticket.unanswered = &call->unanswered;
    return ticket;
}

static blocking_call call_for_results(size_t count, kernq_error *err)
{
    const size_t bytes_per_result = 512;
    result_set *set = g_malloc(sizeof *set + count * sizeof set->results[0]);
    set->zone = msgpack_zone_new(MIN((count + 1) * bytes_per_result, KQ_MIB));
    return (blocking_call){.unanswered = count, .err = err, .set = set};
}

static kernq_result *await_results(kernq_client *client, blocking_call *call)
{
    kq_client_end_blocking(client, &call->unanswered);
    if (!call->has_failed)
        return call->set->results;
    kernq_results_free(call->set->results);
    return NULL;
}

void kernq_results_free(kernq_result *results)
{
    if (!results)
        return;
    result_set *set = (result_set *)((char *)results - offsetof(result_set, results));
    msgpack_zone_free(set->zone);
    g_free(set);
}

static kernq_result *ask_for_jobs(kernq_client *client, kq_ask ask, const kernq_batch *batch,
                                  kernq_error *err)
{
    if (!kq_client_check_batch(batch, err) || !kq_client_begin_blocking(client, err))
        return NULL;
    blocking_call call = call_for_results(batch->count, err);
    kq_ticket ticket = address_to_call(ticket_for_batch(batch), collect_result, &call);
    kq_exchange_add_jobs(&client->exchange, ask, batch, ticket);
    return await_results(client, &call);
}

static kernq_result *ask_for_ids(kernq_client *client, kq_ask ask, const uint64_t *ids,
                                 size_t count, uint64_t wait_ms, kernq_error *err)
{
    if (!kq_client_begin_blocking(client, err))
        return NULL;
    blocking_call call = call_for_results(count, err);
    kq_ticket ticket = address_to_call(ticket_for_query(client, wait_ms), collect_result, &call);
    kq_exchange_add_ids(&client->exchange, ask, ids, count, ticket);
    return await_results(client, &call);
}

bool kernq_submit(kernq_client *client, const kernq_batch *batch, uint64_t *ids, kernq_error *err)
{
    kernq_result *results = ask_for_jobs(client, KQ_ASK_SUBMIT, batch, err);
    if (!results)
        return false;
    for (size_t i = 0; i < batch->count; i++)
        ids[i] = results[i].id;
    kernq_results_free(results);
    return true;
}

kernq_result *kernq_run(kernq_client *client, const kernq_batch *batch, kernq_error *err)
{
    return ask_for_jobs(client, KQ_ASK_RUN, batch, err);
}

kernq_result *kernq_results(kernq_client *client, const uint64_t *ids, size_t count,
                            uint64_t wait_ms, kernq_error *err)
{
    return ask_for_ids(client, KQ_ASK_RESULTS, ids, count, wait_ms, err);
}

kernq_result *kernq_cancel(kernq_client *client, const uint64_t *ids, size_t count,
                           kernq_error *err)
{
    return ask_for_ids(client, KQ_ASK_CANCEL, ids, count, 0, err);
}

/* --- Other requests ------------------------------------------------------------------------- */

static bool ask_other(kernq_client *client, const kq_value *map, kernq_reply *reply,
                      kernq_error *err)
{
    kq_error unused;
    uint64_t wait_ms = 0;
    const kq_value *wait = kq_value_find(map, "wait_ms");
    if (wait)
        kq_value_uint(wait, &wait_ms, &unused); /* the broker refuses a bad one */
    if (!kq_client_begin_blocking(client, err))
        return false;
    blocking_call call = {.unanswered = 1, .err = err};
    kq_ticket ticket = address_to_call(ticket_for_query(client, wait_ms), collect_reply, &call);
    kq_exchange_add_other(&client->exchange, map, ticket);
    kq_client_end_blocking(client, &call.unanswered);
    *reply = (kernq_reply){call.reply.data, call.reply.size};
    return !call.has_failed;
}

bool kernq_request(kernq_client *client, const void *request, size_t size_bytes, kernq_reply *reply,
                   kernq_error *err)
{
    bool ok = false;
    kq_error cause;
    kq_unpacker unpacker = {0};
    const kq_value *map = kq_unpack(&unpacker, (kq_bytes){request, size_bytes}, &cause);
    if (!map)
        kq_client_export_error(err, &cause);
    else if (map->type != MSGPACK_OBJECT_MAP || kq_value_find(map, "ref"))
        kq_client_fail(err, KERNQ_INVALID, "expected a map without \"ref\" as the request");
    else
        ok = ask_other(client, map, reply, err);
    kq_unpacker_free(&unpacker);
    return ok;
}

void kernq_reply_free(kernq_reply *reply)
{
    g_free(reply->data);
    *reply = (kernq_reply){0};
}

static kq_value borrow_text(kq_bytes text)
{
    return (kq_value){.type = MSGPACK_OBJECT_STR, .via.str = {text.size, text.data}};
}

typedef struct {
    kq_bytes name;
    kq_bytes version;
} wire_pipeline_id;

static const kq_field pipeline_id_fields[] = {
    KQ_FIELD(wire_pipeline_id, name, KQ_STRING, .required = true),
    KQ_FIELD(wire_pipeline_id, version, KQ_STRING, .required = true),
};

static bool read_pipeline_id(const kernq_reply *reply, kernq_pipeline_id *id, kernq_error *err)
{
    kq_error cause;
    kq_unpacker unpacker = {0};
    wire_pipeline_id wire = {0};
    const kq_value *map = kq_unpack(&unpacker, (kq_bytes){reply->data, reply->size_bytes}, &cause);
    bool ok = map && kq_record_pick_map(KQ_SCHEMA(pipeline_id_fields), map, &wire, &cause);
    g_snprintf(id->name, sizeof id->name, "%.*s", KQ_TEXT(wire.name));
    g_snprintf(id->version, sizeof id->version, "%.*s", KQ_TEXT(wire.version));
    kq_unpacker_free(&unpacker);
    return ok || kq_client_fail(err, KERNQ_IO, "the broker's reply: %s", cause.message);
}

bool kernq_add_pipeline(kernq_client *client, const kernq_pipeline *pipeline,
                        kernq_pipeline_id *added, kernq_error *err)
{
    size_t size = pipeline->definition_bytes + pipeline->weights_bytes;
    if (size > KQ_MAX_REQUEST_BYTES)
        return kq_client_fail(err, KERNQ_TOO_LARGE,
                              "a pipeline may have %zu bytes, and this has %zu",
                              KQ_MAX_REQUEST_BYTES, size);
    msgpack_object_kv fields[] = {
        {borrow_text(kq_text("op")), borrow_text(kq_text("add_pipeline"))},
        {borrow_text(kq_text("definition")),
         borrow_text((kq_bytes){pipeline->definition, pipeline->definition_bytes})},
        {borrow_text(kq_text("weights")),
         {.type = MSGPACK_OBJECT_BIN, .via.bin = {pipeline->weights_bytes, pipeline->weights}}},
        {borrow_text(kq_text("activate")),
         {.type = MSGPACK_OBJECT_BOOLEAN, .via.boolean = !pipeline->inactive}},
    };
    kq_value map = {.type = MSGPACK_OBJECT_MAP, .via.map = {G_N_ELEMENTS(fields), fields}};
    kernq_reply reply = {0};
    bool ok = ask_other(client, &map, &reply, err) && read_pipeline_id(&reply, added, err);
    kernq_reply_free(&reply);
    return ok;
}
