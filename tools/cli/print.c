#include "tools/cli/print.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#define ROUNDED JSON_REAL_PRECISION(7)

/* --- JSON ----------------------------------------------------------------------------------- */

json_t *kq_json_of_number(kq_number number, bool is_integer)
{
    if (isnan(number))
        return json_string("NaN");
    if (isinf(number))
        return json_string(number < 0 ? "-Infinity" : "Infinity");
    if (!is_integer)
        return json_real((double)number);
    return number > INT64_MAX ? json_sprintf("%.0Lf", number) : json_integer((json_int_t)number);
}

static char *valid_text(kq_bytes bytes)
{
    return g_utf8_make_valid(bytes.data, (gssize)bytes.size);
}

json_t *kq_json_of_text(const char *text)
{
    g_autofree char *valid = text ? valid_text(kq_text(text)) : NULL;
    return json_string(valid);
}

static json_t *json_of_collection(const kq_value *value)
{
    bool is_map = value->type == MSGPACK_OBJECT_MAP;
    json_t *json = is_map ? json_object() : json_array();
    for (size_t i = 0; !is_map && i < value->via.array.size; i++)
        json_array_append_new(json, kq_json_of_value(&value->via.array.ptr[i]));
    for (size_t i = 0; is_map && i < value->via.map.size; i++) {
        const msgpack_object_kv *pair = &value->via.map.ptr[i];
        json_auto_t *key = kq_json_of_value(&pair->key);
        json_object_set_new(json, json_string_value(key), kq_json_of_value(&pair->val));
    }
    return json;
}

json_t *kq_json_of_value(const kq_value *value)
{
    g_autofree char *text = NULL;
    kq_number number = 0;
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return json_boolean(value->via.boolean);
    case MSGPACK_OBJECT_STR:
        text = valid_text(kq_value_bytes(value));
        return json_string(text);
    case MSGPACK_OBJECT_BIN:
        text = g_base64_encode(kq_value_bytes(value).data, value->via.bin.size);
        return json_string(text);
    case MSGPACK_OBJECT_ARRAY:
    case MSGPACK_OBJECT_MAP:
        return json_of_collection(value);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return kq_json_of_number(value->via.f64, false);
    default:
        return kq_value_number(value, &number) ? kq_json_of_number(number, true) : json_null();
    }
}

GStrv kq_names_in(const json_t *objects)
{
    GStrv names = g_new0(char *, json_array_size(objects) + 1);
    for (size_t i = 0; i < json_array_size(objects); i++)
        names[i] = g_strdup(kq_text_at(json_array_get(objects, i), "name"));
    return names;
}

static void print_json(const json_t *json, size_t flags)
{
    json_dumpf(json, stdout, JSON_ENSURE_ASCII | flags);
    putchar('\n');
}

void kq_print_json(const json_t *json)
{
    print_json(json, 0);
}

void kq_print_rounded_json(const json_t *json)
{
    print_json(json, ROUNDED);
}

/* --- Lines ---------------------------------------------------------------------------------- */

/* `line_break` stands for each newline; with NULL, newlines are escaped like other controls. */
static char *make_inert(const char *text, const char *line_break)
{
    g_autofree char *valid = valid_text(kq_text(text));
    GString *inert = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (character == '\n' && line_break)
            g_string_append(inert, line_break);
        else if (g_unichar_isprint(character))
            g_string_append_unichar(inert, character);
        else
            g_string_append_printf(inert, "\\u%04x", character);
    }
    return g_string_free(inert, false);
}

static char *format_inert(const char *format, va_list args, const char *line_break)
{
    g_autofree char *text = g_strdup_vprintf(format, args);
    return make_inert(g_strchomp(text), line_break);
}

char *kq_format_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *line = format_inert(format, args, NULL);
    va_end(args);
    return line;
}

void kq_print_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *line = format_inert(format, args, NULL);
    va_end(args);
    puts(line);
}

void kq_print_note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *lines = format_inert(format, args, "\n    ");
    va_end(args);
    fflush(stdout);
    fprintf(stderr, "kernq: %s\n", lines);
}

/* --- Tables --------------------------------------------------------------------------------- */

char *kq_format_span(double span_ms)
{
    static const struct {
        const char *name;
        double span_ms;
    } units[] = {{"days", 86400e3}, {"h", 3600e3}, {"min", 60e3}, {"s", 1e3}};
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
        if (span_ms >= units[i].span_ms)
            return g_strdup_printf("%.1f %s", span_ms / units[i].span_ms, units[i].name);
    if (span_ms > 0 && span_ms < 0.1)
        return g_strdup_printf("%.3g us", span_ms * 1000);
    return g_strdup_printf("%.3g ms", MIN(span_ms, 999));
}

static char *format_date(json_int_t time_ms)
{
    g_autoptr(GDateTime) date = g_date_time_new_from_unix_local(time_ms / 1000);
    return date ? g_date_time_format(date, "%F %T") : NULL;
}

