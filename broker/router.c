#include "broker/router.h"

#include <glib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/folder.h"
#include "common/clock.h"
#include "common/huddle.h"
#include "common/socket.h"

enum {
    MAX_ID_BYTES = 255,
    MAX_ENDPOINT_BYTES = 128,
    TURN_US = 200,       /* so that workers are fed, and commits begun, between large requests */
    RECEIVE_QUEUE = 64,  /* messages from one peer that ZeroMQ reads ahead */
    SEND_QUEUE = 262144, /* past this, a peer that does not read loses small replies */
    LINGER_MS = 500,
    BACKLOG = 1024,
};

struct kq_router {
    void *context;
    void *socket;
    char *path;
    int lock_fd;
    kq_gate *gate; /* NULL without TCP */
    char tcp_endpoint[MAX_ENDPOINT_BYTES];
};

/* The core knows a peer by these bytes: its TCP connection, whether it is a REQ socket, which puts
 * an empty frame before each message and wants one back, and then its routing id. */
typedef struct {
    kq_pass pass; /* all zero for ipc */
    uint8_t delimited;
    uint8_t id[MAX_ID_BYTES];
} address;

#define ID_OFFSET offsetof(address, id)

/* ZMQ_MAXMSGSIZE is not set: ZeroMQ enforces it by hanging up, where the core can say why. */
static bool configure(void *socket)
{
    return kq_socket_set(socket, ZMQ_ROUTER_MANDATORY, 1) &&
           kq_socket_set(socket, ZMQ_RCVHWM, RECEIVE_QUEUE) &&
           kq_socket_set(socket, ZMQ_SNDHWM, SEND_QUEUE) &&
           kq_socket_set(socket, ZMQ_LINGER, LINGER_MS) &&
           kq_socket_set(socket, ZMQ_BACKLOG, BACKLOG);
}

static bool listen_on(kq_router *router, const char *endpoint, kq_error *err)
{
    router->context = kq_server_context_new();
    router->socket = zmq_socket(router->context, ZMQ_ROUTER);
    mode_t old_mask = umask(0177);
    bool ok =
        router->socket && configure(router->socket) && zmq_bind(router->socket, endpoint) == 0;
    umask(old_mask);
    return ok || kq_fail(err, KQ_ERR_IO, "listen on %s: %s", endpoint, zmq_strerror(errno));
}

kq_router *kq_router_open(const char *ipc_endpoint, kq_error *err)
{
    const char *path = kq_endpoint_path(ipc_endpoint, err);
    int lock_fd = path ? kq_socket_path_claim(path, err) : -1;
    if (lock_fd < 0)
        return NULL;
    kq_router *router = g_new0(kq_router, 1);
    router->path = g_strdup(path);
    router->lock_fd = lock_fd;
    if (listen_on(router, ipc_endpoint, err))
        return router;
    kq_router_close(router);
    return NULL;
}

static bool bind_tcp(kq_router *router, const char *endpoint, kq_error *err)
{
    void *socket = kq_gate_socket(router->gate);
    size_t size = sizeof router->tcp_endpoint;
    if (configure(socket) && zmq_bind(socket, endpoint) == 0 &&
        zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, router->tcp_endpoint, &size) == 0)
        return true;
    if (errno == EINVAL || errno == ENODEV || errno == EADDRNOTAVAIL)
        return kq_fail(err, KQ_ERR_INVALID,
                       "listen on %s: expected tcp://ADDRESS:PORT, with an IP address or interface "
                       "of this host, or *",
                       endpoint);
    return kq_fail(err, errno == EADDRINUSE ? KQ_ERR_CONFLICT : KQ_ERR_IO, "listen on %s: %s",
                   endpoint, zmq_strerror(errno));
}

const char *kq_router_add_tcp(kq_router *router, const char *endpoint,
                              const kq_credentials *credentials, kq_error *err)
{
    router->gate = kq_gate_open(endpoint, credentials, err);
    return router->gate && bind_tcp(router, endpoint, err) ? router->tcp_endpoint : NULL;
}

void kq_router_close(kq_router *router)
{
    if (!router)
        return;
    kq_gate_close(router->gate);
    if (router->socket)
        zmq_close(router->socket);
    kq_context_close(router->context);
    unlink(router->path);
    close(router->lock_fd);
    g_free(router->path);
    g_free(router);
}

