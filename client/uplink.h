/* The connection to the broker. It tells when it is made and lost, and nothing sent on one
 * connection arrives on the next. It belongs to one thread at a time. */
#pragma once

#include <glib.h>
#include <poll.h>

#include "common/contact.h"

typedef struct kq_uplink kq_uplink;

kq_uplink *kq_uplink_open(const char *endpoint, kq_security security, kq_error *err);
void kq_uplink_close(kq_uplink *uplink); /* Release its frames first. */

const char *kq_uplink_endpoint(const kq_uplink *uplink);
bool kq_uplink_is_connected(const kq_uplink *uplink);

/* The broker has refused the key, which is final. It comes with KQ_UPLINK_LOST. */
bool kq_uplink_is_refused(const kq_uplink *uplink);

/* Fails if there is reason to think that the key is why it is not connected. */
bool kq_uplink_check_key(const kq_uplink *uplink, kq_error *err);

/* A buffer that ZeroMQ sends without a copy. It is reused once everyone has released it, which
 * spares a busy client the page faults of fresh memory. */
typedef struct {
    kq_buffer buffer;
    gatomicrefcount references;
    GAsyncQueue *spares;
} kq_uplink_frame;

/* The two differ so much in size that they are reused apart. */
typedef enum {
    KQ_HEAD_FRAME,
    KQ_DATA_FRAME,
    KQ_FRAME_KINDS
} kq_frame_kind;

kq_uplink_frame *kq_uplink_frame_new(kq_uplink *uplink, kq_frame_kind kind);

/* Both accept NULL. */
kq_uplink_frame *kq_uplink_frame_share(kq_uplink_frame *frame);
void kq_uplink_frame_release(kq_uplink_frame *frame);

/* Sends a request, in parts if it is large. `data` may be NULL. The frames must not change
 * afterwards. */
void kq_uplink_send(kq_uplink *uplink, kq_uplink_frame *frame, kq_uplink_frame *data, uint64_t ref);

typedef enum {
    KQ_UPLINK_IDLE,
    KQ_UPLINK_REPLY, /* in `frames`, which must then be closed: its map, and any data */
    KQ_UPLINK_CONNECTED,
    KQ_UPLINK_LOST, /* comes after the connection's last reply */
} kq_uplink_event;

/* Does not wait. */
kq_uplink_event kq_uplink_next(kq_uplink *uplink, kq_frames *frames);

enum {
    KQ_UPLINK_FDS = 2
};

/* What to wait for after KQ_UPLINK_IDLE. */
void kq_uplink_get_fds(const kq_uplink *uplink, struct pollfd fds[KQ_UPLINK_FDS]);

/* A send can swallow the signal on those descriptors. Tells whether one did since the last call. */
bool kq_uplink_missed_signal(kq_uplink *uplink);
