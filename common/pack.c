#include "common/pack.h"

enum {
    ARRAY_32 = 0xdd,
    MAP_32 = 0xdf
};

static kq_collection begin(kq_buffer *out, uint8_t marker)
{
    kq_collection collection = {.out = out, .header = out->size};
    kq_buffer_append(out, (uint8_t[5]){marker}, 5);
    return collection;
}

kq_collection kq_begin_map(kq_buffer *out)
{
    return begin(out, MAP_32);
}

kq_collection kq_begin_array(kq_buffer *out)
{
    return begin(out, ARRAY_32);
}

void kq_put_text(kq_collection *map, const char *key, kq_bytes text)
{
    if (text.size)
        kq_pack_text(kq_key(map, key), text);
}

void kq_put_nonzero(kq_collection *map, const char *key, uint64_t value)
{
    if (value)
        kq_pack_uint(kq_key(map, key), value);
}

void kq_pack_ids(kq_buffer *out, const uint64_t *ids, size_t count)
{
    kq_pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        kq_pack_uint(out, ids[i]);
}

void kq_pack_shape(kq_buffer *out, const kq_shape *shape)
{
    kq_pack_array(out, shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        kq_pack_int(out, shape->dims[axis]);
}

void kq_pack_tensor(kq_buffer *out, const kq_tensor *tensor)
{
    kq_pack_map(out, 3);
    kq_pack_string(out, "dtype");
    kq_pack_string(out, kq_dtype_name(tensor->dtype));
    kq_pack_string(out, "shape");
    kq_pack_shape(out, &tensor->shape);
    kq_pack_string(out, "data");
    kq_pack_bin(out, tensor->data);
}

void kq_pack_digest(kq_buffer *out, uint64_t digest)
{
    char digits[16];
    for (size_t place = sizeof digits; place-- > 0; digest >>= 4)
        digits[place] = "0123456789abcdef"[digest & 15];
    kq_pack_text(out, (kq_bytes){digits, sizeof digits});
}
