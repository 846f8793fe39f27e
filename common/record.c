#include "common/record.h"

#include <glib.h>
#include <inttypes.h>

#include "common/pack.h"

static bool in_bounds(const kq_field *field, uint64_t number, const char *unit, kq_error *err)
{
    if (number < field->min)
        return kq_fail(err, KQ_ERR_INVALID, "expected at least %" PRIu64 "%s, got %" PRIu64,
                       field->min, unit, number);
    if (field->max && number > field->max)
        return kq_fail(err, *unit ? KQ_ERR_TOO_LARGE : KQ_ERR_INVALID,
                       "expected at most %" PRIu64 "%s, got %" PRIu64, field->max, unit, number);
    return true;
}

static bool read_uint(const kq_field *field, const kq_value *value, uint64_t *out, kq_error *err)
{
    return kq_value_uint(value, out, err) && in_bounds(field, *out, "", err);
}

static bool read_bytes(const kq_field *field, const kq_value *value, kq_bytes *out, kq_error *err)
{
    bool is_text = field->type == KQ_STRING;
    if (value->type != (is_text ? MSGPACK_OBJECT_STR : MSGPACK_OBJECT_BIN))
        return kq_value_refuse(value, is_text ? "a string" : "bin", err);
    *out = kq_value_bytes(value);
    if (!in_bounds(field, out->size, " bytes", err))
        return false;
    if (is_text && !g_utf8_validate_len(out->data, out->size, NULL))
        return kq_fail(err, KQ_ERR_INVALID, "expected UTF-8 text with no NUL");
    return true;
}

static bool read_value(const kq_field *field, const kq_value *value, void *member, kq_error *err)
{
    switch (field->type) {
    case KQ_UINT:
        return read_uint(field, value, member, err);
    case KQ_INT:
        return kq_value_int(value, member, err);
    case KQ_FLAG:
        if (value->type != MSGPACK_OBJECT_BOOLEAN)
            return kq_value_refuse(value, "a bool", err);
        *(bool *)member = value->via.boolean;
        return true;
    case KQ_STRING:
    case KQ_BINARY:
        return read_bytes(field, value, member, err);
    case KQ_OPTIONAL:
        ((kq_optional *)member)->given = true;
        return read_uint(field, value, &((kq_optional *)member)->value, err);
    case KQ_LIST:
        if (value->type != MSGPACK_OBJECT_ARRAY)
            return kq_value_refuse(value, "an array", err);
        *(kq_list *)member =
            (kq_list){value->via.array.size ? value->via.array.ptr : value, value->via.array.size};
        return in_bounds(field, value->via.array.size, " items", err);
    case KQ_ANY:
        *(const kq_value **)member = value;
        return true;
    }
    g_assert_not_reached();
}

static bool read_field(const kq_field *field, const kq_value *value, void *record, kq_error *err)
{
    if (value->type == MSGPACK_OBJECT_NIL && !field->required)
        return true;
    return read_value(field, value, (char *)record + field->offset, err) ||
           kq_fail_in(err, "%.*s", KQ_TEXT(field->name));
}

static bool refuse_unknown(kq_schema schema, kq_bytes name, kq_error *err)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < schema.count; i++)
        g_string_append_printf(known, "%s%.*s", i ? ", " : "", KQ_TEXT(schema.fields[i].name));
    name.size = MIN(name.size, 100);
    return kq_fail(err, KQ_ERR_INVALID, "unknown field \"%.*s\"; expected one of: %s",
                   KQ_TEXT(name), known->str);
}

static bool check_required(kq_schema schema, uint64_t seen, kq_error *err)
{
    for (size_t i = 0; i < schema.count; i++)
        if (schema.fields[i].required && !(seen >> i & 1))
            return kq_fail(err, KQ_ERR_INVALID, "the field \"%.*s\" is missing",
                           KQ_TEXT(schema.fields[i].name));
    return true;
}

