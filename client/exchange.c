#include "client/exchange.h"

#include <errno.h>
#include <unistd.h>

#include "client/convert.h"
#include "common/clock.h"
#include "common/digest.h"
#include "common/limits.h"

/* The more requests the broker already has, the less it costs to let the next one fill. */
#define GATHER_US_PER_REQUEST 100
#define USUAL_GATHER_US KQ_MS
#define CROWDED_GATHER_US_PER_REQUEST 20 /* as when calls are spread over many pipelines */
#define MAX_GATHER_US (10 * KQ_MS)

/* All of them go again each time that a full queue refuses the first. */
#define MAX_CHAINED_REQUESTS 6

#define SENDING_US_PER_MIB KQ_SECOND /* weights may have a slow link to cross */

void kq_exchange_init(kq_exchange *exchange, kq_uplink *uplink, int64_t connect_us,
                      int64_t patience_us)
{
    *exchange = (kq_exchange){
        .uplink = uplink,
        .producer = kq_random_id(),
        .in_flight = g_hash_table_new(g_int64_hash, g_int64_equal),
        .patience_us = patience_us,
        .offline_limit_us = connect_us,
        .send_alarm_us = KQ_NEVER,
        .expiry_alarm_us = KQ_NEVER,
        .deliveries = g_array_new(false, false, sizeof(kq_delivery)),
        .errors = g_ptr_array_new_with_free_func(g_free),
        .models = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE),
    };
}

void kq_exchange_clear(kq_exchange *exchange)
{
    g_hash_table_unref(exchange->in_flight);
    g_array_unref(exchange->deliveries);
    g_ptr_array_unref(exchange->errors);
    msgpack_zone_free(exchange->models);
    g_free(exchange->chain_error);
}

/* --- Answers -------------------------------------------------------------------------------- */

void kq_exchange_release(kq_exchange *exchange, const kq_outgoing *request, kq_ticket *ticket)
{
    if (kq_outgoing_adds_jobs(request))
        exchange->intake_bytes -= ticket->size + ticket->data_size;
    ticket->receive = NULL;
}

/* The next tick expires the calls that are left. */
static void break_chain(kq_exchange *exchange, const kernq_error *err)
{
    if (!exchange->is_chained || exchange->chain_error)
        return;
    exchange->chain_error = g_memdup2(err, sizeof *err);
    exchange->chain_error->job = -1;
    exchange->expiry_alarm_us = 0;
}

void kq_exchange_settle(kq_exchange *exchange, const kq_outgoing *request, kq_ticket *ticket,
                        kq_answer answer)
{
    if (!ticket->receive)
        return;
    if (answer.err && kq_outgoing_adds_jobs(request))
        break_chain(exchange, answer.err);
    kq_delivery delivery = {*ticket, answer};
    g_array_append_val(exchange->deliveries, delivery);
    kq_exchange_release(exchange, request, ticket);
}

kernq_error *kq_exchange_keep_error(kq_exchange *exchange, const kernq_error *err)
{
    kernq_error *copy = g_memdup2(err, sizeof *err);
    g_ptr_array_add(exchange->errors, copy);
    return copy;
}

void kq_exchange_forget_deliveries(kq_exchange *exchange)
{
    g_array_set_size(exchange->deliveries, 0);
    g_ptr_array_set_size(exchange->errors, 0);
    msgpack_zone_clear(exchange->models);
}

static bool is_in_doubt(const kq_outgoing *request)
{
    return request->ref || request->was_lost || request->ask == KQ_ASK_RESULTS;
}

/* --- The lists ------------------------------------------------------------------------------ */

void kq_exchange_recall(kq_exchange *exchange, kq_outgoing *request)
{
    g_hash_table_remove(exchange->in_flight, &request->ref);
    request->ref = 0;
}

void kq_exchange_retire(kq_exchange *exchange, kq_outgoing *request)
{
    kq_exchange_recall(exchange, request);
    if (kq_outgoing_adds_jobs(request)) {
        g_queue_unlink(&exchange->intake, &request->link);
        exchange->send_alarm_us = 0; /* others may have waited for it */
    } else {
        g_queue_unlink(&exchange->queries, &request->link);
    }
    kq_outgoing_free(request);
}

