#include "client/uplink.h"

#include <errno.h>

#include "common/limits.h"
#include "common/pack.h"

#define PART_BYTES (16 * KQ_MIB)
#define MAX_SPARE_BYTES (4 * KQ_MIB)

enum {
    MAX_SPARES = 32
};

struct kq_uplink {
    char *endpoint;
    void *context;
    void *socket; /* NULL if there was none to be had */
    void *monitor;
    int socket_fd;
    int monitor_fd;
    unsigned dials;
    bool connected;
    bool broken; /* lost, but replies may still wait in the socket */
    bool has_sent;
    GAsyncQueue *spares;
};

static void free_frame(void *data)
{
    kq_uplink_frame *frame = data;
    kq_buffer_free(&frame->buffer);
    g_free(frame);
}

kq_uplink_frame *kq_uplink_frame_new(kq_uplink *uplink)
{
    kq_uplink_frame *frame = g_async_queue_try_pop(uplink->spares);
    if (!frame)
        frame = g_new0(kq_uplink_frame, 1);
    frame->buffer.size = 0;
    frame->spares = uplink->spares;
    g_atomic_ref_count_init(&frame->references);
    return frame;
}

kq_uplink_frame *kq_uplink_frame_share(kq_uplink_frame *frame)
{
    g_atomic_ref_count_inc(&frame->references);
    return frame;
}

void kq_uplink_frame_release(kq_uplink_frame *frame)
{
    if (!g_atomic_ref_count_dec(&frame->references))
        return;
    if (frame->buffer.alloc <= MAX_SPARE_BYTES && g_async_queue_length(frame->spares) < MAX_SPARES)
        g_async_queue_push_front(frame->spares, frame);
    else
        free_frame(frame);
}

static void hang_up(kq_uplink *uplink)
{
    if (uplink->socket) {
        zmq_socket_monitor(uplink->socket, NULL, 0);
        zmq_setsockopt(uplink->socket, ZMQ_LINGER, &(int){0}, sizeof(int));
    }
    g_clear_pointer(&uplink->socket, zmq_close);
    g_clear_pointer(&uplink->monitor, zmq_close);
    uplink->socket_fd = uplink->monitor_fd = -1;
    uplink->connected = uplink->broken = uplink->has_sent = false;
}

static bool get_option(void *socket, int option, int *value)
{
    return zmq_getsockopt(socket, option, value, &(size_t){sizeof *value}) == 0;
}

/* The monitor is in place before the socket connects, so that it misses nothing. */
static bool dial(kq_uplink *uplink, kq_error *err)
{
    const int events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED;
    g_autofree char *address = g_strdup_printf("inproc://monitor-%u", uplink->dials++);
    uplink->socket = kq_socket_dealer(uplink->context);
    uplink->monitor = zmq_socket(uplink->context, ZMQ_PAIR);
    if (uplink->socket && uplink->monitor &&
        zmq_setsockopt(uplink->monitor, ZMQ_RCVHWM, &(int){0}, sizeof(int)) == 0 &&
        zmq_socket_monitor(uplink->socket, address, events) == 0 &&
        zmq_connect(uplink->monitor, address) == 0 &&
        get_option(uplink->socket, ZMQ_FD, &uplink->socket_fd) &&
        get_option(uplink->monitor, ZMQ_FD, &uplink->monitor_fd) &&
        zmq_connect(uplink->socket, uplink->endpoint) == 0)
        return true;
    kq_error_set(err, KQ_ERR_IO, "connect to %s: %s", uplink->endpoint, zmq_strerror(errno));
    hang_up(uplink);
    return false;
}

kq_uplink *kq_uplink_open(const char *endpoint, kq_error *err)
{
    if (!kq_endpoint_path(endpoint, err))
        return NULL;
    kq_uplink *uplink = g_new0(kq_uplink, 1);
    uplink->endpoint = g_strdup(endpoint);
    uplink->spares = g_async_queue_new_full(free_frame);
    uplink->context = zmq_ctx_new();
    if (dial(uplink, err))
        return uplink;
    kq_uplink_close(uplink);
    return NULL;
}

