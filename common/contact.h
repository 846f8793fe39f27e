/* How clients and workers reach a broker: where it is, and with which key. */
#pragma once

#include "common/credentials.h"
#include "common/socket.h"

/* What a user says about TCP. An ipc endpoint needs neither. */
typedef struct {
    const char *key_file; /* NULL for $KERNQ_KEY */
    bool insecure;        /* no keys and no encryption */
} kq_security;

typedef struct {
    const char *endpoint; /* borrowed */
    bool is_encrypted;
    kq_credentials credentials;
} kq_contact;

/* Checks the endpoint, and loads the key if it needs one. */
bool kq_contact_init(kq_contact *contact, const char *endpoint, kq_security security,
                     kq_error *err);

typedef enum {
    KQ_LINK_DOWN,
    KQ_LINK_UP,
    KQ_LINK_SNUBBED, /* something accepts connections there, and ends them in the handshake */
    KQ_LINK_REFUSED, /* the broker does not admit the key; ZeroMQ tries no more */
} kq_link_state;

/* A DEALER that reconnects quickly by itself, queues without limit and lingers briefly. */
typedef struct {
    void *context; /* the caller sets these three */
    const kq_contact *contact;
    bool is_lossy; /* it refuses to send while not connected, and drops its queue with its peer */

    void *socket; /* NULL while it is closed */
    void *monitor;
    kq_link_state state;
    int64_t news_us;
} kq_dealer;

bool kq_dealer_open(kq_dealer *dealer, kq_error *err);
void kq_dealer_close(kq_dealer *dealer); /* Accepts a closed one, and keeps `state`. */

/* Takes one piece of news into `state`. False if there was none. */
bool kq_dealer_update(kq_dealer *dealer);

/* Whether to open it afresh: after garbage from a peer, ZeroMQ silently stops reconnecting. */
bool kq_dealer_is_stale(const kq_dealer *dealer);

/* Takes all the news, and opens it afresh if it is stale. */
bool kq_dealer_tend(kq_dealer *dealer, kq_error *err);

/* Says what a snub or a refusal means. Always false. */
bool kq_contact_explain(const kq_contact *contact, kq_link_state state, kq_error *err);
