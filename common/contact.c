#include "common/contact.h"

#include <errno.h>

#include "common/clock.h"

enum {
    RECONNECT_MS = 20,
    RECONNECT_MAX_MS = 250,
    CONNECT_TIMEOUT_MS = 3000, /* the kernel's own retries grow too far apart */
    DEAD_LINK_MS = 10000,
    LINGER_MS = 200
};

bool kq_contact_init(kq_contact *contact, const char *endpoint, kq_security security, kq_error *err)
{
    *contact = (kq_contact){.endpoint = endpoint};
    if (!kq_endpoint_is_tcp(endpoint))
        return kq_endpoint_path(endpoint, err) != NULL;
    if (security.insecure)
        return !security.key_file ||
               kq_fail(err, KQ_ERR_INVALID, "an insecure connection uses no key file");
    const char *path = security.key_file ? security.key_file : g_getenv("KERNQ_KEY");
    if (!path || !*path)
        return kq_fail(err, KQ_ERR_DENIED,
                       "endpoint %s needs a key: name a file from `kernq keys create` with "
                       "--key-file or $KERNQ_KEY",
                       endpoint);
    contact->is_encrypted = true;
    return kq_credentials_load(&contact->credentials, path, err);
}

static bool set_key(void *socket, int option, const kq_curve_key *key)
{
    return zmq_setsockopt(socket, option, key->text, sizeof key->text) == 0;
}

static bool configure_tcp(void *socket, const kq_contact *contact)
{
    const kq_credentials *keys = &contact->credentials;
    if (!kq_socket_tune_tcp(socket, contact->endpoint, DEAD_LINK_MS) ||
        !kq_socket_set(socket, ZMQ_CONNECT_TIMEOUT, CONNECT_TIMEOUT_MS))
        return false;
    return !contact->is_encrypted || (set_key(socket, ZMQ_CURVE_SERVERKEY, &keys->broker_key) &&
                                      set_key(socket, ZMQ_CURVE_PUBLICKEY, &keys->public_key) &&
                                      set_key(socket, ZMQ_CURVE_SECRETKEY, &keys->secret_key));
}

static bool configure(void *socket, const kq_contact *contact, bool is_lossy)
{
    return kq_socket_set(socket, ZMQ_SNDHWM, 0) && kq_socket_set(socket, ZMQ_RCVHWM, 0) &&
           kq_socket_set(socket, ZMQ_RECONNECT_IVL, RECONNECT_MS) &&
           kq_socket_set(socket, ZMQ_RECONNECT_IVL_MAX, RECONNECT_MAX_MS) &&
           kq_socket_set(socket, ZMQ_LINGER, LINGER_MS) &&
           kq_socket_set(socket, ZMQ_IMMEDIATE, is_lossy) &&
           (!kq_endpoint_is_tcp(contact->endpoint) || configure_tcp(socket, contact));
}

/* The monitor is in place before the socket connects, so that it misses nothing. */
bool kq_dealer_open(kq_dealer *dealer, kq_error *err)
{
    const kq_contact *contact = dealer->contact;
    const int events =
        ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_DISCONNECTED;
    dealer->state = KQ_LINK_DOWN;
    dealer->news_us = kq_clock_us();
    dealer->socket = zmq_socket(dealer->context, ZMQ_DEALER);
    if (dealer->socket && configure(dealer->socket, contact, dealer->is_lossy) &&
        (dealer->monitor = kq_monitor_open(dealer->context, dealer->socket, events)) &&
        zmq_connect(dealer->socket, contact->endpoint) == 0)
        return true;
    if (errno == EINVAL)
        kq_error_set(err, KQ_ERR_INVALID, "endpoint %s: expected tcp://HOST:PORT",
                     contact->endpoint);
    else
        kq_error_set(err, KQ_ERR_IO, "connect to %s: %s", contact->endpoint, zmq_strerror(errno));
    kq_dealer_close(dealer);
    return false;
}

void kq_dealer_close(kq_dealer *dealer)
{
    kq_monitor_close(g_steal_pointer(&dealer->monitor), dealer->socket);
    g_clear_pointer(&dealer->socket, zmq_close);
}

bool kq_dealer_update(kq_dealer *dealer)
{
    kq_monitor_event event;
    if (!kq_monitor_next(dealer->monitor, &event))
        return false;
    if (event.type == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
        dealer->state = KQ_LINK_UP;
    else if (event.type == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        dealer->state = KQ_LINK_REFUSED;
    else if (dealer->state != KQ_LINK_REFUSED)
        dealer->state = dealer->state == KQ_LINK_UP ? KQ_LINK_DOWN : KQ_LINK_SNUBBED;
    dealer->news_us = kq_clock_us();
    return true;
}

bool kq_dealer_is_stale(const kq_dealer *dealer)
{
    return (dealer->state == KQ_LINK_DOWN || dealer->state == KQ_LINK_SNUBBED) &&
           kq_clock_us() - dealer->news_us > DEAD_LINK_MS * KQ_MS;
}

bool kq_dealer_tend(kq_dealer *dealer, kq_error *err)
{
    while (kq_dealer_update(dealer))
        continue;
    if (!kq_dealer_is_stale(dealer))
        return true;
    kq_dealer_close(dealer);
    return kq_dealer_open(dealer, err);
}

bool kq_contact_explain(const kq_contact *contact, kq_link_state state, kq_error *err)
{
    if (state == KQ_LINK_REFUSED)
        return kq_fail(err, KQ_ERR_DENIED,
                       "the broker at %s refuses the key %s, which is revoked or not on its list",
                       contact->endpoint, contact->credentials.public_key.text);
    return kq_fail(err, KQ_ERR_DENIED, "%s breaks off the handshake: %s", contact->endpoint,
                   contact->is_encrypted
                       ? "the key file is for another broker, or this one is --insecure"
                       : "it needs a key, or is not a broker");
}
