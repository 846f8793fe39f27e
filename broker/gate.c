#include "broker/gate.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/socket.h"

#define ZAP_ENDPOINT "inproc://zeromq.zap.01"
#define ZAP_DOMAIN "kernq"
#define LOG_PAUSE_US KQ_SECOND /* strangers must not fill the log */

enum {
    DEAD_LINK_MS = 60000, /* long, as it also ends a peer that stops reading */
    HANDSHAKES_PER_TURN = 64
};

/* The frames of a ZAP request (ZeroMQ RFC 27). */
enum {
    ZAP_VERSION,
    ZAP_REQUEST_ID,
    ZAP_ADDRESS = 3,
    ZAP_PUBLIC_KEY = 6
};

/* Descriptors are reused at once. But closings are read before each serial is given out, so the
 * connections that a descriptor has lost are exactly those with a serial up to `closed_serial`. */
typedef struct {
    uint64_t closed_serial;
    uint32_t member; /* of its present connection, once that has spoken */
} descriptor;

struct kq_gate {
    void *context; /* its own, so that encryption never holds up the folder's socket */
    void *socket;
    void *zap;
    void *monitor;
    bool is_encrypted;
    uint64_t last_serial;
    GArray *descriptors;
    uint64_t revocations; /* those that have been acted on */
    int64_t quiet_until_us;
};

static bool secure(void *socket, const kq_credentials *credentials)
{
    const kq_curve_key *secret = &credentials->secret_key;
    return kq_socket_set(socket, ZMQ_CURVE_SERVER, 1) &&
           zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret->text, sizeof secret->text) == 0;
}

/* Without a ZAP handler in place, ZeroMQ would let in any key. */
static bool prepare(kq_gate *gate, const char *endpoint, const kq_credentials *credentials)
{
    gate->zap = zmq_socket(gate->context, ZMQ_REP);
    gate->socket = zmq_socket(gate->context, ZMQ_ROUTER);
    if (!gate->zap || !gate->socket)
        return false;
    gate->monitor = kq_monitor_open(gate->context, gate->socket, ZMQ_EVENT_DISCONNECTED);
    return gate->monitor && kq_socket_set(gate->zap, ZMQ_LINGER, 0) &&
           zmq_bind(gate->zap, ZAP_ENDPOINT) == 0 &&
           zmq_setsockopt(gate->socket, ZMQ_ZAP_DOMAIN, ZAP_DOMAIN, strlen(ZAP_DOMAIN)) == 0 &&
           kq_socket_tune_tcp(gate->socket, endpoint, DEAD_LINK_MS) &&
           (!credentials || secure(gate->socket, credentials));
}

kq_gate *kq_gate_open(const char *endpoint, const kq_credentials *credentials, kq_error *err)
{
    kq_gate *gate = g_new0(kq_gate, 1);
    gate->context = kq_server_context_new();
    gate->is_encrypted = credentials != NULL;
    gate->descriptors = g_array_new(false, true, sizeof(descriptor));
    if (prepare(gate, endpoint, credentials))
        return gate;
    kq_error_set(err, KQ_ERR_IO, "listen on %s: %s", endpoint, zmq_strerror(errno));
    kq_gate_close(gate);
    return NULL;
}

void kq_gate_close(kq_gate *gate)
{
    if (!gate)
        return;
    kq_monitor_close(gate->monitor, gate->socket);
    g_clear_pointer(&gate->socket, zmq_close);
    g_clear_pointer(&gate->zap, zmq_close);
    kq_context_close(gate->context);
    g_array_unref(gate->descriptors);
    g_free(gate);
}

void *kq_gate_socket(const kq_gate *gate)
{
    return gate->socket;
}

void kq_gate_poll_items(const kq_gate *gate, zmq_pollitem_t items[KQ_GATE_POLL_ITEMS])
{
    items[0] = (zmq_pollitem_t){.socket = gate->zap, .events = ZMQ_POLLIN};
    items[1] = (zmq_pollitem_t){.socket = gate->monitor, .events = ZMQ_POLLIN};
}

/* ---- Connections ---- */

static descriptor *descriptor_at(const kq_gate *gate, guint fd)
{
    if (fd >= gate->descriptors->len)
        g_array_set_size(gate->descriptors, fd + 1);
    return &g_array_index(gate->descriptors, descriptor, fd);
}

