/* Writes msgpack values to a buffer. These are msgpack-c's packers, bound so that they inline. */
#pragma once

#include <msgpack.h>

#include "common/tensor.h"

static inline int kq_pack_write(void *buffer, const char *data, size_t size)
{
    kq_buffer_append(buffer, data, size);
    return 0;
}

#define KQ_PACKER(buffer) (&(msgpack_packer){buffer, kq_pack_write})

static inline void kq_pack_uint(kq_buffer *out, uint64_t value)
{
    msgpack_pack_uint64(KQ_PACKER(out), value);
}

static inline void kq_pack_int(kq_buffer *out, int64_t value)
{
    msgpack_pack_int64(KQ_PACKER(out), value);
}

static inline void kq_pack_real(kq_buffer *out, double value)
{
    msgpack_pack_double(KQ_PACKER(out), value);
}

static inline void kq_pack_bool(kq_buffer *out, bool value)
{
    if (value)
        msgpack_pack_true(KQ_PACKER(out));
    else
        msgpack_pack_false(KQ_PACKER(out));
}

static inline void kq_pack_text(kq_buffer *out, kq_bytes text)
{
    msgpack_pack_str(KQ_PACKER(out), text.size);
    kq_buffer_append(out, text.data, text.size);
}

static inline void kq_pack_string(kq_buffer *out, const char *string)
{
    kq_pack_text(out, kq_text(string));
}

/* Returns the space for the caller to fill before it writes anything else. */
static inline void *kq_pack_bin_space(kq_buffer *out, size_t size)
{
    msgpack_pack_bin(KQ_PACKER(out), size);
    return kq_buffer_extend(out, size);
}

static inline void kq_pack_bin(kq_buffer *out, kq_bytes bytes)
{
    msgpack_pack_bin(KQ_PACKER(out), bytes.size);
    kq_buffer_append(out, bytes.data, bytes.size);
}

static inline void kq_pack_array(kq_buffer *out, size_t count)
{
    msgpack_pack_array(KQ_PACKER(out), count);
}

static inline void kq_pack_map(kq_buffer *out, size_t count)
{
    msgpack_pack_map(KQ_PACKER(out), count);
}

static inline void kq_pack_object(kq_buffer *out, const msgpack_object *object)
{
    msgpack_pack_object(KQ_PACKER(out), *object);
}

/* A map or array that counts its own entries, up to 2^32 - 1. It may nest. */
typedef struct {
    kq_buffer *out;
    size_t header;
    uint32_t count;
} kq_collection;

kq_collection kq_begin_map(kq_buffer *out);
kq_collection kq_begin_array(kq_buffer *out);

/* Counts one entry, which the caller writes to the returned buffer. */
static inline kq_buffer *kq_item(kq_collection *array)
{
    uint32_t big_endian = __builtin_bswap32(++array->count);
    memcpy(array->out->data + array->header + 1, &big_endian, sizeof big_endian);
    return array->out;
}

/* Writes a key, whose value the caller writes: kq_pack_uint(kq_key(&map, "id"), 7) */
static inline kq_buffer *kq_key(kq_collection *map, const char *key)
{
    kq_pack_string(kq_item(map), key);
    return map->out;
}

/* Each adds a field to the map, unless the value is empty or 0. */
void kq_put_text(kq_collection *map, const char *key, kq_bytes text);
void kq_put_nonzero(kq_collection *map, const char *key, uint64_t value);

void kq_pack_ids(kq_buffer *out, const uint64_t *ids, size_t count);
void kq_pack_shape(kq_buffer *out, const kq_shape *shape);
void kq_pack_tensor(kq_buffer *out, const kq_tensor *tensor);

/* A digest as 16 hexadecimal digits, since JavaScript's numbers cannot hold 64 bits. */
void kq_pack_digest(kq_buffer *out, uint64_t digest);
