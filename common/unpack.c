#include "common/unpack.h"

#include <glib.h>
#include <inttypes.h>

#include "common/record.h"

enum {
    ZONE_BYTES = 1 << 20,
    MAX_VALUES = 1 << 24, /* a value costs 24 bytes once parsed, and may be one byte long */
};

/* For the markers 0xc0 to 0xdf: the width of the length that follows, the fixed bytes after
 * that, and the values that each unit of length stands for (0: the length counts bytes). */
static const struct {
    uint8_t length_bytes;
    uint8_t fixed_bytes;
    uint8_t values_per_unit;
} markers[32] = {
    [0x04] = {1, 0, 0},  [0x05] = {2, 0, 0}, [0x06] = {4, 0, 0}, [0x07] = {1, 1, 0},
    [0x08] = {2, 1, 0},  [0x09] = {4, 1, 0}, [0x0a] = {0, 4, 0}, [0x0b] = {0, 8, 0},
    [0x0c] = {0, 1, 0},  [0x0d] = {0, 2, 0}, [0x0e] = {0, 4, 0}, [0x0f] = {0, 8, 0},
    [0x10] = {0, 1, 0},  [0x11] = {0, 2, 0}, [0x12] = {0, 4, 0}, [0x13] = {0, 8, 0},
    [0x14] = {0, 2, 0},  [0x15] = {0, 3, 0}, [0x16] = {0, 5, 0}, [0x17] = {0, 9, 0},
    [0x18] = {0, 17, 0}, [0x19] = {1, 0, 0}, [0x1a] = {2, 0, 0}, [0x1b] = {4, 0, 0},
    [0x1c] = {2, 0, 1},  [0x1d] = {4, 0, 1}, [0x1e] = {2, 0, 2}, [0x1f] = {4, 0, 2},
};

/* Steps over one marker and its bytes, and returns the number of values that it contains. */
static uint64_t skip_header(const uint8_t *data, size_t size, uint64_t *offset)
{
    uint8_t marker = data[(*offset)++];
    if (marker < 0x80 || marker >= 0xe0)
        return 0;
    if (marker < 0xa0)
        return (marker & 15U) * (marker < 0x90 ? 2 : 1);
    if (marker < 0xc0) {
        *offset += marker & 31U;
        return 0;
    }
    uint64_t length = 0;
    for (int i = 0; i < markers[marker & 31].length_bytes; i++, ++*offset)
        length = length << 8 | (*offset < size ? data[*offset] : 0);
    uint64_t values_per_unit = markers[marker & 31].values_per_unit;
    *offset += markers[marker & 31].fixed_bytes + (values_per_unit ? 0 : length);
    return length * values_per_unit;
}

/* msgpack-c allocates what a container declares before it sees the contents. */
static bool check_counts(kq_bytes bytes, kq_error *err)
{
    uint64_t offset = 0;
    uint64_t declared = 1;
    uint64_t seen = 0;
    for (; seen < declared && offset < bytes.size && declared <= MAX_VALUES; seen++)
        declared += skip_header(bytes.data, bytes.size, &offset);
    if (offset > bytes.size || declared - seen > bytes.size - offset)
        return kq_fail(err, KQ_ERR_INVALID, "not msgpack: it ends in the middle of a value");
    if (declared > MAX_VALUES)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "the message holds more than %d values", MAX_VALUES);
    if (offset < bytes.size)
        return kq_fail(err, KQ_ERR_INVALID, "not msgpack: %" PRIu64 " bytes follow the first value",
                       bytes.size - offset);
    return true;
}

const kq_value *kq_unpack(kq_unpacker *unpacker, kq_bytes bytes, kq_error *err)
{
    if (!check_counts(bytes, err))
        return NULL;
    if (unpacker->zone)
        msgpack_zone_clear(unpacker->zone);
    else
        unpacker->zone = msgpack_zone_new(ZONE_BYTES);
    size_t offset = 0;
    if (msgpack_unpack(bytes.data, bytes.size, &offset, unpacker->zone, &unpacker->root) ==
        MSGPACK_UNPACK_SUCCESS)
        return &unpacker->root;
    kq_error_set(err, KQ_ERR_INVALID, "not msgpack, or nested more than 32 deep");
    return NULL;
}

void kq_unpacker_free(kq_unpacker *unpacker)
{
    g_clear_pointer(&unpacker->zone, msgpack_zone_free);
}

const kq_value *kq_value_find(const kq_value *map, const char *key)
{
    if (map->type != MSGPACK_OBJECT_MAP)
        return NULL;
    kq_bytes wanted = kq_text(key);
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        if (pair->key.type == MSGPACK_OBJECT_STR &&
            kq_bytes_equal(kq_value_bytes(&pair->key), wanted))
            return &pair->val;
    }
    return NULL;
}

