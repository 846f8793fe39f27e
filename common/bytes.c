#include "common/bytes.h"

#include <glib.h>

enum {
    FIRST_BYTES = 256
};

void kq_buffer_grow(kq_buffer *buffer, size_t extra_bytes)
{
    size_t doubled = MAX(2 * buffer->alloc, (size_t)FIRST_BYTES);
    buffer->alloc = MAX(buffer->size + extra_bytes, doubled);
    buffer->data = g_realloc(buffer->data, buffer->alloc);
}

void kq_buffer_free(kq_buffer *buffer)
{
    g_free(buffer->data);
    *buffer = (kq_buffer){0};
}