static bool is_open(const kq_gate *gate, const kq_pass *pass)
{
    return pass->serial > descriptor_at(gate, pass->fd)->closed_serial;
}

static void note_closings(kq_gate *gate)
{
    kq_monitor_event event;
    while (kq_monitor_next(gate->monitor, &event))
        *descriptor_at(gate, event.value) = (descriptor){.closed_serial = gate->last_serial};
}

/* ZeroMQ has no call for this. At worst it has just reused the descriptor, and a bystander has to
 * connect again. */
static void cut_revoked(kq_gate *gate, const kq_core *core)
{
    note_closings(gate);
    for (guint fd = 0; fd < gate->descriptors->len; fd++) {
        descriptor *connection = descriptor_at(gate, fd);
        if (kq_core_admits(core, connection->member))
            continue;
        shutdown((int)fd, SHUT_RDWR);
        connection->member = KQ_OPERATOR;
    }
}

/* The user id is the one that `answer_handshake` gave. A peer cannot override it. */
bool kq_gate_identify(kq_gate *gate, const kq_core *core, const zmq_msg_t *frame, kq_pass *pass)
{
    const char *user_id = zmq_msg_gets(frame, "User-Id");
    char *rest;
    pass->fd = zmq_msg_get(frame, ZMQ_SRCFD);
    if (!user_id || pass->fd < 0)
        return false;
    pass->serial = g_ascii_strtoull(user_id, &rest, 10);
    pass->member = g_ascii_strtoull(rest, NULL, 10);
    if (is_open(gate, pass))
        descriptor_at(gate, pass->fd)->member = pass->member;
    if (kq_core_admits(core, pass->member))
        return pass->serial != 0;
    cut_revoked(gate, core);
    return false;
}

bool kq_gate_may_send(const kq_gate *gate, const kq_core *core, const kq_pass *pass)
{
    return is_open(gate, pass) && kq_core_admits(core, pass->member);
}

/* ---- Handshakes ---- */

static bool authenticate(kq_gate *gate, const kq_core *core, kq_frames *request, uint32_t *member)
{
    kq_bytes bytes = kq_frame_bytes(request, ZAP_PUBLIC_KEY);
    kq_curve_key key = {0};
    *member = KQ_OPERATOR;
    if (!gate->is_encrypted)
        return true;
    if (bytes.size == KQ_CURVE_KEY_BYTES && zmq_z85_encode(key.text, bytes.data, bytes.size) &&
        kq_core_find_member(core, key.text, member))
        return true;
    if (kq_clock_us() >= gate->quiet_until_us) {
        kq_log(KQ_WARN, "refused the key %s from %.*s", key.text,
               KQ_TEXT(kq_frame_bytes(request, ZAP_ADDRESS)));
        gate->quiet_until_us = kq_clock_us() + LOG_PAUSE_US;
    }
    return false;
}

static void answer_handshake(kq_gate *gate, const kq_core *core, kq_frames *request)
{
    uint32_t member;
    bool is_admitted = authenticate(gate, core, request, &member);
    note_closings(gate);
    g_autofree char *user_id = g_strdup_printf("%" PRIu64 " %" PRIu32, ++gate->last_serial, member);
    const kq_bytes reply[] = {
        kq_frame_bytes(request, ZAP_VERSION),
        kq_frame_bytes(request, ZAP_REQUEST_ID),
        kq_text(is_admitted ? "200" : "400"),
        kq_text(is_admitted ? "OK" : "unknown or revoked key"),
        kq_text(is_admitted ? user_id : ""),
        kq_text(""), /* metadata */
    };
    for (size_t i = 0; i < G_N_ELEMENTS(reply); i++)
        kq_socket_send_copy(gate->zap, reply[i], i + 1 < G_N_ELEMENTS(reply) ? ZMQ_SNDMORE : 0);
}

void kq_gate_tend(kq_gate *gate, const kq_core *core)
{
    kq_frames request;
    for (int i = 0; i < HANDSHAKES_PER_TURN && kq_frames_receive(&request, gate->zap); i++) {
        answer_handshake(gate, core, &request);
        kq_frames_close(&request);
    }
    note_closings(gate);
    if (gate->revocations != kq_core_revocations(core))
        cut_revoked(gate, core);
    gate->revocations = kq_core_revocations(core);
}