char *kq_format_time(double wall_ms)
{
    g_autofree char *date = format_date((json_int_t)wall_ms);
    return g_strdup_printf("%s.%03d", date ? date : "", (int)((json_int_t)wall_ms % 1000));
}

char *kq_format_bytes(double bytes)
{
    g_autofree char *text = g_format_size_full((guint64)bytes, G_FORMAT_SIZE_IEC_UNITS);
    return g_str_to_ascii(text, "C"); /* for its no-break space */
}

/* NULL for an empty cell. */
static char *format_cell(const kq_column *column, const json_t *row)
{
    const json_t *value = json_object_get(row, column->key);
    if (!value || json_is_null(value) || json_is_false(value))
        return NULL;
    if (json_is_true(value))
        return g_strdup("yes");
    if (json_is_string(value) && column->format == KQ_CELL_VERSION)
        return g_strndup(json_string_value(value), KQ_SHORT_VERSION);
    if (json_is_string(value))
        return json_string_length(value) ? make_inert(json_string_value(value), NULL) : NULL;
    if (column->format == KQ_CELL_BYTES)
        return kq_format_bytes(json_number_value(value));
    if (column->format == KQ_CELL_SPAN_MS)
        return kq_format_span(json_number_value(value));
    if (column->format == KQ_CELL_PERCENT)
        return g_strdup_printf("%.0f%%", floor(json_number_value(value)));
    if (column->format == KQ_CELL_TIME_MS)
        return kq_format_time(json_number_value(value));
    if (column->format == KQ_CELL_DATE_MS)
        return format_date(json_integer_value(value));
    return json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | ROUNDED);
}

static size_t display_width(const char *text)
{
    size_t width = 0;
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        if (!g_unichar_iszerowidth(character))
            width += g_unichar_iswide(character) ? 2 : 1;
    }
    return width;
}

/* 0 if the column is empty. */
static size_t measure_column(const kq_column *column, const json_t *rows)
{
    size_t width = 0;
    for (size_t row = 0; row < json_array_size(rows); row++) {
        g_autofree char *cell = format_cell(column, json_array_get(rows, row));
        if (cell)
            width = MAX(MAX(width, strlen(column->heading)), display_width(cell));
    }
    return width;
}

/* With no `row`, gives the headings. */
static char *format_row(const kq_column *columns, const GArray *widths, const json_t *row)
{
    GString *line = g_string_new(NULL);
    for (size_t i = 0; i < widths->len; i++) {
        size_t width = g_array_index(widths, size_t, i);
        if (width == 0)
            continue;
        g_autofree char *cell =
            row ? format_cell(&columns[i], row) : g_ascii_strup(columns[i].heading, -1);
        const char *text = cell ? cell : "";
        int padding = (int)(width - display_width(text));
        kq_cell_format format = columns[i].format;
        if (format >= KQ_CELL_NUMBER && format <= KQ_CELL_PERCENT)
            g_string_append_printf(line, "%*s%s  ", padding, "", text);
        else
            g_string_append_printf(line, "%s%*s  ", text, padding, "");
    }
    return g_strchomp(g_string_free(line, false));
}

GStrv kq_format_table(const kq_column *columns, const json_t *rows)
{
    g_autoptr(GArray) widths = g_array_new(false, false, sizeof(size_t));
    for (const kq_column *column = columns; column->key; column++) {
        size_t width = measure_column(column, rows);
        g_array_append_val(widths, width);
    }
    size_t count = json_array_size(rows);
    GStrv lines = g_new0(char *, count + 2);
    if (count > 0)
        lines[0] = format_row(columns, widths, NULL);
    for (size_t row = 0; row < count; row++)
        lines[row + 1] = format_row(columns, widths, json_array_get(rows, row));
    return lines;
}

void kq_print_table(const kq_column *columns, const json_t *rows)
{
    g_auto(GStrv) lines = kq_format_table(columns, rows);
    for (char **line = lines; *line; line++)
        puts(*line);
}

void kq_print_record(const kq_column *columns, const json_t *record)
{
    size_t width = 0;
    for (const kq_column *column = columns; column->key; column++)
        width = MAX(width, strlen(column->heading));
    for (const kq_column *column = columns; column->key; column++) {
        g_autofree char *cell = format_cell(column, record);
        if (cell)
            printf("%-*s  %s\n", (int)width, column->heading, cell);
    }
}

void kq_print_named_rows(const kq_column *columns, json_t *rows_by_name)
{
    json_auto_t *rows = json_array();
    const char *name;
    json_t *fields;
    json_object_foreach (rows_by_name, name, fields) {
        json_t *row = json_pack("{s:s}", "name", name);
        json_object_update(row, fields);
        json_array_append_new(rows, row);
    }
    kq_print_table(columns, rows);
}
