#include "common/record.h"

#include <glib.h>
#include <inttypes.h>

#include "common/row.h"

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

/* Being cold keeps it from being unrolled, which gains nothing with an unknown schema. */
__attribute__((cold)) void kq_record_write_row(kq_schema schema, uint64_t tag, const void *record,
                                               kq_buffer *out)
{
    kq_row_write(schema, tag, record, out);
}
