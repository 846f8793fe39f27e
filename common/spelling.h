/* Suggestions for mistyped names. */
#pragma once

/* The one of the NULL-terminated `names` that `word` is most likely a slip for; NULL if none is
 * close. */
const char *kq_nearest_name(const char *word, const char *const *names);