bool kq_value_refuse(const kq_value *value, const char *expected, kq_error *err)
{
    static const char *const kinds[] = {
        [MSGPACK_OBJECT_NIL] = "nil",          [MSGPACK_OBJECT_BOOLEAN] = "a bool",
        [MSGPACK_OBJECT_STR] = "a string",     [MSGPACK_OBJECT_BIN] = "bin",
        [MSGPACK_OBJECT_ARRAY] = "an array",   [MSGPACK_OBJECT_MAP] = "a map",
        [MSGPACK_OBJECT_EXT] = "an extension", [MSGPACK_OBJECT_FLOAT32] = NULL,
    };
    kq_number number = 0;
    if (value->type != MSGPACK_OBJECT_BOOLEAN && kq_value_number(value, &number))
        return kq_fail(err, KQ_ERR_INVALID, "expected %s, got %.20Lg", expected, number);
    return kq_fail(err, KQ_ERR_INVALID, "expected %s, got %s", expected, kinds[value->type]);
}

bool kq_value_number(const kq_value *value, kq_number *number)
{
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        *number = value->via.boolean;
        return true;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        *number = value->via.u64;
        return true;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        *number = value->via.i64;
        return true;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        *number = value->via.f64;
        return true;
    default:
        return false;
    }
}

static bool convert_integer(const kq_value *value, kq_dtype dtype, void *integer, kq_error *err)
{
    kq_number number;
    if (value->type != MSGPACK_OBJECT_BOOLEAN && kq_value_number(value, &number) &&
        kq_number_store(number, dtype, integer, err))
        return true;
    return kq_value_refuse(value, dtype == KQ_INT64 ? "an integer" : "an integer from 0", err);
}

bool kq_value_uint(const kq_value *value, uint64_t *integer, kq_error *err)
{
    if (value->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return convert_integer(value, KQ_UINT64, integer, err);
    *integer = value->via.u64;
    return true;
}

bool kq_value_int(const kq_value *value, int64_t *integer, kq_error *err)
{
    if (value->type != MSGPACK_OBJECT_POSITIVE_INTEGER || value->via.u64 > INT64_MAX)
        return convert_integer(value, KQ_INT64, integer, err);
    *integer = value->via.i64;
    return true;
}

bool kq_value_digest(const kq_value *value, uint64_t *digest, kq_error *err)
{
    bool valid = value->type == MSGPACK_OBJECT_STR && value->via.str.size == 16;
    *digest = 0;
    for (size_t place = 0; valid && place < 16; place++) {
        int digit = g_ascii_xdigit_value(value->via.str.ptr[place]);
        valid = digit >= 0;
        *digest = *digest << 4 | (digit & 15);
    }
    return valid || kq_value_refuse(value, "16 hexadecimal digits", err);
}

typedef struct {
    kq_bytes dtype;
    kq_list shape;
    kq_bytes data;
} wire_tensor;

static const kq_field tensor_fields[] = {
    KQ_FIELD(wire_tensor, dtype, KQ_STRING, .required = true),
    KQ_FIELD(wire_tensor, shape, KQ_LIST, .required = true, .max = KQ_MAX_RANK),
    KQ_FIELD(wire_tensor, data, KQ_BINARY, .required = true),
};

bool kq_value_tensor_type(kq_bytes dtype, const kq_value *shape, size_t rank, kq_tensor *tensor,
                          kq_error *err)
{
    if (!kq_dtype_parse(dtype, &tensor->dtype, err))
        return kq_fail_in(err, "dtype");
    tensor->shape.rank = (int)rank;
    for (size_t axis = 0; axis < rank; axis++)
        if (!kq_value_int(&shape[axis], &tensor->shape.dims[axis], err))
            return kq_fail_in(err, "shape");
    int64_t count = kq_shape_count(&tensor->shape);
    if (count < 0)
        return kq_fail(err, KQ_ERR_INVALID, "shape: no tensor can have the shape %s",
                       kq_shape_text(&tensor->shape).text);
    tensor->data = (kq_bytes){NULL, (size_t)count * kq_dtype_size(tensor->dtype)};
    return true;
}

bool kq_value_tensor(const kq_value *value, kq_tensor *tensor, kq_error *err)
{
    wire_tensor wire = {0};
    if (!kq_record_read_map(KQ_SCHEMA(tensor_fields), value, &wire, err) ||
        !kq_value_tensor_type(wire.dtype, wire.shape.items, wire.shape.count, tensor, err))
        return false;
    size_t size = tensor->data.size;
    tensor->data = wire.data;
    if (size != wire.data.size)
        return kq_fail(err, KQ_ERR_INVALID, "data: expected %zu bytes for %s %s, got %zu", size,
                       kq_dtype_name(tensor->dtype), kq_shape_text(&tensor->shape).text,
                       wire.data.size);
    return true;
}
