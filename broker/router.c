#include "broker/router.h"

#include <glib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/folder.h"
#include "common/limits.h"
#include "common/socket.h"

enum {
    MAX_ID_BYTES = 255,
    MESSAGES_PER_TURN = 256,
    BYTES_PER_TURN = 1 << 20,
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
};

/* The core knows a peer by these bytes: whether it is a REQ socket, which puts an empty frame
 * before each message and wants one back, and then its routing id. */
typedef struct {
    uint8_t delimited;
    uint8_t id[MAX_ID_BYTES];
} address;

static bool configure(void *socket)
{
    int64_t max_bytes = KQ_MAX_REQUEST_BYTES;
    return kq_socket_set(socket, ZMQ_ROUTER_MANDATORY, 1) &&
           kq_socket_set(socket, ZMQ_RCVHWM, RECEIVE_QUEUE) &&
           kq_socket_set(socket, ZMQ_SNDHWM, SEND_QUEUE) &&
           kq_socket_set(socket, ZMQ_LINGER, LINGER_MS) &&
           kq_socket_set(socket, ZMQ_BACKLOG, BACKLOG) &&
           zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_bytes, sizeof max_bytes) == 0;
}

static bool listen_on(kq_router *router, const char *endpoint, kq_error *err)
{
    router->context = zmq_ctx_new();
    router->socket = zmq_socket(router->context, ZMQ_ROUTER);
    mode_t old_mask = umask(0177);
    bool ok =
        router->socket && configure(router->socket) && zmq_bind(router->socket, endpoint) == 0;
    umask(old_mask);
    return ok || kq_fail(err, KQ_ERR_IO, "listen on %s: %s", endpoint, zmq_strerror(errno));
}

kq_router *kq_router_open(const char *endpoint, kq_error *err)
{
    const char *path = kq_endpoint_path(endpoint, err);
    int lock_fd = path ? kq_socket_path_claim(path, err) : -1;
    if (lock_fd < 0)
        return NULL;
    kq_router *router = g_new0(kq_router, 1);
    router->path = g_strdup(path);
    router->lock_fd = lock_fd;
    if (listen_on(router, endpoint, err))
        return router;
    kq_router_close(router);
    return NULL;
}

void kq_router_close(kq_router *router)
{
    if (!router)
        return;
    if (router->socket)
        zmq_close(router->socket);
    kq_context_close(router->context);
    unlink(router->path);
    close(router->lock_fd);
    g_free(router->path);
    g_free(router);
}

void *kq_router_socket(const kq_router *router)
{
    return router->socket;
}

/* Returns the message's size, or 0 if none was waiting. */
static size_t receive_one(kq_router *router, kq_core *core)
{
    kq_frames frames;
    if (!kq_frames_receive(&frames, router->socket))
        return 0;
    kq_bytes id = kq_message_bytes(&frames.frames[0]);
    address from = {.delimited = frames.count > 2 && kq_frame(&frames, 1).size == 0};
    memcpy(from.id, id.data, MIN(id.size, sizeof from.id));
    kq_bytes head = kq_frame(&frames, 1 + from.delimited);
    kq_bytes data = kq_frame(&frames, 2 + from.delimited);
    kq_core_receive(core, (kq_bytes){&from, 1 + MIN(id.size, sizeof from.id)}, head, data);
    kq_frames_close(&frames);
    return id.size + head.size + data.size;
}

bool kq_router_receive(kq_router *router, kq_core *core)
{
    size_t bytes = 0;
    for (int count = 0; count < MESSAGES_PER_TURN && bytes < BYTES_PER_TURN; count++) {
        size_t size = receive_one(router, core);
        if (size == 0)
            return false;
        bytes += size;
    }
    return true;
}

static void on_sent(void *data G_GNUC_UNUSED, void *message)
{
    kq_letter_free(message);
}

/* The last frame borrows its bytes from the message, and frees it when ZeroMQ is done. */
static void send_last(void *socket, kq_letter *message, const kq_buffer *bytes)
{
    zmq_msg_t frame;
    if (zmq_msg_init_data(&frame, bytes->data, bytes->size, on_sent, message) != 0)
        g_error("out of memory");
    kq_socket_send(socket, &frame, 0);
    zmq_msg_close(&frame);
}

static void send_one(kq_router *router, kq_core *core, kq_letter *message)
{
    const address *to = message->address.data;
    if (!kq_socket_send_copy(router->socket, (kq_bytes){to->id, message->address.size - 1},
                             ZMQ_SNDMORE)) {
        if (errno == EHOSTUNREACH)
            kq_core_unreachable(core, message->peer);
        kq_letter_free(message);
        return;
    }
    if (to->delimited)
        kq_socket_send_copy(router->socket, (kq_bytes){0}, ZMQ_SNDMORE);
    if (message->data.size)
        kq_socket_send_copy(router->socket, kq_buffer_bytes(&message->head), ZMQ_SNDMORE);
    send_last(router->socket, message, message->data.size ? &message->data : &message->head);
}

void kq_router_send(kq_router *router, kq_core *core)
{
    kq_letter *message;
    while ((message = kq_core_pop(core)))
        send_one(router, core, message);
}
