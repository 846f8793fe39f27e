/* Things to do at a time on the queue's clock. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "broker/core.h"

typedef GSequence kq_timers;

/* Lives inside its owner, who sets `fire` and `data`. */
typedef struct {
    void (*fire)(kq_core *core, void *data);
    void *data;
    int64_t at_us;
    uint64_t order;
    GSequenceIter *place;
} kq_timer;

/* Replaces any earlier setting. Timers of one time fire in the order set. */
void kq_timer_set(kq_core *core, kq_timer *timer, int64_t at_us);
void kq_timer_cancel(kq_timer *timer);

int64_t kq_timers_next_us(const kq_core *core);

/* Fires the earliest timer if it is due. */
bool kq_timers_fire_one(kq_core *core);