void kq_exchange_retire_if_unwanted(kq_exchange *exchange, kq_outgoing *request)
{
    if (!kq_outgoing_is_wanted(request))
        kq_exchange_retire(exchange, request);
}

void kq_exchange_fail_request(kq_exchange *exchange, kq_outgoing *request, const kernq_error *err)
{
    kernq_error *kept = kq_exchange_keep_error(exchange, err);
    kept->in_doubt |= is_in_doubt(request);
    for (size_t i = 0; i < request->tickets->len; i++)
        kq_exchange_settle(exchange, request, kq_outgoing_ticket(request, i),
                           (kq_answer){.err = kept});
    kq_exchange_retire(exchange, request);
}

void kq_exchange_abort(kq_exchange *exchange)
{
    kernq_error err;
    kq_client_fail(&err, KERNQ_CLOSED, "the client was closed before the answer came");
    while (exchange->intake.head)
        kq_exchange_fail_request(exchange, exchange->intake.head->data, &err);
    while (exchange->queries.head)
        kq_exchange_fail_request(exchange, exchange->queries.head->data, &err);
}

/* --- Time limits ---------------------------------------------------------------------------- */

static bool is_cut_off(const kq_exchange *exchange, const kq_outgoing *request)
{
    return exchange->chain_error && kq_outgoing_adds_jobs(request);
}

static int64_t expiry_us(const kq_exchange *exchange, const kq_outgoing *request,
                         const kq_ticket *ticket)
{
    if (is_cut_off(exchange, request))
        return 0;
    bool awaits_room = kq_outgoing_adds_jobs(request) && !request->ref;
    int64_t limit_us = awaits_room ? ticket->wait_until_us : ticket->deadline_us;
    if (kq_uplink_is_connected(exchange->uplink))
        return limit_us;
    if (kq_uplink_is_refused(exchange->uplink))
        return 0;
    int64_t since_us = MAX(exchange->offline_since_us, request->created_us);
    return MIN(limit_us, since_us + exchange->offline_limit_us);
}

static void explain_absence(const kq_exchange *exchange, kernq_error *err)
{
    kq_error cause;
    const char *endpoint = kq_uplink_endpoint(exchange->uplink);
    const char *path = kq_endpoint_path(endpoint, &cause);
    if (!kq_uplink_check_key(exchange->uplink, &cause))
        kq_client_export_error(err, &cause);
    else if (exchange->offline_since_us)
        kq_client_fail(err, KERNQ_NO_BROKER, "the broker at %s went away and has not come back",
                       endpoint);
    else if (path && access(path, W_OK) != 0 && errno == EACCES)
        kq_client_fail(err, KERNQ_DENIED, "this user has no permission to use %s", endpoint);
    else
        kq_client_fail(err, KERNQ_NO_BROKER, "no broker at %s; `kernq up%s` starts one", endpoint,
                       path ? "" : " --listen ENDPOINT");
}

static const kernq_error *explain_expiry(kq_exchange *exchange, const kq_outgoing *request)
{
    const kq_outgoing *oldest = g_queue_peek_head(&exchange->intake);
    kernq_error err;
    if (is_cut_off(exchange, request))
        err = *exchange->chain_error;
    else if (!kq_uplink_is_connected(exchange->uplink))
        explain_absence(exchange, &err);
    else if (kq_outgoing_adds_jobs(request) && !request->ref && oldest->refusal)
        err = *oldest->refusal;
    else
        kq_client_fail(&err, KERNQ_TIMEOUT, "the broker at %s did not answer in time",
                       kq_uplink_endpoint(exchange->uplink));
    err.in_doubt = is_in_doubt(request);
    return kq_exchange_keep_error(exchange, &err);
}

static void expire_tickets(kq_exchange *exchange, kq_outgoing *request, int64_t now_us)
{
    const kernq_error *err = NULL;
    for (size_t i = 0; i < request->tickets->len; i++) {
        kq_ticket *ticket = kq_outgoing_ticket(request, i);
        if (!ticket->receive)
            continue;
        int64_t limit_us = expiry_us(exchange, request, ticket);
        if (now_us < limit_us) {
            exchange->expiry_alarm_us = MIN(exchange->expiry_alarm_us, limit_us);
            continue;
        }
        if (!err)
            err = explain_expiry(exchange, request);
        kq_exchange_settle(exchange, request, ticket, (kq_answer){.err = err});
        request->is_stale = true;
    }
}

