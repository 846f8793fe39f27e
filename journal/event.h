/* The facts that the journal records. All state of the queue is a fold over them. */
#pragma once

#include "common/status.h"
#include "common/unpack.h"
#include "journal/storage.h"

/* Bytes that are stored apart from the events, so that folding reads none of them. */
typedef struct {
    kq_address address; /* 0 when `size` is */
    uint64_t size;
    uint64_t digest;
} kq_payload;

/* The numbers are part of the format. */
typedef enum {
    KQ_EVENT_EPOCH = 1,
    KQ_EVENT_PIPELINE,
    KQ_EVENT_ACTIVATED,
    KQ_EVENT_QUEUE,
    KQ_EVENT_PLATFORM,
    KQ_EVENT_REQUEST,
    KQ_EVENT_ACCEPTED,
    KQ_EVENT_LEASED,
    KQ_EVENT_RETURNED,
    KQ_EVENT_FINISHED,
    KQ_EVENT_STATE,
    KQ_EVENT_STREAM,
    KQ_EVENT_RETIRED,
    KQ_EVENT_ERASED,
    KQ_EVENT_COMPACTED,
    KQ_EVENT_KEY,
    KQ_EVENT_TYPE_END,
} kq_event_type;

/* A broker started. No lease of an earlier epoch counts any more. */
typedef struct {
    uint64_t number;
} kq_epoch_event;

/* Versions, queues and platforms are numbered from 1, and other events refer to them so. */
typedef struct {
    uint64_t version;
    kq_payload definition;
    kq_payload weights;
} kq_pipeline_event;

typedef struct {
    uint64_t version;
} kq_activated_event;

typedef struct {
    uint64_t number;
    kq_bytes name;
    uint64_t weight;
    bool paused;
} kq_queue_event;

typedef struct {
    uint64_t number;
    kq_bytes text; /* from kq_pipeline_platform */
} kq_platform_event;

/* A producer's request was accepted; its new jobs follow. */
typedef struct {
    uint64_t producer;
    uint64_t seq;
    uint64_t first_id;
    uint64_t count;
} kq_request_event;

/* An input that is an earlier job's output. Events hold arrays of these, in the inputs' order. */
typedef struct {
    uint64_t job;
    uint64_t from; /* the offset in that job's outputs */
    uint64_t to;   /* the offset in this job's inputs */
    uint64_t size;
    kq_payload outputs; /* that job's; known only once it is done */
} kq_link;

typedef struct {
    uint64_t id;
    uint64_t version;
    uint64_t queue;
    uint64_t seed;
    kq_payload inputs; /* packed, without the linked ones */
    kq_bytes dims;     /* a uint32_t for each variable dimension */
    kq_bytes stream;
    kq_bytes key;
    uint64_t fingerprint; /* of what a repeat of the key must match */
    kq_bytes group;
    int64_t priority;
    uint64_t delay_ms;
    uint64_t deadline_ms;  /* 0 for none */
    uint64_t timeout_ms;   /* 0 for the default */
    uint64_t max_attempts; /* 0 for the default */
    kq_bytes after;        /* a uint64_t for each job to wait for, linked ones included */
    kq_bytes links;
    uint64_t retry_of;
    bool goes_first; /* in its stream, in place of the failed job that it retries */
    uint64_t owner;  /* the first key with its producer's name; 0 for the operator */
} kq_accepted_event;

typedef struct {
    uint64_t number; /* within its epoch */
    uint64_t worker;
    kq_bytes jobs; /* a uint64_t for each */
} kq_leased_event;

/* A lease ended without an outcome for this job, which is queued again. */
typedef struct {
    uint64_t id;
    uint64_t attempts;  /* charged so far */
    uint64_t suspicion; /* how strictly it must be kept apart from other jobs */
    bool spared;        /* it failed once, and the worker got the benefit of the doubt */
    int64_t not_before_us;
    kq_address lease;
    kq_address previous; /* this job's last event of this type */
    kq_bytes cause;      /* only if an attempt was charged */
} kq_returned_event;

/* A job's one outcome. */
typedef struct {
    uint64_t id;
    uint64_t status; /* a final kq_status */
    uint64_t attempts;
    kq_address accepted;
    kq_address lease;
    uint64_t platform;
    kq_payload outputs; /* packed; their digest is the result's */
    uint64_t device_ns;

    uint64_t position; /* these four only for a done job of a stream; the first has position 1 */
    uint64_t state_before;
    uint64_t state_after;
    kq_address previous_step;

    kq_address returned; /* this job's last KQ_EVENT_RETURNED */
    kq_bytes error;
    kq_bytes links; /* those of its acceptance, with `outputs` filled in */
} kq_finished_event;

