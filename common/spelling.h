/* Suggestions for mistyped names. */
#pragma once

#include "common/error.h"

/* The one of the NULL-terminated `names` that `word` is most likely a slip for; NULL if none is
 * close. */
const char *kq_nearest_name(const char *word, const char *const *names);

/* Always false: sets `code` and says that nothing is named `word`, with the nearest of the names or
 * else all of them. */
bool kq_refuse_name(const char *word, const char *const *names, kq_code code, kq_error *err);
