#include "tools/cli/options.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/spelling.h"
#include "tools/cli/times.h"

/* Where GOption leaves an option before it is checked. */
typedef struct {
    const kq_option *option;
    union {
        gboolean flag;
        char *text;
        char **texts;
    };
} raw_option;

/* Targets point into these until the process ends. */
static GSList *kept_options;

bool kq_options_parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *count,
                            kq_error *err)
{
    if (g_ascii_string_to_unsigned(text, 10, min, max ? max : UINT64_MAX, count, NULL))
        return true;
    g_autofree char *limit = max ? g_strdup_printf(" to %" PRIu64, max) : g_strdup("");
    return kq_fail(err, KQ_ERR_INVALID, "expected a whole number from %" PRIu64 "%s, got \"%s\"",
                   min, limit, text);
}

bool kq_options_parse_bytes(const char *text, uint64_t *bytes, kq_error *err)
{
    static const char units[] = "KMGT";
    g_autoptr(GRegex) form =
        g_regex_new("^([0-9]+)(?:([KMGT])(?:iB)?)?$", G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (g_regex_match(form, text, 0, &match)) {
        g_autofree char *digits = g_match_info_fetch(match, 1);
        g_autofree char *unit = g_match_info_fetch(match, 2);
        int shift =
            unit && *unit ? 10 * (int)(strchr(units, g_ascii_toupper(*unit)) - units + 1) : 0;
        if (g_ascii_string_to_unsigned(digits, 10, 1, INT64_MAX >> shift, bytes, NULL)) {
            *bytes <<= shift;
            return true;
        }
    }
    return kq_fail(err, KQ_ERR_INVALID, "expected a size such as 65536, 64M or 2GiB, got \"%s\"",
                   text);
}

static bool store(const raw_option *raw, kq_error *err)
{
    void *target = raw->option->target;
    switch (raw->option->type) {
    case KQ_OPTION_FLAG:
        *(bool *)target = true;
        return true;
    case KQ_OPTION_TEXT:
        *(char **)target = raw->text;
        return *raw->text || kq_fail(err, KQ_ERR_INVALID, "the value is empty");
    case KQ_OPTION_TEXTS:
        *(char ***)target = raw->texts;
        return true;
    case KQ_OPTION_COUNT:
        return kq_options_parse_count(raw->text, 1, raw->option->max, target, err);
    case KQ_OPTION_BYTES:
        return kq_options_parse_bytes(raw->text, target, err);
    case KQ_OPTION_OPTIONAL:
        ((kq_optional *)target)->given = true;
        return kq_options_parse_count(raw->text, 0, raw->option->max,
                                      &((kq_optional *)target)->value, err);
    case KQ_OPTION_TIME:
        return kq_parse_time(raw->text, kq_wall_us(), target, err);
    case KQ_OPTION_SIGNED:
        return g_ascii_string_to_signed(raw->text, 10, INT64_MIN, INT64_MAX, target, NULL) ||
               kq_fail(err, KQ_ERR_INVALID, "expected a whole number, got \"%s\"", raw->text);
    }
    g_assert_not_reached();
}

/* GOption passes "filenames" through as they are, whatever the locale. */
static raw_option *add_entry(GOptionContext *context, const kq_option *option)
{
    raw_option *raw = g_new0(raw_option, 1);
    raw->option = option;
    kept_options = g_slist_prepend(kept_options, raw);
    GOptionEntry entries[2] = {{.long_name = option->name,
                                .arg = G_OPTION_ARG_FILENAME,
                                .arg_data = &raw->text,
                                .description = option->help,
                                .arg_description = option->placeholder}};
    if (option->type == KQ_OPTION_FLAG)
        entries[0].arg = G_OPTION_ARG_NONE;
    if (option->type == KQ_OPTION_TEXTS)
        entries[0].arg = G_OPTION_ARG_FILENAME_ARRAY;
    g_option_context_add_main_entries(context, entries, NULL);
    return raw;
}

/* GOption's message ends with the option that it does not know. */
static bool refuse_option(const GError *problem, const GPtrArray *raws, kq_error *err)
{
    const char *dashes = strstr(problem->message, " --");
    g_autofree char *word = dashes ? g_strndup(dashes + 3, strcspn(dashes + 3, "=")) : NULL;
    g_autofree const char **names = g_new0(const char *, raws->len + 1);
    for (size_t i = 0; i < raws->len; i++)
        names[i] = ((const raw_option *)raws->pdata[i])->option->name;
    bool is_unknown = word && problem->code == G_OPTION_ERROR_UNKNOWN_OPTION;
    const char *nearest = is_unknown ? kq_nearest_name(word, names) : NULL;
    if (nearest)
        return kq_fail(err, KQ_ERR_INVALID, "%s; did you mean --%s?", problem->message, nearest);
    return kq_fail(err, KQ_ERR_INVALID, "%s; --help lists the options", problem->message);
}

bool kq_options_parse(GOptionContext *context, const kq_option *const *groups, char ***arguments,
                      kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    g_autoptr(GPtrArray) raws = g_ptr_array_new();
    for (; *groups; groups++)
        for (const kq_option *option = *groups; option->name; option++)
            g_ptr_array_add(raws, add_entry(context, option));
    if (!g_option_context_parse_strv(context, arguments, &problem))
        return refuse_option(problem, raws, err);
    for (size_t i = 0; i < raws->len; i++) {
        const raw_option *raw = raws->pdata[i];
        if (raw->text && !store(raw, err))
            return kq_fail_in(err, "--%s", raw->option->name);
    }
    return true;
}

static void forward_value(GStrvBuilder *command, const kq_option *option, const char *value)
{
    g_autofree char *argument = g_strconcat("--", option->name, value ? "=" : NULL, value, NULL);
    g_strv_builder_add(command, argument);
}

static void forward(const kq_option *option, GStrvBuilder *command)
{
    const void *target = option->target;
    if (option->type == KQ_OPTION_FLAG) {
        if (*(const bool *)target)
            forward_value(command, option, NULL);
    } else if (option->type == KQ_OPTION_TEXT) {
        if (*(char *const *)target)
            forward_value(command, option, *(char *const *)target);
    } else if (option->type == KQ_OPTION_TEXTS) {
        for (char **text = *(char **const *)target; text && *text; text++)
            forward_value(command, option, *text);
    } else {
        g_assert(option->type == KQ_OPTION_COUNT || option->type == KQ_OPTION_BYTES);
        g_autofree char *digits = g_strdup_printf("%" PRIu64, *(const uint64_t *)target);
        if (*(const uint64_t *)target)
            forward_value(command, option, digits);
    }
}

void kq_options_forward(const kq_option *group, GStrvBuilder *command)
{
    for (; group->name; group++)
        forward(group, command);
}
