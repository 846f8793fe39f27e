#include "common/spelling.h"

#include <glib.h>
#include <string.h>

#include "common/limits.h"

#define WORD G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

bool kq_check_name(const char *name, kq_error *err)
{
    size_t length = strlen(name);
    if (length <= KQ_MAX_NAME_BYTES && strspn(name, WORD) > 0 && strspn(name, WORD ".-") == length)
        return true;
    return kq_fail(err, KQ_ERR_INVALID,
                   "expected a name of 1 to %d letters, digits, \"_\" and (after the first) \".\" "
                   "or \"-\", got \"%.80s\"",
                   KQ_MAX_NAME_BYTES, name);
}

/* The insertions, deletions, changes and swaps of neighbours that turn `a` into `b`. */
static size_t count_edits(const char *a, const char *b)
{
    size_t rows = strlen(a) + 1;
    size_t width = strlen(b) + 1;
    g_autofree size_t *edits = g_new0(size_t, rows * width);
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < width; j++) {
            size_t at = i * width + j;
            edits[at] = i + j;
            if (i == 0 || j == 0)
                continue;
            bool differs = g_ascii_tolower(a[i - 1]) != g_ascii_tolower(b[j - 1]);
            edits[at] = MIN(edits[at - 1], edits[at - width]) + 1;
            edits[at] = MIN(edits[at], edits[at - width - 1] + differs);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                edits[at] = MIN(edits[at], edits[at - 2 * width - 2] + 1);
        }
    }
    return edits[rows * width - 1];
}

const char *kq_nearest_name(const char *word, const char *const *names)
{
    const char *nearest = NULL;
    size_t too_many = MIN(strlen(word) / 3, 2) + 1;
    for (; *names; names++) {
        size_t edits = count_edits(word, *names);
        if (edits < too_many) {
            too_many = edits;
            nearest = *names;
        }
    }
    return nearest;
}

bool kq_refuse_name(const char *word, const char *const *names, kq_code code, kq_error *err)
{
    const char *nearest = kq_nearest_name(word, names);
    g_autofree char *all = g_strjoinv(", ", (char **)names);
    if (nearest)
        return kq_fail(err, code, "there is none named \"%s\"; did you mean %s?", word, nearest);
    return kq_fail(err, code, "there is none named \"%s\"%s%s", word,
                   *names ? "; expected one of: " : "", all);
}