/* From the tail, so that the oldest request's refusal is there to explain the others' wait. */
static void expire_queue(kq_exchange *exchange, GQueue *queue, int64_t now_us)
{
    for (GList *link = queue->tail, *previous; link; link = previous) {
        kq_outgoing *request = link->data;
        previous = link->prev;
        expire_tickets(exchange, request, now_us);
        kq_exchange_retire_if_unwanted(exchange, request);
    }
}

static void watch_expiry(kq_exchange *exchange, const kq_outgoing *request, const kq_ticket *ticket)
{
    exchange->expiry_alarm_us =
        MIN(exchange->expiry_alarm_us, expiry_us(exchange, request, ticket));
}

/* --- Sending -------------------------------------------------------------------------------- */

static void transmit(kq_exchange *exchange, kq_outgoing *request, uint64_t follows, int64_t now_us)
{
    request->ref = ++exchange->last_ref;
    if (kq_outgoing_adds_jobs(request) && !request->was_lost)
        request->seq = ++exchange->last_seq;
    g_hash_table_insert(exchange->in_flight, &request->ref, request);
    kq_outgoing_send(request, exchange->producer, follows, now_us);
}

static int64_t gather_us(int64_t busy_requests)
{
    int64_t usual_us = MIN(busy_requests * GATHER_US_PER_REQUEST, USUAL_GATHER_US);
    return CLAMP(busy_requests * CROWDED_GATHER_US_PER_REQUEST, usual_us, MAX_GATHER_US);
}

/* When a request that is not in flight may go. A full one takes all before it along. */
static int64_t send_time_us(const kq_exchange *exchange, GList *link, size_t busy_requests)
{
    const kq_outgoing *request = link->data;
    if (request->refusal)
        return request->retry_us;
    if (exchange->is_chained)
        return busy_requests < MAX_CHAINED_REQUESTS ? 0 : KQ_NEVER;
    for (; link; link = link->next)
        if (!kq_outgoing_is_open(link->data))
            return 0;
    return exchange->last_send_us + gather_us((int64_t)busy_requests);
}

/* Requests go in the order of their calls. One that was refused goes alone until it passes, so
 * that a full queue is not flooded. */
static void send_intake(kq_exchange *exchange)
{
    int64_t now_us = kq_clock_us();
    uint64_t follows = 0;
    size_t busy_requests = 0;
    bool has_sent = false;
    exchange->send_alarm_us = KQ_NEVER;
    if (!kq_uplink_is_connected(exchange->uplink) || exchange->chain_error)
        return;
    for (GList *link = exchange->intake.head; link; link = link->next) {
        kq_outgoing *request = link->data;
        if (request->ref) {
            busy_requests++;
        } else {
            int64_t due_us = send_time_us(exchange, link, busy_requests);
            if (now_us < due_us) {
                exchange->send_alarm_us = due_us;
                break;
            }
            transmit(exchange, request, request->is_ordered ? follows : 0, now_us);
            has_sent = true;
            if (exchange->is_chained)
                busy_requests++;
        }
        if (request->refusal)
            break;
        if (request->is_ordered)
            follows = request->seq;
    }
    if (has_sent)
        exchange->last_send_us = now_us;
}

void kq_exchange_tick(kq_exchange *exchange)
{
    int64_t now_us = kq_clock_us();
    if (now_us >= exchange->expiry_alarm_us) {
        exchange->expiry_alarm_us = KQ_NEVER;
        expire_queue(exchange, &exchange->intake, now_us);
        expire_queue(exchange, &exchange->queries, now_us);
    }
    if (now_us >= exchange->send_alarm_us)
        send_intake(exchange);
}

/* --- Calls ---------------------------------------------------------------------------------- */

static bool name_one_pipeline(const char *a, const char *b)
{
    return kq_bytes_equal((kq_bytes){a, strcspn(a, "@")}, (kq_bytes){b, strcspn(b, "@")});
}

static bool has_streams(const kernq_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (batch->jobs[i].stream)
            return true;
    return false;
}

