/* The data of a message, gathered in pieces: long runs of shared memory go in by reference, and
 * all else is copied. Starts as {0}. */
#pragma once

#include <glib.h>

#include "common/bytes.h"

enum {
    KQ_ROPE_DUE_COPIES = 8
};

typedef struct {
    size_t offset; /* in `copies` */
    kq_bytes source;
} kq_due_copy;

typedef struct {
    size_t size;
    size_t expected_size; /* a guess, which spares the copies some growing */
    bool may_linger;      /* so it must not keep a large owner alive for a small part of it */

    GPtrArray *pieces; /* of GBytes; then come the copies, and then the run */
    kq_buffer copies;
    kq_due_copy due[KQ_ROPE_DUE_COPIES]; /* made late, when memory has fetched their bytes */
    size_t due_count;
    kq_bytes run;
    GBytes *run_owner;
} kq_rope;

/* Adds `size` bytes for the caller to fill before anything else is added. */
void *kq_rope_extend(kq_rope *rope, size_t size);
void kq_rope_retract(kq_rope *rope, size_t size); /* undoes that */

/* `bytes` lie within `owner`, which must last until the rope is finished. */
void kq_rope_share(kq_rope *rope, GBytes *owner, kq_bytes bytes);

/* The pieces, or NULL if there are no bytes. Leaves the rope empty. */
GPtrArray *kq_rope_finish(kq_rope *rope);
