/* Output for people and for programs. Whatever text users supplied stays inert in both. */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "common/unpack.h"

/* Integers past 2^63, NaN and the infinities become strings, and bin becomes base64. */
json_t *kq_json_of_value(const kq_value *value);
json_t *kq_json_of_number(kq_number number, bool is_integer);
json_t *kq_json_of_text(const char *text); /* NULL gives NULL, which json_pack's "o*" omits */

/* An object's fields; 0 or NULL if they are absent. */
static inline double kq_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline const char *kq_text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

GStrv kq_names_in(const json_t *objects); /* the "name" of each */

/* Text for people. Release it with g_free. */
char *kq_format_line(const char *format, ...) KQ_PRINTF(1); /* with control characters escaped */
char *kq_format_span(double span_ms);
char *kq_format_bytes(double bytes);
char *kq_format_time(double wall_ms); /* local, to the millisecond */

/* One line of ASCII on standard output. */
void kq_print_json(const json_t *json);
void kq_print_rounded_json(const json_t *json); /* for measurements: reals get 7 digits */

/* One line on standard output, with control characters escaped. */
void kq_print_line(const char *format, ...) KQ_PRINTF(1);

/* "kernq: ..." on standard error. It may have several lines. */
void kq_print_note(const char *format, ...) KQ_PRINTF(1);

typedef enum {
    KQ_CELL_TEXT,
    KQ_CELL_NUMBER, /* these four are aligned to the right */
    KQ_CELL_BYTES,
    KQ_CELL_SPAN_MS,
    KQ_CELL_PERCENT,
    KQ_CELL_DATE_MS,
    KQ_CELL_TIME_MS, /* a date to the millisecond */
    KQ_CELL_VERSION,
} kq_cell_format;

enum {
    KQ_SHORT_VERSION = 12
};

/* An array of columns ends with {0}. */
typedef struct {
    const char *heading;
    const char *key;
    kq_cell_format format;
} kq_column;

/* Prints an array of objects, leaving out the columns that none of them fills. */
void kq_print_table(const kq_column *columns, const json_t *rows);
GStrv kq_format_table(const kq_column *columns, const json_t *rows); /* the same, as lines */

/* Prints one object, a line for each column that it fills. */
void kq_print_record(const kq_column *columns, const json_t *record);

/* Prints an object of objects as a table, in which each one's name has the key "name". */
void kq_print_named_rows(const kq_column *columns, json_t *rows_by_name);
