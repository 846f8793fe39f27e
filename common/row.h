/* The body of kq_record_write_row, for callers on every job's path. With a constant schema it
 * compiles to straight code, in which the CPU can predict the width of each number. */
#pragma once

#include <msgpack.h>

#include "common/record.h"

#define KQ_ROW_INLINE static inline __attribute__((always_inline))
#define KQ_ROW_UNROLLED _Pragma("GCC unroll 32")

enum {
    KQ_ROW_NUMBER_BYTES = 9 /* nor is any header longer */
};

KQ_ROW_INLINE bool kq_row_has_bytes(const kq_field *field)
{
    return field->type == KQ_STRING || field->type == KQ_BINARY;
}

KQ_ROW_INLINE bool kq_row_is_set(const kq_field *field, const void *member)
{
    if (field->type == KQ_FLAG)
        return *(const bool *)member;
    if (kq_row_has_bytes(field))
        return ((const kq_bytes *)member)->data != NULL;
    return *(const uint64_t *)member != 0;
}

static inline int kq_row_write_in_reserve(void *cursor, const char *data, size_t size)
{
    *(char **)cursor = mempcpy(*(char **)cursor, data, size);
    return 0;
}

KQ_ROW_INLINE void kq_row_write_field(const kq_field *field, const void *member,
                                      msgpack_packer *packer)
{
    const kq_bytes *bytes = member;
    if (field->type == KQ_UINT)
        msgpack_pack_uint64(packer, *(const uint64_t *)member);
    else if (field->type == KQ_INT)
        msgpack_pack_int64(packer, *(const int64_t *)member);
    else if (field->type == KQ_FLAG)
        kq_row_is_set(field, member) ? msgpack_pack_true(packer) : msgpack_pack_false(packer);
    else if (!kq_row_is_set(field, member))
        msgpack_pack_nil(packer);
    else if (field->type == KQ_STRING)
        msgpack_pack_str_with_body(packer, bytes->data, bytes->size);
    else
        msgpack_pack_bin_with_body(packer, bytes->data, bytes->size);
}

/* A row ends with its last field that is set. */
KQ_ROW_INLINE size_t kq_row_length(kq_schema schema, const void *record)
{
    KQ_ROW_UNROLLED
    for (size_t count = schema.count; count > 0; count--) {
        const kq_field *last = &schema.fields[count - 1];
        if (kq_row_is_set(last, (const char *)record + last->offset))
            return count;
    }
    return 0;
}

KQ_ROW_INLINE void kq_row_write(kq_schema schema, uint64_t tag, const void *record, kq_buffer *out)
{
    size_t count = kq_row_length(schema, record);
    size_t room = (2 + schema.count) * KQ_ROW_NUMBER_BYTES;
    KQ_ROW_UNROLLED
    for (size_t i = 0; i < schema.count; i++) {
        const void *member = (const char *)record + schema.fields[i].offset;
        if (kq_row_has_bytes(&schema.fields[i]))
            room += ((const kq_bytes *)member)->size;
    }
    kq_buffer_reserve(out, room);

    char *cursor = out->data + out->size;
    msgpack_packer packer = {&cursor, kq_row_write_in_reserve};
    msgpack_pack_array(&packer, 1 + count);
    msgpack_pack_uint64(&packer, tag);
    KQ_ROW_UNROLLED
    for (size_t i = 0; i < schema.count; i++) {
        if (i == count)
            break;
        kq_row_write_field(&schema.fields[i], (const char *)record + schema.fields[i].offset,
                           &packer);
    }
    out->size = cursor - out->data;
}
