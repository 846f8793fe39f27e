/* What each kind of reply means for an exchange's requests and their callers. */
#include "client/exchange.h"

#include "client/convert.h"
#include "common/clock.h"
#include "common/status.h"

#define FIRST_BACKOFF_US (2 * KQ_MS)
#define MAX_BACKOFF_US (250 * KQ_MS)
#define BARE_ROW_FIELDS 3 /* of a row whose outputs are in the reply's data */

/* --- Refusals ------------------------------------------------------------------------------- */

/* The requests that follow a refused one are being refused too. They go again after it. */
static void recall_followers(kq_exchange *exchange, const kq_outgoing *request)
{
    for (GList *link = request->link.next; request->is_ordered && link; link = link->next) {
        kq_outgoing *follower = link->data;
        if (follower->is_ordered)
            kq_exchange_recall(exchange, follower);
    }
}

static void fail_call(kq_exchange *exchange, kq_outgoing *request, const kernq_error *err)
{
    size_t index = kq_outgoing_ticket(request, err->job)->index;
    size_t i = err->job - index;
    kernq_error *kept = kq_exchange_keep_error(exchange, err);
    kept->job = (ptrdiff_t)index;
    do
        kq_exchange_settle(exchange, request, kq_outgoing_ticket(request, i++),
                           (kq_answer){.err = kept});
    while (i < request->tickets->len && kq_outgoing_ticket(request, i)->index != 0);
}

/* Halving finds a size that fits, and keeps many bad jobs from costing a full resend each. */
static bool halve(kq_exchange *exchange, kq_outgoing *request)
{
    kq_outgoing *later = kq_outgoing_split(request);
    if (!later)
        return false;
    g_queue_insert_after_link(&exchange->intake, &request->link, &later->link);
    kq_exchange_retire_if_unwanted(exchange, later);
    return true;
}

static void back_off(kq_exchange *exchange, kq_outgoing *request, const kernq_error *err)
{
    g_free(request->refusal);
    request->refusal = g_memdup2(err, sizeof *err);
    request->refusal->job = -1;
    int64_t longer_us = CLAMP(2 * request->backoff_us, FIRST_BACKOFF_US, MAX_BACKOFF_US);
    request->backoff_us = halve(exchange, request) ? FIRST_BACKOFF_US : longer_us;
    request->retry_us = kq_clock_us() + request->backoff_us;
    exchange->expiry_alarm_us = 0; /* the time to wait for room may be up */
}

static void on_jobs_refused(kq_exchange *exchange, kq_outgoing *request, kernq_error *err,
                            bool is_retryable)
{
    recall_followers(exchange, request);
    exchange->send_alarm_us = 0;
    if (err->job >= (ptrdiff_t)request->tickets->len)
        err->job = -1;
    if (is_retryable || err->job >= 0 || err->code == KERNQ_TOO_LARGE)
        request->was_lost = false; /* a duplicate would not have been looked at */

    if (is_retryable) {
        back_off(exchange, request, err);
    } else if (err->job >= 0) {
        fail_call(exchange, request, err);
        halve(exchange, request);
    } else if (err->code != KERNQ_TOO_LARGE || !halve(exchange, request)) {
        kq_exchange_fail_request(exchange, request, err);
        return;
    }
    kq_exchange_retire_if_unwanted(exchange, request);
}

/* --- Replies -------------------------------------------------------------------------------- */

typedef struct {
    uint64_t ref;
    bool ok;
    const kq_value *error;
    const kq_value *ids;
    const kq_value *results;
    const kq_value *rest;
} wire_reply;

static const kq_field reply_fields[] = {
    KQ_FIELD(wire_reply, ref, KQ_UINT, .required = true),
    KQ_FIELD(wire_reply, ok, KQ_FLAG, .required = true),
    KQ_FIELD(wire_reply, error, KQ_ANY),
    KQ_FIELD(wire_reply, ids, KQ_ANY),
    KQ_FIELD(wire_reply, results, KQ_ANY),
    KQ_FIELD(wire_reply, rest, KQ_ANY),
};

static kq_list list_of(const kq_value *value)
{
    bool is_list = value && value->type == MSGPACK_OBJECT_ARRAY;
    return is_list ? (kq_list){value->via.array.ptr, value->via.array.size} : (kq_list){0};
}

/* The id of a job that is not final, or NULL. */
static const kq_value *id_if_pending(const kq_value *result)
{
    const kq_value *status = kq_value_find(result, "status");
    bool is_pending = status && status->type == MSGPACK_OBJECT_STR &&
                      kq_status_is_pending(kq_status_from_name(kq_value_bytes(status)));
    return is_pending ? kq_value_find(result, "id") : NULL;
}

