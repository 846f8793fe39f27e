/* A client's side of the protocol: what to send when, and what each reply means for whom. It
 * neither waits nor calls back, and belongs to one thread at a time. */
#pragma once

#include "client/outgoing.h"

/* An answer that is due. */
typedef struct {
    kq_ticket ticket;
    kq_answer answer;
} kq_delivery;

typedef struct {
    kq_uplink *uplink;
    uint64_t producer;
    uint64_t last_seq;
    uint64_t last_ref;

    GQueue intake;         /* requests whose jobs are not known to be accepted, in call order */
    GQueue queries;        /* all other requests */
    GHashTable *in_flight; /* by ref */
    size_t intake_bytes;
    bool is_chained;
    kernq_error *chain_error; /* why no more jobs are sent, or NULL */

    int64_t patience_us;
    int64_t offline_limit_us; /* for the first connection, and then the patience */
    int64_t offline_since_us;
    int64_t last_send_us;
    int64_t send_alarm_us;
    int64_t expiry_alarm_us; /* no ticket runs out of time before this */

    GArray *deliveries; /* only replies, ticks and aborts add to these three */
    GPtrArray *errors;
    msgpack_zone *models;
} kq_exchange;

void kq_exchange_init(kq_exchange *exchange, kq_uplink *uplink, int64_t connect_us,
                      int64_t patience_us);
void kq_exchange_clear(kq_exchange *exchange); /* Abort it and deliver first. */

/* Each starts a call. `ticket` is the pattern for the call's tickets. */
void kq_exchange_add_jobs(kq_exchange *exchange, kq_ask ask, const kernq_batch *batch,
                          kq_ticket ticket);
void kq_exchange_add_ids(kq_exchange *exchange, kq_ask ask, const uint64_t *ids, size_t count,
                         kq_ticket ticket);
void kq_exchange_add_other(kq_exchange *exchange, const kq_value *map, kq_ticket ticket);

void kq_exchange_on_connected(kq_exchange *exchange);
void kq_exchange_on_lost(kq_exchange *exchange);

/* Deliveries borrow both. */
void kq_exchange_on_reply(kq_exchange *exchange, const kq_value *reply, kq_bytes data);

/* Does what is due, which is nothing before kq_exchange_alarm_us. */
void kq_exchange_tick(kq_exchange *exchange);

static inline int64_t kq_exchange_alarm_us(const kq_exchange *exchange)
{
    return MIN(exchange->send_alarm_us, exchange->expiry_alarm_us);
}

/* Fails every ticket with KERNQ_CLOSED. */
void kq_exchange_abort(kq_exchange *exchange);

void kq_exchange_forget_deliveries(kq_exchange *exchange);

/* --- For replies.c -------------------------------------------------------------------------- */

/* Both end the request's duty to a ticket: the first with a delivery, unless it has had one. */
void kq_exchange_settle(kq_exchange *exchange, const kq_outgoing *request, kq_ticket *ticket,
                        kq_answer answer);
void kq_exchange_release(kq_exchange *exchange, const kq_outgoing *request, kq_ticket *ticket);

/* A copy that lasts until it has been delivered. */
kernq_error *kq_exchange_keep_error(kq_exchange *exchange, const kernq_error *err);

void kq_exchange_start_query(kq_exchange *exchange, kq_outgoing *request);

/* Treats it as not sent, so that its reply is ignored. */
void kq_exchange_recall(kq_exchange *exchange, kq_outgoing *request);

/* These three free the request. */
void kq_exchange_retire(kq_exchange *exchange, kq_outgoing *request);
void kq_exchange_retire_if_unwanted(kq_exchange *exchange, kq_outgoing *request);
void kq_exchange_fail_request(kq_exchange *exchange, kq_outgoing *request, const kernq_error *err);
