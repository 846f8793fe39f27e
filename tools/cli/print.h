/* Output for people and for programs. Whatever text users supplied stays inert in both. */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "common/unpack.h"

/* Integers past 2^63, NaN and the infinities become strings, and bin becomes base64. */
json_t *kq_json_of_value(const kq_value *value);
json_t *kq_json_of_number(kq_number number, bool is_integer);
json_t *kq_json_of_text(const char *text); /* NULL gives NULL, which json_pack's "o*" omits */

/* One line of ASCII on standard output. */
void kq_print_json(const json_t *json);
void kq_print_rounded_json(const json_t *json); /* for measurements: reals get 7 digits */

/* One line on standard output, with control characters escaped. */
void kq_print_line(const char *format, ...) KQ_PRINTF(1);

/* "kernq: ..." on standard error. It may have several lines. */
void kq_print_note(const char *format, ...) KQ_PRINTF(1);

typedef enum {
    KQ_CELL_TEXT,
    KQ_CELL_NUMBER,
    KQ_CELL_BYTES,
    KQ_CELL_SPAN_MS,
    KQ_CELL_DATE_MS,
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

/* Prints one object, a line for each column that it fills. */
void kq_print_record(const kq_column *columns, const json_t *record);

/* Prints an object of objects as a table, in which each one's name has the key "name". */
void kq_print_named_rows(const kq_column *columns, json_t *rows_by_name);
