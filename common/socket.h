/* ZeroMQ as every part of kernq uses it. */
#pragma once

#include <glib.h>
#include <zmq.h>

#include "common/bytes.h"
#include "common/error.h"
#include "common/limits.h"

/* "ipc://DIR/broker.sock", with DIR made absolute. Release with g_free. */
char *kq_endpoint_of_dir(const char *dir);

/* `dir`, else $KERNQ_DIR, else $XDG_STATE_HOME/kernq. Release with g_free. */
char *kq_dir_choose(const char *dir);

/* `endpoint`, else the socket in `dir`, else $KERNQ_ENDPOINT, else the socket in the default
 * folder. Release with g_free. */
char *kq_endpoint_choose(const char *endpoint, const char *dir);

bool kq_endpoint_is_tcp(const char *endpoint);

/* The socket file that an endpoint names. NULL for any transport but ipc, and for a path that no
 * socket file can have. */
const char *kq_endpoint_path(const char *endpoint, kq_error *err);

/* Has the kernel end a connection whose other host has not answered for that long. ZeroMQ's own
 * heartbeats would end healthy ones under load. */
bool kq_socket_tune_tcp(void *socket, const char *endpoint, int dead_link_ms);

bool kq_socket_set(void *socket, int option, int value);
/* Spreads its connections over several threads, where the host has the cores. */
void *kq_server_context_new(void);
void kq_context_close(void *context); /* once its sockets are closed */

/* Makes a message of the buffer's memory, without a copy, and leaves the buffer empty. */
void kq_message_take(zmq_msg_t *message, kq_buffer *buffer);

/* Does not wait. Retries when interrupted, and gives false with errno set otherwise. A message
 * that was not sent is still the caller's to close. */
bool kq_socket_send(void *socket, zmq_msg_t *message, int flags);

/* Sends the buffer as one frame, or drops it. Either way it is left empty. */
bool kq_socket_send_buffer(void *socket, kq_buffer *buffer, int flags);

static inline kq_bytes kq_message_bytes(zmq_msg_t *message)
{
    return (kq_bytes){zmq_msg_data(message), zmq_msg_size(message)};
}

bool kq_socket_send_copy(void *socket, kq_bytes bytes, int flags);

/* Sends the bytes as one frame, which holds a reference to them. */
bool kq_socket_send_bytes(void *socket, GBytes *bytes, int flags);

/* ZeroMQ encrypts a frame in one go, and serves no other connection meanwhile. So large data goes
 * there as several frames, which kq_frames_join puts together. */
#define KQ_PIECE_BYTES (32 * KQ_MIB)
bool kq_socket_send_data(void *socket, GBytes *bytes, bool is_encrypted, int flags);

/* The first frames of a message; any more are dropped. */
typedef struct {
    zmq_msg_t frames[KQ_MAX_REQUEST_BYTES / KQ_PIECE_BYTES + 4];
    size_t count;
} kq_frames;

/* False, with nothing to close, if no message is waiting. */
bool kq_frames_receive(kq_frames *frames, void *socket);
void kq_frames_close(kq_frames *frames);

/* Makes one frame of those from `first` on. */
void kq_frames_join(kq_frames *frames, size_t first);

/* Takes over a frame, without a copy. NULL past the last. */
GBytes *kq_frames_take(kq_frames *frames, size_t index);

/* Absent past the last frame. */
static inline kq_bytes kq_frame_bytes(kq_frames *frames, size_t index)
{
    return index < frames->count ? kq_message_bytes(&frames->frames[index]) : (kq_bytes){0};
}

/* A socket that tells of another's connections. NULL with errno set. */
void *kq_monitor_open(void *context, void *socket, int event_types);
void kq_monitor_close(void *monitor, void *socket); /* before the socket; accepts NULL */

typedef struct {
    uint16_t type;
    uint32_t value;
} kq_monitor_event;

bool kq_monitor_next(void *monitor, kq_monitor_event *event); /* Does not wait. */
