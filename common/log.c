#include "common/log.h"

#include <glib.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static const char *const level_names[] = {"info", "warn", "error"};
static const char *process_role = "kernq";
static kq_level lowest_level = KQ_INFO;

void kq_log_setup(const char *role, kq_level level)
{
    process_role = role;
    lowest_level = level;
}

static void append_quoted(GString *line, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_string_append_c(line, '"');
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (character == '"' || character == '\\')
            g_string_append_c(line, '\\');
        if (g_unichar_isprint(character))
            g_string_append_unichar(line, character);
        else
            g_string_append_printf(line, "\\u%04x", character);
    }
    g_string_append_c(line, '"');
}

void kq_log(kq_level level, const char *format, ...)
{
    if (level < lowest_level || level >= KQ_SILENT)
        return;
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);

    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format_iso8601(now);
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "time=%s level=%s role=%s pid=%d msg=", time, level_names[level],
                    process_role, (int)getpid());
    append_quoted(line, message);
    g_string_append_c(line, '\n');
    fputs(line->str, stderr);
}