/* A call may not overtake an earlier one with which it may share a stream. */
static kq_outgoing *find_open(const kq_exchange *exchange, kq_ask ask, const kernq_batch *batch)
{
    for (GList *link = exchange->intake.tail; link; link = link->prev) {
        kq_outgoing *request = link->data;
        if (!kq_outgoing_is_open(request))
            break;
        if (request->ask == ask && g_str_equal(request->pipeline, batch->pipeline) &&
            g_strcmp0(request->queue, batch->queue) == 0)
            return request;
        if (request->is_ordered && has_streams(batch) &&
            name_one_pipeline(request->pipeline, batch->pipeline))
            break;
    }
    return NULL;
}

/* Whether the one before is still gathering, and will take this one along when it goes. */
static bool waits_in_line(const kq_exchange *exchange, const kq_outgoing *request)
{
    const GList *before = request->link.prev;
    return before && kq_outgoing_is_open(before->data) &&
           request->created_us < exchange->send_alarm_us;
}

void kq_exchange_add_jobs(kq_exchange *exchange, kq_ask ask, const kernq_batch *batch,
                          kq_ticket ticket)
{
    kq_outgoing *request = exchange->is_chained ? NULL : find_open(exchange, ask, batch);
    bool is_new = !request;
    if (is_new) {
        request = kq_outgoing_new(exchange->uplink, ask, batch->pipeline, batch->queue);
        request->is_ordered = exchange->is_chained;
        g_queue_push_tail_link(&exchange->intake, &request->link);
    }
    for (ticket.index = 0; ticket.index < batch->count; ticket.index++)
        exchange->intake_bytes += kq_outgoing_add_job(request, &ticket, &batch->jobs[ticket.index]);
    if (is_new)
        request->created_us = kq_clock_us();
    watch_expiry(exchange, request, &ticket);
    if (!kq_outgoing_is_open(request) || (is_new && !waits_in_line(exchange, request)))
        send_intake(exchange);
}

void kq_exchange_start_query(kq_exchange *exchange, kq_outgoing *request)
{
    g_queue_push_tail_link(&exchange->queries, &request->link);
    for (size_t i = 0; i < request->tickets->len; i++)
        watch_expiry(exchange, request, kq_outgoing_ticket(request, i));
    if (kq_uplink_is_connected(exchange->uplink))
        transmit(exchange, request, 0, kq_clock_us());
}

void kq_exchange_add_ids(kq_exchange *exchange, kq_ask ask, const uint64_t *ids, size_t count,
                         kq_ticket ticket)
{
    for (size_t first = 0; first < count; first += KQ_MAX_REQUEST_JOBS) {
        kq_outgoing *request = kq_outgoing_new(exchange->uplink, ask, NULL, NULL);
        size_t end = MIN(count, first + KQ_MAX_REQUEST_JOBS);
        for (ticket.index = first; ticket.index < end; ticket.index++) {
            ticket.id = ids[ticket.index];
            kq_outgoing_add_id(request, &ticket);
        }
        kq_exchange_start_query(exchange, request);
    }
}

void kq_exchange_add_other(kq_exchange *exchange, const kq_value *map, kq_ticket ticket)
{
    kq_outgoing *request = kq_outgoing_new(exchange->uplink, KQ_ASK_OTHER, NULL, NULL);
    kq_outgoing_add_fields(request, &ticket, map);
    request->created_us = kq_clock_us();
    kq_outgoing_ticket(request, 0)->deadline_us +=
        (int64_t)(request->frame->buffer.size / KQ_MIB) * SENDING_US_PER_MIB;
    kq_exchange_start_query(exchange, request);
}

/* --- The connection ------------------------------------------------------------------------- */

void kq_exchange_on_connected(kq_exchange *exchange)
{
    exchange->offline_limit_us = exchange->patience_us;
    send_intake(exchange);
    for (GList *link = exchange->queries.head; link; link = link->next)
        transmit(exchange, link->data, 0, kq_clock_us());
}

static void mark_lost(void *key G_GNUC_UNUSED, void *value, void *data G_GNUC_UNUSED)
{
    kq_outgoing *request = value;
    request->ref = 0;
    request->was_lost = true;
}

void kq_exchange_on_lost(kq_exchange *exchange)
{
    g_hash_table_foreach(exchange->in_flight, mark_lost, NULL);
    g_hash_table_remove_all(exchange->in_flight);
    exchange->offline_since_us = kq_clock_us();
    exchange->expiry_alarm_us = 0;
}
