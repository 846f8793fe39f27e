/* A borrowed run of bytes, and a buffer that grows. */
#pragma once

#include <msgpack/sbuffer.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Not owned, not terminated, not aligned. `data` is NULL when the value is absent. */
typedef struct {
    const void *data;
    size_t size;
} kq_bytes;

/* The arguments that print a kq_bytes through "%.*s". */
#define KQ_TEXT(bytes) (int)(bytes).size, (bytes).data ? (const char *)(bytes).data : ""

static inline kq_bytes kq_text(const char *text)
{
    return (kq_bytes){text, text ? strlen(text) : 0};
}

static inline bool kq_bytes_equal(kq_bytes a, kq_bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool kq_bytes_is(kq_bytes bytes, const char *text)
{
    return kq_bytes_equal(bytes, kq_text(text));
}

static inline kq_bytes kq_bytes_slice(kq_bytes bytes, size_t offset, size_t size)
{
    return (kq_bytes){size ? (const uint8_t *)bytes.data + offset : bytes.data, size};
}

/* For bytes that hold a uint64_t for each id. */
static inline size_t kq_id_count(kq_bytes ids)
{
    return ids.size / sizeof(uint64_t);
}

static inline uint64_t kq_id_at(kq_bytes ids, size_t index)
{
    uint64_t id;
    memcpy(&id, (const uint8_t *)ids.data + index * sizeof id, sizeof id);
    return id;
}

/* A terminated copy. Release with g_free. */
char *kq_bytes_to_string(kq_bytes bytes);

/* For a GHashTable whose keys point to a kq_bytes. */
unsigned kq_bytes_hash(const void *bytes);
int kq_bytes_match(const void *a, const void *b);

/* Starts as {0}; set `size` to 0 to reuse it. Its memory comes from malloc. */
typedef msgpack_sbuffer kq_buffer;

void kq_buffer_grow(kq_buffer *buffer, size_t extra_bytes);
void kq_buffer_free(kq_buffer *buffer); /* Leaves it empty and usable. */

/* Makes room for that many more bytes. */
static inline void kq_buffer_reserve(kq_buffer *buffer, size_t size)
{
    if (buffer->alloc - buffer->size < size || !buffer->data)
        kq_buffer_grow(buffer, size);
}

/* Adds `size` bytes for the caller to fill. Earlier pointers into the buffer die. */
static inline void *kq_buffer_extend(kq_buffer *buffer, size_t size)
{
    kq_buffer_reserve(buffer, size);
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

static inline void kq_buffer_append(kq_buffer *buffer, const void *data, size_t size)
{
    if (size)
        memcpy(kq_buffer_extend(buffer, size), data, size);
}

static inline kq_bytes kq_buffer_bytes(const kq_buffer *buffer)
{
    return (kq_bytes){buffer->data, buffer->size};
}
