#include "tools/bench/peers/client/echo.h"

#include <glib.h>

typedef struct {
    kq_store *store;
    kq_store_shape shape;
    kq_buffer *results; /* for each producer */
    size_t count;
} worker;

static void answer(void *data, const char *record)
{
    worker *self = data;
    kq_store_header header;
    memcpy(&header, record, sizeof header);
    kq_buffer_append(&self->results[header.producer], record, kq_store_result_bytes(&self->shape));
    self->count++;
}

static void *serve(void *data)
{
    for (worker *self = data;; self->count = 0) {
        kq_store_take(self->store, answer, self);
        if (self->count)
            kq_store_finish(self->store, self->results);
        for (size_t i = 0; i < self->shape.producers; i++)
            self->results[i].size = 0;
    }
    return NULL;
}

void kq_echo_start(const char *address, const kq_store_shape *shape, size_t partition)
{
    worker *self = g_new(worker, 1);
    *self = (worker){kq_store_open(address, shape, partition), *shape,
                     g_new0(kq_buffer, shape->producers)};
    g_thread_unref(g_thread_new("worker", serve, self));
}
