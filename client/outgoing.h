/* One request on its way to the broker, and the callers who wait for it. */
#pragma once

#include "client/kernq.h"
#include "client/pattern.h"
#include "client/uplink.h"
#include "common/pack.h"
#include "common/record.h"

typedef struct kq_ticket kq_ticket;

/* A ticket's part of a reply, or else an error. */
typedef struct {
    const kq_value *value;
    const kernq_result *model; /* if the value is a short row: the result that it is like, */
    kq_bytes outputs;          /* and its share of the reply's data */
    const kernq_error *err;
} kq_answer;

/* `scratch` lasts until it returns. */
typedef void kq_ticket_receiver(const kq_ticket *ticket, const kq_answer *answer,
                                msgpack_zone *scratch);

/* A caller's claim to one answer: for one job, or for a whole request that is not about jobs. */
struct kq_ticket {
    kq_ticket_receiver *receive; /* NULL once it has had its answer */
    kernq_callback *callback;
    void *data;
    size_t *unanswered;    /* counts down when the receiver has returned */
    size_t index;          /* within its call, so 0 marks where a call starts */
    uint64_t id;           /* of the job, once known */
    int64_t wait_until_us; /* for room in the queue, and for the job to be final */
    int64_t deadline_us;   /* for the broker's answer */
    size_t offset;         /* of what it asks, in the request's frame */
    size_t size;
    size_t data_offset; /* and in its data */
    size_t data_size;
};

typedef enum {
    KQ_ASK_SUBMIT,
    KQ_ASK_RUN,
    KQ_ASK_RESULTS,
    KQ_ASK_CANCEL,
    KQ_ASK_OTHER,
} kq_ask;

typedef struct {
    kq_ask ask;
    char *pipeline;
    char *queue;
    GArray *tickets;
    kq_input_pattern *pattern; /* may be NULL */
    bool is_ordered;           /* it has jobs of a stream, or is part of a chain */
    int64_t created_us; /* once it was filled: copying a large call is no wait for the broker */

    kq_uplink *uplink;
    kq_uplink_frame *frame;
    kq_uplink_frame *data; /* the inputs that follow the pattern; NULL without one */
    kq_collection fields;
    kq_collection items; /* jobs or ids */
    uint32_t own_fields; /* how many the ticket of KQ_ASK_OTHER holds */
    bool is_stale;       /* the frame was sent, or no longer matches the tickets */

    GList link;
    uint64_t ref;  /* 0 unless it is in flight */
    uint64_t seq;  /* kept for as long as the broker may have accepted it */
    bool was_lost; /* a connection broke while it was in flight */
    int64_t backoff_us;
    int64_t retry_us;
    kernq_error *refusal; /* the latest retryable one, or NULL */
} kq_outgoing;

kq_outgoing *kq_outgoing_new(kq_uplink *uplink, kq_ask ask, const char *pipeline,
                             const char *queue);
void kq_outgoing_free(kq_outgoing *request);

static inline kq_ticket *kq_outgoing_ticket(const kq_outgoing *request, size_t index)
{
    return &g_array_index(request->tickets, kq_ticket, index);
}

static inline bool kq_outgoing_adds_jobs(const kq_outgoing *request)
{
    return request->ask == KQ_ASK_SUBMIT || request->ask == KQ_ASK_RUN;
}

/* Each copies the ticket. The first gives the bytes that the job takes. */
size_t kq_outgoing_add_job(kq_outgoing *request, const kq_ticket *ticket, const kernq_job *job);
void kq_outgoing_add_id(kq_outgoing *request, const kq_ticket *ticket);
void kq_outgoing_add_fields(kq_outgoing *request, const kq_ticket *ticket, const kq_value *map);

/* Whether more calls may join it. */
bool kq_outgoing_is_open(const kq_outgoing *request);

/* Whether any ticket still waits for its answer. */
bool kq_outgoing_is_wanted(const kq_outgoing *request);

/* Moves the later half of its calls to a new request. NULL if it holds only one. */
kq_outgoing *kq_outgoing_split(kq_outgoing *request);

/* Sends it with its `ref` and `seq`. Tickets that have had their answer are left out, unless it
 * was lost: a resend must repeat the original. */
void kq_outgoing_send(kq_outgoing *request, uint64_t producer, uint64_t follows, int64_t now_us);
