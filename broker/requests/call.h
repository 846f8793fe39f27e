/* One client request on its way to a reply. */
#pragma once

#include "broker/core/model.h"
#include "common/pack.h"
#include "common/record.h"

/* Whom to answer. It can outlive the request's bytes. */
typedef struct {
    kq_peer *peer;
    GBytes *ref;       /* packed; NULL if the request had none */
    bool is_terse;     /* it takes a result that is like the one before as a short row */
    bool takes_frames; /* and a row's outputs in the frames that follow the reply */
} kq_caller;

kq_caller kq_caller_copy(const kq_caller *caller);
void kq_caller_clear(kq_caller *caller);

/* Writes "ok" and "ref" to `out`, and returns the map for further fields. */
kq_collection kq_reply_begin(const kq_caller *caller, kq_buffer *out);

/* Both send once all that has been journaled is durable. `job` is an index, or -1. The first
 * takes over `frames`, which may be NULL. */
void kq_reply_send(kq_core *core, const kq_caller *caller, kq_buffer *out, GPtrArray *frames);
void kq_reply_error(kq_core *core, const kq_caller *caller, const kq_error *err, int64_t job);

typedef struct {
    kq_core *core;
    kq_caller caller;
    const kq_value *body; /* a map, without "op" and "ref" */
    kq_bytes data;        /* a second frame; absent if there is none */
    kq_collection reply;
    int64_t job_at_fault;
    bool is_whole;       /* it came in parts */
    bool answered_later; /* so `reply` is not sent */
} kq_call;

/* Fills in call->reply, or fails having changed nothing. */
typedef bool kq_handler(kq_call *call, kq_error *err);

/* Memory that lasts as long as the request. */
void *kq_call_allocate(kq_call *call, size_t size);

/* The ids in a list, as an array that lasts as long as the request. */
uint64_t *kq_call_read_ids(kq_call *call, kq_list list, const char *field, kq_error *err);

#define KQ_PIPELINE_FIELD(record, ...)                                                             \
    KQ_FIELD(record, pipeline, KQ_STRING, .min = 1, .max = KQ_MAX_LABEL_BYTES, __VA_ARGS__)
#define KQ_LABEL_FIELD(record, member, ...)                                                        \
    KQ_FIELD(record, member, KQ_STRING, .min = 1, .max = KQ_MAX_LABEL_BYTES, __VA_ARGS__)
#define KQ_QUEUE_FIELD(record, ...)                                                                \
    KQ_FIELD(record, queue, KQ_STRING, .min = 1, .max = KQ_MAX_NAME_BYTES, __VA_ARGS__)
#define KQ_IDS_FIELD(record)                                                                       \
    KQ_FIELD(record, ids, KQ_LIST, .required = true, .max = KQ_MAX_REQUEST_JOBS)

/* Fails unless the queue exists or the caller can make it. */
bool kq_call_check_queue(const kq_call *call, kq_bytes name, kq_error *err);

/* Fails, for now, unless the disk has room for that many bytes of new work. */
bool kq_take_room(kq_core *core, uint64_t size_bytes, kq_error *err);

/* Adds how far back the journal reaches, if it has been pruned. */
void kq_describe_reach(const kq_core *core, kq_collection *map);

/* Adds a span of time to the map, as a real number of milliseconds. */
static inline void kq_put_span_ms(kq_collection *map, const char *key, int64_t span_us)
{
    kq_pack_real(kq_key(map, key), (double)span_us / KQ_MS);
}

/* Packs a map of name to tensor, from packed bytes. */
void kq_pack_ports(kq_buffer *out, const kq_ports *ports, const void *bytes);