void kq_uplink_close(kq_uplink *uplink)
{
    hang_up(uplink);
    while (zmq_ctx_term(uplink->context) != 0 && errno == EINTR)
        continue;
    g_async_queue_unref(uplink->spares);
    g_free(uplink->endpoint);
    g_free(uplink);
}

const char *kq_uplink_endpoint(const kq_uplink *uplink)
{
    return uplink->endpoint;
}

bool kq_uplink_is_connected(const kq_uplink *uplink)
{
    return uplink->connected;
}

static void release_sent_frame(void *data G_GNUC_UNUSED, void *frame)
{
    kq_uplink_frame_release(frame);
}

static bool send_whole(kq_uplink *uplink, kq_uplink_frame *frame)
{
    zmq_msg_t message;
    if (zmq_msg_init_data(&message, frame->buffer.data, frame->buffer.size, release_sent_frame,
                          kq_uplink_frame_share(frame)) != 0)
        g_error("out of memory");
    bool sent = kq_socket_send(uplink->socket, &message, 0);
    zmq_msg_close(&message);
    return sent;
}

static bool send_parts(kq_uplink *uplink, kq_bytes request, uint64_t ref)
{
    for (size_t offset = 0; offset < request.size; offset += PART_BYTES) {
        kq_buffer part = {0};
        kq_collection map = kq_begin_map(&part);
        kq_pack_string(kq_key(&map, "op"), "part");
        kq_pack_uint(kq_key(&map, "ref"), ref);
        kq_pack_uint(kq_key(&map, "offset"), offset);
        kq_pack_uint(kq_key(&map, "total"), request.size);
        kq_pack_bin(kq_key(&map, "data"),
                    kq_bytes_slice(request, offset, MIN(PART_BYTES, request.size - offset)));
        if (!kq_socket_send_buffer(uplink->socket, &part, 0))
            return false;
    }
    return true;
}

void kq_uplink_send(kq_uplink *uplink, kq_uplink_frame *frame, uint64_t ref)
{
    kq_bytes request = kq_buffer_bytes(&frame->buffer);
    bool sent = request.size <= KQ_MAX_FRAME_BYTES ? send_whole(uplink, frame)
                                                   : send_parts(uplink, request, ref);
    uplink->has_sent = true;
    if (!sent)
        uplink->broken = true;
}

/* The number of the monitor's next event, or 0. */
static uint16_t next_monitor_event(kq_uplink *uplink, zmq_msg_t *message)
{
    uint16_t event = 0;
    if (!kq_socket_receive(uplink->monitor, message))
        return 0;
    memcpy(&event, zmq_msg_data(message), sizeof event);
    kq_socket_receive(uplink->monitor, message); /* the address */
    return event;
}

kq_uplink_event kq_uplink_next(kq_uplink *uplink, zmq_msg_t *message)
{
    kq_error ignored; /* without a socket, calls end as they do without a broker */
    if (!uplink->socket && !dial(uplink, &ignored))
        return KQ_UPLINK_IDLE;
    while (!kq_socket_receive(uplink->socket, message)) {
        if (uplink->broken) {
            /* The old socket would hand what it still holds to the next broker, out of order. */
            hang_up(uplink);
            return KQ_UPLINK_LOST;
        }
        uint16_t event = next_monitor_event(uplink, message);
        if (event == 0)
            return KQ_UPLINK_IDLE;
        if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
            uplink->connected = true;
            return KQ_UPLINK_CONNECTED;
        }
        uplink->broken = uplink->connected;
    }
    return KQ_UPLINK_REPLY;
}

void kq_uplink_get_fds(const kq_uplink *uplink, struct pollfd fds[KQ_UPLINK_FDS])
{
    fds[0] = (struct pollfd){.fd = uplink->socket_fd, .events = POLLIN};
    fds[1] = (struct pollfd){.fd = uplink->monitor_fd, .events = POLLIN};
}

bool kq_uplink_missed_signal(kq_uplink *uplink)
{
    int events = 0;
    if (!uplink->has_sent)
        return false;
    uplink->has_sent = false;
    return uplink->broken || !get_option(uplink->socket, ZMQ_EVENTS, &events) ||
           (events & ZMQ_POLLIN);
}
