#include "client/uplink.h"

#include "common/limits.h"
#include "common/pack.h"

#define PART_BYTES (16 * KQ_MIB)
#define MAX_SPARE_BYTES (4 * KQ_MIB)

enum {
    MAX_SPARES = 32
};

struct kq_uplink {
    char *endpoint;
    kq_contact contact;
    kq_dealer dealer; /* closed if there was no socket to be had */
    int socket_fd;
    int monitor_fd;
    bool ever_connected;
    bool connected;
    bool broken; /* lost, but replies may still wait in the socket */
    bool has_sent;
    GAsyncQueue *spares[KQ_FRAME_KINDS];
};

static void free_frame(void *data)
{
    kq_uplink_frame *frame = data;
    kq_buffer_free(&frame->buffer);
    g_free(frame);
}

kq_uplink_frame *kq_uplink_frame_new(kq_uplink *uplink, kq_frame_kind kind)
{
    kq_uplink_frame *frame = g_async_queue_try_pop(uplink->spares[kind]);
    if (!frame)
        frame = g_new0(kq_uplink_frame, 1);
    frame->buffer.size = 0;
    frame->spares = uplink->spares[kind];
    g_atomic_ref_count_init(&frame->references);
    return frame;
}

kq_uplink_frame *kq_uplink_frame_share(kq_uplink_frame *frame)
{
    if (frame)
        g_atomic_ref_count_inc(&frame->references);
    return frame;
}

void kq_uplink_frame_release(kq_uplink_frame *frame)
{
    if (!frame || !g_atomic_ref_count_dec(&frame->references))
        return;
    if (frame->buffer.size <= MAX_SPARE_BYTES && g_async_queue_length(frame->spares) < MAX_SPARES)
        g_async_queue_push_front(frame->spares, frame);
    else
        free_frame(frame);
}

static void hang_up(kq_uplink *uplink)
{
    if (uplink->dealer.socket)
        kq_socket_set(uplink->dealer.socket, ZMQ_LINGER, 0);
    kq_dealer_close(&uplink->dealer);
    uplink->socket_fd = uplink->monitor_fd = -1;
    uplink->connected = uplink->broken = uplink->has_sent = false;
}

static bool get_option(void *socket, int option, int *value)
{
    return zmq_getsockopt(socket, option, value, &(size_t){sizeof *value}) == 0;
}

static bool dial(kq_uplink *uplink, kq_error *err)
{
    if (!kq_dealer_open(&uplink->dealer, err))
        return false;
    get_option(uplink->dealer.socket, ZMQ_FD, &uplink->socket_fd);
    get_option(uplink->dealer.monitor, ZMQ_FD, &uplink->monitor_fd);
    return true;
}

kq_uplink *kq_uplink_open(const char *endpoint, kq_security security, kq_error *err)
{
    kq_uplink *uplink = g_new0(kq_uplink, 1);
    uplink->endpoint = g_strdup(endpoint);
    for (int kind = 0; kind < KQ_FRAME_KINDS; kind++)
        uplink->spares[kind] = g_async_queue_new_full(free_frame);
    uplink->dealer = (kq_dealer){zmq_ctx_new(), &uplink->contact};
    if (kq_contact_init(&uplink->contact, uplink->endpoint, security, err) && dial(uplink, err))
        return uplink;
    kq_uplink_close(uplink);
    return NULL;
}

void kq_uplink_close(kq_uplink *uplink)
{
    hang_up(uplink);
    kq_context_close(uplink->dealer.context);
    for (int kind = 0; kind < KQ_FRAME_KINDS; kind++)
        g_async_queue_unref(uplink->spares[kind]);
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

bool kq_uplink_is_refused(const kq_uplink *uplink)
{
    return uplink->dealer.state == KQ_LINK_REFUSED;
}

bool kq_uplink_check_key(const kq_uplink *uplink, kq_error *err)
{
    bool is_snubbed = uplink->dealer.state == KQ_LINK_SNUBBED && !uplink->ever_connected &&
                      kq_endpoint_is_tcp(uplink->endpoint);
    return !(is_snubbed || kq_uplink_is_refused(uplink)) ||
           kq_contact_explain(&uplink->contact, uplink->dealer.state, err);
}

static GBytes *lend(kq_uplink_frame *frame)
{
    return g_bytes_new_with_free_func(frame->buffer.data, frame->buffer.size,
                                      (GDestroyNotify)kq_uplink_frame_release,
                                      kq_uplink_frame_share(frame));
}

static bool send_parts(kq_uplink *uplink, kq_bytes request, uint64_t ref, int last_flags)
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
        bool is_last = offset + PART_BYTES >= request.size;
        if (!kq_socket_send_buffer(uplink->dealer.socket, &part, is_last ? last_flags : 0))
            return false;
    }
    return true;
}

void kq_uplink_send(kq_uplink *uplink, kq_uplink_frame *frame, kq_uplink_frame *data, uint64_t ref)
{
    void *socket = uplink->dealer.socket;
    int flags = data ? ZMQ_SNDMORE : 0;
    g_autoptr(GBytes) head = lend(frame);
    g_autoptr(GBytes) inputs = data ? lend(data) : NULL;
    bool sent = frame->buffer.size <= KQ_MAX_FRAME_BYTES
                    ? kq_socket_send_bytes(socket, head, flags)
                    : send_parts(uplink, kq_buffer_bytes(&frame->buffer), ref, flags);
    if (sent && data)
        sent = kq_socket_send_data(socket, inputs, uplink->contact.is_encrypted, 0);
    uplink->has_sent = true;
    if (!sent)
        uplink->broken = true;
}

static bool has_socket(kq_uplink *uplink)
{
    kq_error ignored; /* without a socket, calls end as they do without a broker */
    return uplink->dealer.socket || (!kq_uplink_is_refused(uplink) && dial(uplink, &ignored));
}

kq_uplink_event kq_uplink_next(kq_uplink *uplink, kq_frames *frames)
{
    kq_dealer *dealer = &uplink->dealer;
    while (has_socket(uplink)) {
        if (kq_frames_receive(frames, dealer->socket))
            return KQ_UPLINK_REPLY;
        if (uplink->broken) {
            /* The old socket would hand what it still holds to the next broker, out of order. */
            hang_up(uplink);
            return KQ_UPLINK_LOST;
        }
        if (!kq_dealer_update(dealer)) {
            if (!kq_dealer_is_stale(dealer))
                break;
            hang_up(uplink);
        } else if (dealer->state == KQ_LINK_UP) {
            uplink->connected = uplink->ever_connected = true;
            return KQ_UPLINK_CONNECTED;
        } else {
            uplink->broken = uplink->connected || kq_uplink_is_refused(uplink);
        }
    }
    return KQ_UPLINK_IDLE;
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
    return uplink->broken || !get_option(uplink->dealer.socket, ZMQ_EVENTS, &events) ||
           (events & ZMQ_POLLIN);
}