static bool read_map(kq_schema schema, const kq_value *map, bool strict, void *record,
                     kq_error *err)
{
    if (map->type != MSGPACK_OBJECT_MAP)
        return kq_value_refuse(map, "a map", err);
    uint64_t seen = 0;
    for (uint32_t entry = 0; entry < map->via.map.size; entry++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[entry];
        if (pair->key.type != MSGPACK_OBJECT_STR)
            return kq_value_refuse(&pair->key, "a string as a field's name", err);
        kq_bytes name = kq_value_bytes(&pair->key);
        size_t i = 0;
        while (i < schema.count && !kq_bytes_equal(name, schema.fields[i].name))
            i++;
        if (i == schema.count && strict)
            return refuse_unknown(schema, name, err);
        if (i == schema.count)
            continue;
        if (seen >> i & 1)
            return kq_fail(err, KQ_ERR_INVALID, "the field \"%.*s\" comes twice", KQ_TEXT(name));
        seen |= (uint64_t)1 << i;
        if (!read_field(&schema.fields[i], &pair->val, record, err))
            return false;
    }
    return check_required(schema, seen, err);
}

bool kq_record_read_map(kq_schema schema, const kq_value *map, void *record, kq_error *err)
{
    return read_map(schema, map, true, record, err);
}

bool kq_record_pick_map(kq_schema schema, const kq_value *map, void *record, kq_error *err)
{
    return read_map(schema, map, false, record, err);
}

bool kq_record_open_row(const kq_value *value, uint64_t *tag, kq_list *row, kq_error *err)
{
    if (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size == 0)
        return kq_value_refuse(value, "an array that starts with a tag", err);
    *row = (kq_list){value->via.array.ptr + 1, value->via.array.size - 1};
    return kq_value_uint(value->via.array.ptr, tag, err);
}

bool kq_record_read_row(kq_schema schema, kq_list row, void *record, kq_error *err)
{
    if (row.count > schema.count)
        return kq_fail(err, KQ_ERR_INVALID, "expected at most %zu fields, got %zu", schema.count,
                       row.count);
    for (size_t i = 0; i < row.count; i++)
        if (!read_field(&schema.fields[i], &row.items[i], record, err))
            return false;
    return true;
}

static bool is_set(const kq_field *field, const void *record)
{
    const void *member = (const char *)record + field->offset;
    if (field->type == KQ_FLAG)
        return *(const bool *)member;
    if (field->type == KQ_STRING || field->type == KQ_BINARY)
        return ((const kq_bytes *)member)->data != NULL;
    return *(const uint64_t *)member != 0;
}

enum {
    MAX_NUMBER_BYTES = 9 /* nor is any header longer */
};

static size_t most_bytes(const kq_field *field, const void *record)
{
    const kq_bytes *member = (const void *)((const char *)record + field->offset);
    return MAX_NUMBER_BYTES +
           (field->type == KQ_STRING || field->type == KQ_BINARY ? member->size : 0);
}

static int write_in_reserve(void *cursor, const char *data, size_t size)
{
    *(char **)cursor = mempcpy(*(char **)cursor, data, size);
    return 0;
}

static void write_field(const kq_field *field, const void *record, msgpack_packer *packer)
{
    const void *member = (const char *)record + field->offset;
    const kq_bytes *bytes = member;
    if (field->type == KQ_UINT)
        msgpack_pack_uint64(packer, *(const uint64_t *)member);
    else if (field->type == KQ_INT)
        msgpack_pack_int64(packer, *(const int64_t *)member);
    else if (field->type == KQ_FLAG)
        is_set(field, record) ? msgpack_pack_true(packer) : msgpack_pack_false(packer);
    else if (!is_set(field, record))
        msgpack_pack_nil(packer);
    else if (field->type == KQ_STRING)
        msgpack_pack_str_with_body(packer, bytes->data, bytes->size);
    else
        msgpack_pack_bin_with_body(packer, bytes->data, bytes->size);
}

/* Every job passes through here twice. Inlined whole, the packers keep their place in a register.
 */
__attribute__((flatten)) void kq_record_write_row(kq_schema schema, uint64_t tag,
                                                  const void *record, kq_buffer *out)
{
    size_t count = schema.count;
    while (count > 0 && !is_set(&schema.fields[count - 1], record))
        count--;
    size_t room = 2 * MAX_NUMBER_BYTES;
    for (size_t i = 0; i < count; i++)
        room += most_bytes(&schema.fields[i], record);
    kq_buffer_reserve(out, room);

    char *cursor = out->data + out->size;
    msgpack_packer packer = {&cursor, write_in_reserve};
    msgpack_pack_array(&packer, 1 + count);
    msgpack_pack_uint64(&packer, tag);
    for (size_t i = 0; i < count; i++)
        write_field(&schema.fields[i], record, &packer);
    out->size = cursor - out->data;
}
