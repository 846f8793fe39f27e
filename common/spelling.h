/* What a name may look like, and suggestions for mistyped ones. */
#pragma once

#include "common/error.h"

/* Names that users meet also name files, and appear in `name@version`, `name=value` and
 * `@name/label`. */
bool kq_check_name(const char *name, kq_error *err);

/* The one of the NULL-terminated `names` that `word` is most likely a slip for; NULL if none is
 * close. */
const char *kq_nearest_name(const char *word, const char *const *names);

/* Always false: sets `code` and says that nothing is named `word`, with the nearest of the names or
 * else all of them. */
bool kq_refuse_name(const char *word, const char *const *names, kq_code code, kq_error *err);