size_t kq_router_poll_items(const kq_router *router, bool reading, zmq_pollitem_t *items)
{
    size_t count = 0;
    if (reading)
        items[count++] = (zmq_pollitem_t){.socket = router->socket, .events = ZMQ_POLLIN};
    if (!router->gate)
        return count;
    if (reading)
        items[count++] =
            (zmq_pollitem_t){.socket = kq_gate_socket(router->gate), .events = ZMQ_POLLIN};
    kq_gate_poll_items(router->gate, items + count);
    return count + KQ_GATE_POLL_ITEMS;
}

/* `gate` is NULL for the ipc socket. False if no message was waiting. */
static bool receive_one(void *socket, kq_gate *gate, kq_core *core)
{
    kq_frames frames;
    if (!kq_frames_receive(&frames, socket))
        return false;
    kq_bytes id = kq_message_bytes(&frames.frames[0]);
    address from = {.delimited = frames.count > 2 && kq_frame_bytes(&frames, 1).size == 0};
    memcpy(from.id, id.data, MIN(id.size, sizeof from.id));
    bool is_admitted =
        !gate || (frames.count > 1 && kq_gate_identify(gate, core, &frames.frames[1], &from.pass));
    kq_frames_join(&frames, 2 + from.delimited);
    kq_bytes head = kq_frame_bytes(&frames, 1 + from.delimited);
    g_autoptr(GBytes) data = kq_frames_take(&frames, 2 + from.delimited);
    if (is_admitted && id.size <= sizeof from.id)
        kq_core_receive_from(core, from.pass.member, (kq_bytes){&from, ID_OFFSET + id.size}, head,
                             data);
    kq_frames_close(&frames);
    return true;
}

static bool receive_some(void *socket, kq_gate *gate, kq_core *core)
{
    int64_t end_us = kq_clock_us() + TURN_US;
    while (receive_one(socket, gate, core))
        if (kq_clock_us() >= end_us)
            return true;
    return false;
}

bool kq_router_receive(kq_router *router, kq_core *core)
{
    bool has_more = receive_some(router->socket, NULL, core);
    if (router->gate)
        has_more |= receive_some(kq_gate_socket(router->gate), router->gate, core);
    return has_more;
}

/* The frame borrows its bytes from the message, and frees it when ZeroMQ is done. */
static void send_head(void *socket, kq_letter *message, int flags)
{
    zmq_msg_t frame;
    kq_huddle_lend(&frame, kq_buffer_bytes(&message->head), (GDestroyNotify)kq_letter_free,
                   message);
    kq_socket_send(socket, &frame, flags);
    zmq_msg_close(&frame);
}

/* Sends the routing id, and gives the socket on which the message goes on; or NULL. */
static void *begin_message(kq_router *router, kq_core *core, const kq_letter *message)
{
    const address *to = message->address.data;
    kq_bytes id = {to->id, message->address.size - ID_OFFSET};
    void *socket = to->pass.serial ? kq_gate_socket(router->gate) : router->socket;
    bool is_gone = to->pass.serial && !kq_gate_may_send(router->gate, core, &to->pass);
    if (!is_gone && kq_socket_send_copy(socket, id, ZMQ_SNDMORE))
        return socket;
    if (is_gone || errno == EHOSTUNREACH)
        kq_core_unreachable(core, message->peer);
    return NULL;
}

static void send_one(kq_router *router, kq_core *core, kq_letter *message)
{
    const address *to = message->address.data;
    void *socket = begin_message(router, core, message);
    if (!socket) {
        kq_letter_free(message);
        return;
    }
    if (to->delimited)
        kq_socket_send_copy(socket, (kq_bytes){0}, ZMQ_SNDMORE);
    bool is_encrypted = to->pass.member != KQ_OPERATOR;
    g_autoptr(GPtrArray) data = g_steal_pointer(&message->data);
    send_head(socket, message, data ? ZMQ_SNDMORE : 0);
    for (guint i = 0; data && i < data->len; i++)
        kq_socket_send_data(socket, data->pdata[i], is_encrypted,
                            i + 1 < data->len ? ZMQ_SNDMORE : 0);
}

void kq_router_send(kq_router *router, kq_core *core)
{
    kq_letter *message;
    if (router->gate)
        kq_gate_tend(router->gate, core);
    while ((message = kq_core_pop(core)))
        send_one(router, core, message);
}
