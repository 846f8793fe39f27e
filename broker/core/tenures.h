/* A tenure is one stay of a stream's state on a worker's device. This keeps each worker within
 * its room for them. */
#pragma once

#include "broker/core/model.h"

void kq_tenure_begin(kq_core *core, kq_stream *stream, kq_worker *worker, size_t state_bytes);

/* The executor has let go of the state, as it was ordered to. */
void kq_tenure_end(kq_core *core, kq_stream *stream);

/* Tells the executor to let go of it, with no snapshot. Does nothing if there is no owner. */
void kq_tenure_abandon(kq_core *core, kq_stream *stream);

/* Orders a last snapshot, whose arrival ends the tenure. */
void kq_tenure_park(kq_core *core, kq_stream *stream);

void kq_tenure_set_idle(kq_core *core, kq_stream *stream, bool idle);

static inline size_t kq_tenure_count(const kq_worker *worker)
{
    return worker->idle.length + worker->busy.length;
}

/* Starts to evict streams that have long been idle, more if the worker is nearly full, and all if
 * it is on its way out. */
void kq_tenures_evict(kq_core *core, kq_worker *worker);

/* The worker's executor is gone, and its state with it. */
void kq_tenures_lose(kq_core *core, kq_worker *worker);
