#include "common/bytes.h"

#include <glib.h>
#include <xxhash.h>

enum {
    FIRST_BYTES = 256
};

char *kq_bytes_to_string(kq_bytes bytes)
{
    return g_strndup(bytes.size ? bytes.data : "", bytes.size);
}

unsigned kq_bytes_hash(const void *bytes)
{
    const kq_bytes *key = bytes;
    return (unsigned)XXH3_64bits(key->data, key->size);
}

int kq_bytes_match(const void *a, const void *b)
{
    return kq_bytes_equal(*(const kq_bytes *)a, *(const kq_bytes *)b);
}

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