/* The last done result that a reply gave in full. */
typedef struct {
    const kq_value *value;
    const kernq_result *model; /* the same, once a row has needed it */
    kq_bytes data;             /* of the reply, that no row has taken yet */
} last_done;

/* There may be too few bytes left, which shows when the row is read. */
static kq_bytes take_outputs(last_done *last)
{
    size_t size = 0;
    for (size_t i = 0; i < last->model->output_count; i++)
        size += last->model->outputs[i].tensor.size_bytes;
    kq_bytes taken = kq_bytes_slice(last->data, 0, MIN(size, last->data.size));
    last->data = kq_bytes_slice(last->data, taken.size, last->data.size - taken.size);
    return taken;
}

static kq_answer follow(kq_exchange *exchange, last_done *last, const kq_value *value)
{
    kq_error unused;
    if (value->type != MSGPACK_OBJECT_ARRAY) {
        if (kq_value_find(value, "outputs"))
            *last = (last_done){value, .data = last->data};
        return (kq_answer){value};
    }
    if (last->value && !last->model) {
        kernq_result *model = msgpack_zone_malloc(exchange->models, sizeof *model);
        if (model && kq_client_read_result(last->value, NULL, (kq_bytes){0}, exchange->models,
                                           model, &unused))
            last->model = model;
    }
    if (last->model && value->via.array.size == BARE_ROW_FIELDS)
        return (kq_answer){value, last->model, take_outputs(last)};
    return (kq_answer){value, last->model};
}

/* Answers the tickets that it can, and asks again for the jobs that are pending or were left for
 * the next page. */
static void on_answers(kq_exchange *exchange, kq_outgoing *request, kq_list answers, kq_list rest,
                       kq_bytes data)
{
    int64_t now_us = kq_clock_us();
    kq_outgoing *sequel = NULL;
    last_done last = {.data = data};
    for (size_t i = 0; i < answers.count + rest.count; i++) {
        kq_ticket *ticket = kq_outgoing_ticket(request, i);
        bool is_answered = i < answers.count;
        kq_answer answer =
            is_answered ? follow(exchange, &last, &answers.items[i]) : (kq_answer){0};
        const kq_value *id =
            is_answered ? id_if_pending(&answers.items[i]) : &rest.items[i - answers.count];
        if (is_answered && (!id || now_us >= ticket->wait_until_us)) {
            kq_exchange_settle(exchange, request, ticket, answer);
        } else if (ticket->receive) {
            if (!sequel)
                sequel = kq_outgoing_new(exchange->uplink, KQ_ASK_RESULTS, NULL, NULL);
            ticket->id = id->via.u64;
            kq_outgoing_add_id(sequel, ticket);
            kq_exchange_release(exchange, request, ticket);
        }
    }
    if (sequel) {
        sequel->created_us = request->created_us;
        kq_exchange_start_query(exchange, sequel);
    }
    kq_exchange_retire(exchange, request);
}

static void on_refusal(kq_exchange *exchange, kq_outgoing *request, const kq_value *refusal)
{
    kernq_error err;
    bool is_retryable = kq_client_read_refusal(refusal, &err);
    kq_exchange_recall(exchange, request);
    if (kq_outgoing_adds_jobs(request))
        on_jobs_refused(exchange, request, &err, is_retryable);
    else
        kq_exchange_fail_request(exchange, request, &err);
}

void kq_exchange_on_reply(kq_exchange *exchange, const kq_value *reply, kq_bytes data)
{
    kq_error unused;
    wire_reply wire = {0};
    if (!kq_record_pick_map(KQ_SCHEMA(reply_fields), reply, &wire, &unused))
        return;
    kq_outgoing *request = g_hash_table_lookup(exchange->in_flight, &wire.ref);
    if (!request)
        return; /* it was recalled, or its callers have given up */

    kq_list answers = list_of(request->ask == KQ_ASK_SUBMIT ? wire.ids : wire.results);
    kq_list rest = list_of(wire.rest);
    if (!wire.ok) {
        on_refusal(exchange, request, wire.error ? wire.error : reply);
    } else if (request->ask == KQ_ASK_OTHER) {
        kq_exchange_settle(exchange, request, kq_outgoing_ticket(request, 0), (kq_answer){reply});
        kq_exchange_retire(exchange, request);
    } else if (answers.count > 0 && answers.count + rest.count == request->tickets->len) {
        on_answers(exchange, request, answers, rest, data);
    } else {
        kernq_error err;
        kq_client_fail(&err, KERNQ_IO, "the broker answered for %zu jobs, and was asked about %u",
                       answers.count + rest.count, request->tickets->len);
        kq_exchange_fail_request(exchange, request, &err);
    }
}
