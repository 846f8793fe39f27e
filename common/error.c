#include "common/error.h"

#include <errno.h>
#include <glib.h>
#include <stdarg.h>
#include <stdio.h>

static const char *const code_names[] = {
    [KQ_OK] = "ok",
    [KQ_ERR_INVALID] = "invalid",
    [KQ_ERR_NOT_FOUND] = "not_found",
    [KQ_ERR_CONFLICT] = "conflict",
    [KQ_ERR_TOO_LARGE] = "too_large",
    [KQ_ERR_FULL] = "full",
    [KQ_ERR_DENIED] = "denied",
    [KQ_ERR_UNAVAILABLE] = "unavailable",
    [KQ_ERR_CORRUPT] = "corrupt",
    [KQ_ERR_IO] = "io",
    [KQ_ERR_MEMORY] = "out_of_memory",
    [KQ_ERR_DEVICE] = "device",
};

/* Messages go out as msgpack and JSON text, so a cut character or a stray byte must not stay. */
static void keep_valid_utf8(char *text)
{
    const char *bad = NULL;
    while (!g_utf8_validate(text, -1, &bad))
        text[bad - text] = '?';
}

static void compose(kq_error *err, const char *format, va_list args, const char *tail)
{
    char text[sizeof err->message];
    vsnprintf(text, sizeof text, format, args);
    if (tail) {
        g_strlcat(text, ": ", sizeof text);
        g_strlcat(text, tail, sizeof text);
    }
    keep_valid_utf8(text);
    g_strlcpy(err->message, text, sizeof err->message);
}

void kq_error_set(kq_error *err, kq_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    err->code = code;
    compose(err, format, args, NULL);
    va_end(args);
}

void kq_error_set_errno(kq_error *err, const char *format, ...)
{
    int number = errno;
    va_list args;
    va_start(args, format);
    err->code = number == ENOENT                       ? KQ_ERR_NOT_FOUND
                : number == ENOSPC || number == EDQUOT ? KQ_ERR_FULL
                                                       : KQ_ERR_IO;
    compose(err, format, args, g_strerror(number));
    va_end(args);
}

void kq_error_prefix(kq_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, format, args, err->message);
    va_end(args);
}

const char *kq_code_name(kq_code code)
{
    return code < G_N_ELEMENTS(code_names) ? code_names[code] : code_names[KQ_ERR_IO];
}

kq_code kq_code_from_name(const char *name)
{
    for (size_t code = 0; code < G_N_ELEMENTS(code_names); code++)
        if (g_str_equal(name, code_names[code]))
            return (kq_code)code;
    return KQ_ERR_IO;
}

bool kq_code_is_retryable(kq_code code)
{
    return code == KQ_ERR_FULL || code == KQ_ERR_UNAVAILABLE;
}
