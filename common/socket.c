#include "common/socket.h"

#include <errno.h>
#include <glib.h>
#include <sys/un.h>

#define IPC_SCHEME "ipc://"

enum {
    RECONNECT_MS = 20,
    RECONNECT_MAX_MS = 250,
    LINGER_MS = 200
};

char *kq_endpoint_of_dir(const char *dir)
{
    g_autofree char *absolute = g_canonicalize_filename(dir, NULL);
    return g_strconcat(IPC_SCHEME, absolute, "/broker.sock", NULL);
}

static const char *setting(const char *variable)
{
    const char *value = g_getenv(variable);
    return value && *value ? value : NULL;
}

char *kq_dir_choose(const char *dir)
{
    if (!dir)
        dir = setting("KERNQ_DIR");
    return dir ? g_strdup(dir) : g_build_filename(g_get_user_state_dir(), "kernq", NULL);
}

char *kq_endpoint_choose(const char *endpoint, const char *dir)
{
    if (!endpoint && !dir)
        endpoint = setting("KERNQ_ENDPOINT");
    g_autofree char *folder = kq_dir_choose(dir);
    return endpoint ? g_strdup(endpoint) : kq_endpoint_of_dir(folder);
}

static bool check_endpoint(const char *endpoint, kq_error *err)
{
    const size_t max_bytes = sizeof((struct sockaddr_un){0}.sun_path) - 1;
    if (!g_str_has_prefix(endpoint, IPC_SCHEME))
        return kq_fail(err, KQ_ERR_DENIED,
                       "endpoint %s: only ipc://PATH is allowed, as kernq has no authentication "
                       "for other transports",
                       endpoint);
    const char *path = endpoint + strlen(IPC_SCHEME);
    if (*path == '@' || *path == '*' || *path == '\0')
        return kq_fail(err, KQ_ERR_DENIED,
                       "endpoint %s: expected the path of a file, whose permissions protect it",
                       endpoint);
    if (strlen(path) > max_bytes)
        return kq_fail(err, KQ_ERR_TOO_LARGE,
                       "endpoint %s: a socket's path may have %zu bytes, and this has %zu; choose "
                       "a shorter folder or endpoint",
                       endpoint, max_bytes, strlen(path));
    return true;
}

const char *kq_endpoint_path(const char *endpoint, kq_error *err)
{
    return check_endpoint(endpoint, err) ? endpoint + strlen(IPC_SCHEME) : NULL;
}

bool kq_socket_set(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

void *kq_socket_dealer(void *context)
{
    void *socket = zmq_socket(context, ZMQ_DEALER);
    if (socket && kq_socket_set(socket, ZMQ_SNDHWM, 0) && kq_socket_set(socket, ZMQ_RCVHWM, 0) &&
        kq_socket_set(socket, ZMQ_RECONNECT_IVL, RECONNECT_MS) &&
        kq_socket_set(socket, ZMQ_RECONNECT_IVL_MAX, RECONNECT_MAX_MS) &&
        kq_socket_set(socket, ZMQ_LINGER, LINGER_MS))
        return socket;
    g_clear_pointer(&socket, zmq_close);
    return NULL;
}

static void *connect_dealer(void *context, const char *endpoint, bool lossy, kq_error *err)
{
    if (!check_endpoint(endpoint, err))
        return NULL;
    void *socket = kq_socket_dealer(context);
    if (socket && kq_socket_set(socket, ZMQ_IMMEDIATE, lossy) && zmq_connect(socket, endpoint) == 0)
        return socket;
    kq_error_set(err, KQ_ERR_IO, "connect to %s: %s", endpoint, zmq_strerror(errno));
    if (socket)
        zmq_close(socket);
    return NULL;
}

void *kq_socket_connect(void *context, const char *endpoint, kq_error *err)
{
    return connect_dealer(context, endpoint, false, err);
}

void *kq_socket_connect_lossy(void *context, const char *endpoint, kq_error *err)
{
    return connect_dealer(context, endpoint, true, err);
}

void kq_context_close(void *context)
{
    while (zmq_ctx_term(context) != 0 && errno == EINTR)
        continue;
}

static void free_data(void *data, void *hint G_GNUC_UNUSED)
{
    g_free(data);
}

void kq_message_take(zmq_msg_t *message, kq_buffer *buffer)
{
    if (!buffer->data)
        zmq_msg_init(message);
    else if (zmq_msg_init_data(message, buffer->data, buffer->size, free_data, NULL) != 0)
        g_error("out of memory");
    *buffer = (kq_buffer){0};
}

bool kq_socket_send(void *socket, zmq_msg_t *message, int flags)
{
    while (zmq_msg_send(message, socket, flags | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool kq_socket_receive(void *socket, zmq_msg_t *message)
{
    while (zmq_msg_recv(message, socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool kq_socket_send_buffer(void *socket, kq_buffer *buffer, int flags)
{
    zmq_msg_t message;
    kq_message_take(&message, buffer);
    bool sent = kq_socket_send(socket, &message, flags);
    zmq_msg_close(&message);
    return sent;
}

bool kq_socket_send_copy(void *socket, kq_bytes bytes, int flags)
{
    while (zmq_send(socket, bytes.data, bytes.size, flags | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool kq_frames_receive(kq_frames *frames, void *socket)
{
    zmq_msg_t frame;
    bool more = true;
    frames->count = 0;
    zmq_msg_init(&frame);
    while (more && kq_socket_receive(socket, &frame)) {
        more = zmq_msg_more(&frame);
        if (frames->count == G_N_ELEMENTS(frames->frames))
            continue;
        zmq_msg_init(&frames->frames[frames->count]);
        zmq_msg_move(&frames->frames[frames->count++], &frame);
    }
    zmq_msg_close(&frame);
    return frames->count > 0;
}

void kq_frames_close(kq_frames *frames)
{
    while (frames->count > 0)
        zmq_msg_close(&frames->frames[--frames->count]);
}
