/* A request's `like`: the names, dtypes and shapes of the inputs that lie, as bare
 * bytes and job after job, in its second frame. */
#pragma once

#include "broker/requests/call.h"

typedef struct {
    kq_bytes name;
    kq_tensor tensor; /* its data has a size but no address */
    size_t offset;
} kq_pattern_entry;

typedef struct {
    kq_pattern_entry *entries; /* NULL if the request has no pattern */
    size_t count;
    size_t size;
    kq_bytes rest;          /* of the frame */
    struct kq_mould *mould; /* how it fits the pipeline, once a job has needed that */
} kq_pattern;

/* The pattern lasts as long as the request. */
bool kq_pattern_read(kq_call *call, kq_list like, kq_pattern *pattern, kq_error *err);

/* Takes the next job's bytes. */
bool kq_pattern_take(kq_pattern *pattern, kq_bytes *data, kq_error *err);

/* Fails if any bytes are left. */
bool kq_pattern_finish(const kq_pattern *pattern, kq_error *err);

static inline kq_bytes kq_pattern_slice(const kq_pattern_entry *entry, kq_bytes data)
{
    return kq_bytes_slice(data, entry->offset, entry->tensor.data.size);
}
