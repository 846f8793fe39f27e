#include "common/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/un.h>

#include "common/digest.h"
#include "common/huddle.h"

#define IPC_SCHEME "ipc://"

enum {
    KEEPALIVE_IDLE_S = 3,
    KEEPALIVE_INTERVAL_S = 1,
    HANDSHAKE_MS = 10000,
    MAX_IO_THREADS = 4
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

bool kq_endpoint_is_tcp(const char *endpoint)
{
    return g_str_has_prefix(endpoint, "tcp://");
}

static bool check_endpoint(const char *endpoint, kq_error *err)
{
    const size_t max_bytes = sizeof((struct sockaddr_un){0}.sun_path) - 1;
    if (!g_str_has_prefix(endpoint, IPC_SCHEME))
        return kq_fail(err, KQ_ERR_DENIED, "endpoint %s: expected ipc://PATH or tcp://HOST:PORT",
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

bool kq_socket_tune_tcp(void *socket, const char *endpoint, int dead_link_ms)
{
    return kq_socket_set(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL) &&
           kq_socket_set(socket, ZMQ_TCP_KEEPALIVE, 1) &&
           kq_socket_set(socket, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_IDLE_S) &&
           kq_socket_set(socket, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_INTERVAL_S) &&
           kq_socket_set(socket, ZMQ_TCP_MAXRT, dead_link_ms) &&
           kq_socket_set(socket, ZMQ_HANDSHAKE_IVL, HANDSHAKE_MS);
}

void *kq_server_context_new(void)
{
    void *context = zmq_ctx_new();
    zmq_ctx_set(context, ZMQ_IO_THREADS, CLAMP((int)g_get_num_processors() / 2, 1, MAX_IO_THREADS));
    return context;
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

static bool receive_frame(void *socket, zmq_msg_t *message)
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

bool kq_socket_send_bytes(void *socket, GBytes *bytes, int flags)
{
    zmq_msg_t frame;
    kq_bytes contents = {g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)};
    kq_huddle_lend(&frame, contents, (GDestroyNotify)g_bytes_unref, g_bytes_ref(bytes));
    bool sent = kq_socket_send(socket, &frame, flags);
    zmq_msg_close(&frame);
    return sent;
}

bool kq_socket_send_data(void *socket, GBytes *bytes, bool is_encrypted, int flags)
{
    if (!is_encrypted)
        return kq_socket_send_bytes(socket, bytes, flags);
    size_t size = g_bytes_get_size(bytes);
    size_t offset = 0;
    do {
        size_t piece_bytes = MIN(size - offset, KQ_PIECE_BYTES);
        g_autoptr(GBytes) piece = g_bytes_new_from_bytes(bytes, offset, piece_bytes);
        offset += piece_bytes;
        if (!kq_socket_send_bytes(socket, piece, offset < size ? ZMQ_SNDMORE : flags))
            return false;
    } while (offset < size);
    return true;
}

bool kq_frames_receive(kq_frames *frames, void *socket)
{
    zmq_msg_t frame;
    bool more = true;
    frames->count = 0;
    zmq_msg_init(&frame);
    while (more && receive_frame(socket, &frame)) {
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

void kq_frames_join(kq_frames *frames, size_t first)
{
    if (frames->count <= first + 1)
        return;
    size_t size = 0;
    for (size_t i = first; i < frames->count; i++)
        size += zmq_msg_size(&frames->frames[i]);
    kq_buffer whole = {0};
    kq_buffer_reserve(&whole, size);
    for (size_t i = first; i < frames->count; i++) {
        kq_bytes piece = kq_frame_bytes(frames, i);
        kq_buffer_append(&whole, piece.data, piece.size);
        zmq_msg_close(&frames->frames[i]);
    }
    kq_message_take(&frames->frames[first], &whole);
    frames->count = first + 1;
}

static void close_frame(void *frame)
{
    zmq_msg_close(frame);
    g_free(frame);
}

GBytes *kq_frames_take(kq_frames *frames, size_t index)
{
    if (index >= frames->count)
        return NULL;
    zmq_msg_t *kept = g_new(zmq_msg_t, 1);
    zmq_msg_init(kept);
    zmq_msg_move(kept, &frames->frames[index]);
    return g_bytes_new_with_free_func(zmq_msg_data(kept), zmq_msg_size(kept), close_frame, kept);
}

/* Its queue has no limit, since ZeroMQ would stall on a full one. */
void *kq_monitor_open(void *context, void *socket, int event_types)
{
    g_autofree char *address = g_strdup_printf("inproc://monitor-%" PRIx64, kq_random_id());
    void *monitor = zmq_socket(context, ZMQ_PAIR);
    if (monitor && kq_socket_set(monitor, ZMQ_RCVHWM, 0) &&
        zmq_socket_monitor(socket, address, event_types) == 0 && zmq_connect(monitor, address) == 0)
        return monitor;
    g_clear_pointer(&monitor, zmq_close);
    return NULL;
}

void kq_monitor_close(void *monitor, void *socket)
{
    if (!monitor)
        return;
    zmq_socket_monitor(socket, NULL, 0);
    zmq_close(monitor);
}

bool kq_monitor_next(void *monitor, kq_monitor_event *event)
{
    kq_frames frames;
    if (!kq_frames_receive(&frames, monitor))
        return false;
    const uint8_t *bytes = zmq_msg_data(&frames.frames[0]);
    memcpy(&event->type, bytes, sizeof event->type);
    memcpy(&event->value, bytes + sizeof event->type, sizeof event->value);
    kq_frames_close(&frames);
    return true;
}
