/* A batch that an executor has been given, and its result as it takes shape. */
#pragma once

#include <glib.h>

#include "common/work.h"
#include "kernels/pipeline.h"

typedef struct {
    kq_order order;
    const uint8_t *inputs; /* followed by the state, with KQ_LOAD_BYTES */
    uint8_t *outputs;      /* followed by the snapshot, with KQ_SNAPSHOT */
} kq_seat;

typedef struct {
    uint64_t lease;
    bool solo;
    kq_content_id version; /* empty if it runs nothing */
    kq_dims dims;
    size_t input_bytes;
    size_t output_bytes;

    size_t count;
    kq_seat *seats;
    kq_report *reports; /* all start as done */
    GBytes *data;
    kq_buffer outputs;
    kq_buffer causes;
    uint64_t device_ns;

    size_t started;
    size_t flights;
    size_t launch_limit; /* falls when the device runs out of memory */
    bool prepared;
    bool revoked; /* the broker no longer wants its result */
} kq_assignment;

/* Keeps a reference to `data`, which may be NULL. NULL if the parts do not fit together. */
kq_assignment *kq_assignment_new(const kq_batch *batch, GBytes *data);
void kq_assignment_free(kq_assignment *assignment);

/* Gives the jobs from `first` up to `end` a verdict other than done, unless they have one. */
void kq_assignment_refuse(kq_assignment *assignment, size_t first, size_t end, kq_verdict verdict,
                          const char *cause);

static inline bool kq_assignment_is_over(const kq_assignment *assignment)
{
    return assignment->started == assignment->count && assignment->flights == 0;
}
