#include "tools/replay/notes.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/cli/print.h"

int kq_notes_open(kq_error *err)
{
    int fd = memfd_create("notes", MFD_CLOEXEC);
    if (fd < 0)
        kq_error_set_errno(err, "make room for notes");
    return fd;
}

static void write_note(int fd, json_t *note)
{
    char *line = json_dumps(note, JSON_COMPACT);
    dprintf(fd, "%s\n", line);
    free(line);
    json_decref(note);
}

void kq_note_row(int fd, size_t row, json_t *fields)
{
    write_note(fd, json_pack("{s:I, s:o}", "row", (json_int_t)row, "fields", fields));
}

void kq_note_finding(int fd, const char *kind, size_t step, const char *op, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    write_note(fd, json_pack("{s:s, s:o*, s:s*, s:o}", "kind", kind, "step",
                             step ? json_integer((json_int_t)step) : NULL, "op", op, "message",
                             kq_json_of_text(message)));
}

static void file_note(json_t *note, json_t *rows, json_t *findings)
{
    json_t *fields = json_object_get(note, "fields");
    json_t *row = json_array_get(rows, json_integer_value(json_object_get(note, "row")));
    if (!fields)
        json_array_append(findings, note);
    else if (row)
        json_object_update(row, fields);
    else
        json_array_append(rows, fields);
}

json_t *kq_notes_collect(int fd)
{
    json_t *rows = json_array();
    json_t *findings = json_array();
    lseek(fd, 0, SEEK_SET);
    FILE *file = fdopen(fd, "r");
    for (json_t *note; (note = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(note))
        file_note(note, rows, findings);
    fclose(file);
    return json_pack("{s:o, s:o}", "steps", rows, "findings", findings);
}
