/* ZeroMQ as every part of kernq uses it. */
#pragma once

#include <zmq.h>

#include "common/bytes.h"
#include "common/error.h"

/* "ipc://DIR/broker.sock", with DIR made absolute. Release with g_free. */
char *kq_endpoint_of_dir(const char *dir);

/* `dir`, else $KERNQ_DIR, else $XDG_STATE_HOME/kernq. Release with g_free. */
char *kq_dir_choose(const char *dir);

/* `endpoint`, else the socket in `dir`, else $KERNQ_ENDPOINT, else the socket in the default
 * folder. Release with g_free. */
char *kq_endpoint_choose(const char *endpoint, const char *dir);

/* The socket file that an endpoint names. NULL for any transport but ipc, since none of the
 * others has authentication, and for a path that no socket file can have. */
const char *kq_endpoint_path(const char *endpoint, kq_error *err);

/* A DEALER that reconnects quickly by itself, queues without limit and lingers briefly. */
void *kq_socket_connect(void *context, const char *endpoint, kq_error *err);
void *kq_socket_dealer(void *context); /* The same, not yet connected. NULL with errno set. */

/* One that refuses to send while it is not connected, and drops its queue on losing its peer. */
void *kq_socket_connect_lossy(void *context, const char *endpoint, kq_error *err);

bool kq_socket_set(void *socket, int option, int value);
void kq_context_close(void *context); /* once its sockets are closed */

/* Makes a message of the buffer's memory, without a copy, and leaves the buffer empty. */
void kq_message_take(zmq_msg_t *message, kq_buffer *buffer);

/* Neither waits. Both retry when interrupted, and give false with errno set otherwise. A message
 * that was not sent is still the caller's to close. */
bool kq_socket_send(void *socket, zmq_msg_t *message, int flags);
bool kq_socket_receive(void *socket, zmq_msg_t *message);

/* Sends the buffer as one frame, or drops it. Either way it is left empty. */
bool kq_socket_send_buffer(void *socket, kq_buffer *buffer, int flags);

static inline kq_bytes kq_message_bytes(zmq_msg_t *message)
{
    return (kq_bytes){zmq_msg_data(message), zmq_msg_size(message)};
}

bool kq_socket_send_copy(void *socket, kq_bytes bytes, int flags);

/* The first frames of a message; any more are dropped. */
typedef struct {
    zmq_msg_t frames[4];
    size_t count;
} kq_frames;

/* False, with nothing to close, if no message is waiting. */
bool kq_frames_receive(kq_frames *frames, void *socket);
void kq_frames_close(kq_frames *frames);

/* Absent past the last frame. */
static inline kq_bytes kq_frame(kq_frames *frames, size_t index)
{
    return index < frames->count ? kq_message_bytes(&frames->frames[index]) : (kq_bytes){0};
}