typedef enum {
    KQ_STATE_SNAPSHOT = 1, /* the state that the step at `position` left; it changes nothing */
    KQ_STATE_SET,          /* an operator's state */
    KQ_STATE_RESET,        /* no bytes: the next job starts from its version's initial state */
    KQ_STATE_ADOPTED,      /* rebuilt on another platform, at an operator's word */
} kq_state_origin;

/* A stream's state as of `position`. Streams are scoped to the name of the version's pipeline. */
typedef struct {
    uint64_t version;
    kq_bytes stream;
    uint64_t origin;
    uint64_t position;
    uint64_t digest; /* kq_state_digest of the bytes */
    kq_payload bytes;
    kq_address previous; /* the stream's last event of this type */
} kq_state_event;

typedef enum {
    KQ_STREAM_UNBLOCKED = 1, /* its failed job was given up */
    KQ_STREAM_DIVERGED,      /* rebuilding its state failed, for `reason` */
    KQ_STREAM_ADOPTING,      /* an operator accepts whatever rebuilding gives */
    KQ_STREAM_CLOSED,        /* forgotten; the name may start again at position 0 */
} kq_stream_change;

typedef struct {
    uint64_t version;
    kq_bytes stream;
    uint64_t change;
    kq_bytes reason;
} kq_stream_event;

/* No job of this version is left, and its weights may be pruned. */
typedef struct {
    uint64_t version;
} kq_retired_event;

/* These jobs are forgotten, and these bytes are to be removed from the files. */
typedef struct {
    kq_bytes jobs;       /* a uint64_t for each */
    kq_bytes extents;    /* of kq_extent */
    kq_address previous; /* the last such event whose bytes are still there */
} kq_erased_event;

/* Segments were or are being rewritten. It restates what their events would otherwise tell. */
typedef struct {
    uint64_t last_id;
    uint64_t first_id;     /* every job from this one on is there, unless it was erased */
    int64_t first_wall_us; /* and so is all that happened since */
    kq_address erased;     /* the last KQ_EVENT_ERASED whose bytes are still there */
} kq_compacted_event;

typedef enum {
    KQ_ROLE_REVOKED,
    KQ_ROLE_PRODUCER,
    KQ_ROLE_WORKER,
    KQ_ROLE_ADMIN,
} kq_role;

/* A key is let in, or revoked. Keys are numbered from 1. */
typedef struct {
    uint64_t number;
    kq_bytes name;
    uint64_t role;
    kq_bytes public_key; /* Z85 */
} kq_key_event;

typedef struct {
    kq_event_type type;
    uint32_t size;      /* with its frame */
    kq_address address; /* where it stands in the journal */
    int64_t time_us;    /* the queue's own clock, which never jumps or runs back */
    int64_t wall_us;
    union {
        kq_epoch_event epoch;
        kq_pipeline_event pipeline;
        kq_activated_event activated;
        kq_queue_event queue;
        kq_platform_event platform;
        kq_request_event request;
        kq_accepted_event accepted;
        kq_leased_event leased;
        kq_returned_event returned;
        kq_finished_event finished;
        kq_state_event state;
        kq_stream_event stream;
        kq_retired_event retired;
        kq_erased_event erased;
        kq_compacted_event compacted;
        kq_key_event key;
    };
} kq_event;

const char *kq_event_name(kq_event_type type);

static inline kq_extent kq_event_extent(const kq_event *event)
{
    return (kq_extent){event->address, event->size, KQ_EVENT_BLOCK};
}

static inline kq_extent kq_payload_extent(const kq_payload *payload)
{
    return (kq_extent){payload->address, payload->size, KQ_PAYLOAD_BLOCK};
}

/* Sets `payloads` to those that the event brought into the journal, and returns their number. */
size_t kq_event_payloads(const kq_event *event, kq_payload payloads[2]);

/* The job that the event is about, or 0. */
uint64_t kq_event_job(const kq_event *event);

void kq_event_encode(const kq_event *event, kq_buffer *out);

/* The event's strings point into `bytes`. */
bool kq_event_decode(kq_event *event, kq_bytes bytes, kq_unpacker *unpacker, kq_error *err);

/* Events hold their arrays as unaligned bytes. */
static inline size_t kq_link_count(kq_bytes links)
{
    return links.size / sizeof(kq_link);
}

static inline kq_link kq_link_at(kq_bytes links, size_t index)
{
    kq_link link;
    memcpy(&link, (const uint8_t *)links.data + index * sizeof link, sizeof link);
    return link;
}
