/* Moves C structs to and from msgpack by a table of their fields. Requests are maps, which name
 * the fields. Events and worker messages are rows, which list them in order. */
#pragma once

#include <stddef.h>

#include "common/unpack.h"

typedef struct {
    const kq_value *items; /* NULL when the list is absent */
    size_t count;
} kq_list;

typedef struct {
    uint64_t value;
    bool given;
} kq_optional;

typedef enum {
    KQ_UINT,     /* uint64_t */
    KQ_INT,      /* int64_t */
    KQ_FLAG,     /* bool */
    KQ_STRING,   /* kq_bytes: UTF-8 with no NUL */
    KQ_BINARY,   /* kq_bytes */
    KQ_OPTIONAL, /* kq_optional; only read */
    KQ_LIST,     /* kq_list; only read */
    KQ_ANY,      /* const kq_value *; only read */
} kq_field_type;

typedef struct {
    kq_bytes name;
    size_t offset;
    kq_field_type type;
    bool required;
    uint64_t min; /* bounds on the value of an integer, or the length of anything else */
    uint64_t max; /* 0 for none */
} kq_field;

#define KQ_NAMED_FIELD(label, record, member, ...)                                                 \
    {                                                                                              \
        .name = {label, sizeof(label) - 1}, .offset = offsetof(record, member),                    \
        .type = __VA_ARGS__                                                                        \
    }
#define KQ_FIELD(record, member, ...) KQ_NAMED_FIELD(#member, record, member, __VA_ARGS__)

typedef struct {
    const kq_field *fields;
    size_t count; /* at most 64 */
} kq_schema;

#define KQ_SCHEMA_OF(fields)                                                                       \
    {                                                                                              \
        fields, sizeof(fields) / sizeof(fields)[0]                                                 \
    }
#define KQ_SCHEMA(fields) ((kq_schema)KQ_SCHEMA_OF(fields))

/* Absent and nil fields keep the value that the record has, which is thus their default. An
 * unknown, repeated or ill-typed field is an error that names it. */
bool kq_record_read_map(kq_schema schema, const kq_value *map, void *record, kq_error *err);

/* The same, but passes over unknown fields: replies may gain some. */
bool kq_record_pick_map(kq_schema schema, const kq_value *map, void *record, kq_error *err);

/* Takes the values in the schema's order. The row may stop early. */
bool kq_record_read_row(kq_schema schema, kq_list row, void *record, kq_error *err);

/* Writes the array [tag, fields...], without the fields at its end that are zero or absent. */
void kq_record_write_row(kq_schema schema, uint64_t tag, const void *record, kq_buffer *out);

/* Splits what kq_record_write_row wrote. */
bool kq_record_open_row(const kq_value *value, uint64_t *tag, kq_list *row, kq_error *err);
