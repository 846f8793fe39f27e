#include "tools/replay/conveyor.h"

#include <glib.h>
#include <stdatomic.h>

#include "common/limits.h"

enum {
    CRATES = 8,
    CRATE_CUES = 1024,
};

#define CRATE_BYTES KQ_MIB

typedef struct {
    kq_cue cues[CRATE_CUES];
    size_t count;
    kq_buffer bytes; /* that the cues point to, so it grows only while there are none */
    bool is_last;
} crate;

typedef struct {
    kq_cue_source source;
    GAsyncQueue *empty;
    GAsyncQueue *full;
    crate *filling;
    atomic_bool is_unwanted;
    bool source_ok;
    kq_error source_error;
} conveyor;

/* NULL if that field holds no bytes. */
static kq_bytes *bytes_of(const kq_cue *cue, const kq_field *field)
{
    bool holds_bytes = field->type == KQ_STRING || field->type == KQ_BINARY;
    kq_bytes *bytes = (kq_bytes *)((const char *)cue + field->offset);
    return holds_bytes && bytes->data ? bytes : NULL;
}

static bool load_crate(const kq_cue *cue, void *data, kq_error *err)
{
    conveyor *self = data;
    kq_schema schema = kq_cue_schema(cue->type);
    size_t size = 0;
    for (size_t i = 0; i < schema.count; i++) {
        const kq_bytes *bytes = bytes_of(cue, &schema.fields[i]);
        size += bytes ? bytes->size : 0;
    }
    crate *box = self->filling;
    if (box->count == CRATE_CUES || (box->count > 0 && box->bytes.size + size > CRATE_BYTES)) {
        g_async_queue_push(self->full, box);
        box = self->filling = g_async_queue_pop(self->empty);
    }
    if (box->count == 0)
        kq_buffer_reserve(&box->bytes, MAX(size, CRATE_BYTES));

    kq_cue *copy = &box->cues[box->count++];
    *copy = *cue;
    for (size_t i = 0; i < schema.count; i++) {
        kq_bytes *bytes = bytes_of(copy, &schema.fields[i]);
        if (bytes)
            bytes->data =
                memcpy(kq_buffer_extend(&box->bytes, bytes->size), bytes->data, bytes->size);
    }
    return !self->is_unwanted || kq_fail(err, KQ_OK, "no more cues are wanted");
}

static void *run_source(void *data)
{
    conveyor *self = data;
    self->filling = g_async_queue_pop(self->empty);
    self->source_ok =
        self->source.give(self->source.data, (kq_cue_sink){load_crate, self}, &self->source_error);
    self->filling->is_last = true;
    g_async_queue_push(self->full, self->filling);
    return NULL;
}

static bool unload_crates(conveyor *self, kq_cue_sink sink, kq_error *err)
{
    for (bool is_last = false; !is_last;) {
        crate *box = g_async_queue_pop(self->full);
        for (size_t i = 0; i < box->count && !self->is_unwanted; i++)
            if (!sink.take(&box->cues[i], sink.data, err))
                self->is_unwanted = true;
        if (box->bytes.size > CRATE_BYTES)
            kq_buffer_free(&box->bytes);
        is_last = box->is_last;
        box->count = 0;
        box->bytes.size = 0;
        g_async_queue_push(self->empty, box);
    }
    return !self->is_unwanted;
}

static void free_crate(void *data)
{
    kq_buffer_free(&((crate *)data)->bytes);
    g_free(data);
}

bool kq_convey(kq_cue_source source, kq_cue_sink sink, kq_error *err)
{
    g_autoptr(GAsyncQueue) empty = g_async_queue_new_full(free_crate);
    g_autoptr(GAsyncQueue) full = g_async_queue_new();
    for (int i = 0; i < CRATES; i++)
        g_async_queue_push(empty, g_new0(crate, 1));
    conveyor self = {.source = source, .empty = empty, .full = full};
    GThread *thread = g_thread_new("reader", run_source, &self);
    bool sink_ok = unload_crates(&self, sink, err);
    g_thread_join(thread);
    if (sink_ok && !self.source_ok)
        *err = self.source_error;
    return sink_ok && self.source_ok;
}
