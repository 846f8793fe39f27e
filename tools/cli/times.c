#include "tools/cli/times.h"

#include "common/clock.h"

#define SPAN "^([0-9]{1,5}(?:\\.[0-9]+)?) ?(s|m|min|h|d)(?: ago)?$"
#define DATE "^([0-9]{4}-[0-9]{2}-[0-9]{2})?"
#define CLOCK "(?:(?:^|[T ])([0-9]{1,2}:[0-9]{2})(:[0-9]{2}(?:[.,][0-9]+)?)? ?(Z|[+-][0-9:]+)?)?$"

/* The whole match and then its groups, or NULL. */
static GStrv match_groups(const char *pattern, const char *text)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return *text && g_regex_match(regex, text, 0, &match) ? g_match_info_fetch_all(match) : NULL;
}

static const char *group_or(GStrv groups, guint index, const char *fallback)
{
    return index < g_strv_length(groups) && *groups[index] ? groups[index] : fallback;
}

bool kq_parse_span(const char *text, int64_t *span_us)
{
    static const char units[] = "smhd";
    static const GTimeSpan lengths_us[] = {G_TIME_SPAN_SECOND, G_TIME_SPAN_MINUTE, G_TIME_SPAN_HOUR,
                                           G_TIME_SPAN_DAY};
    g_auto(GStrv) groups = match_groups(SPAN, text);
    if (groups)
        *span_us = (int64_t)(g_ascii_strtod(groups[1], NULL) *
                             lengths_us[strchr(units, *groups[2]) - units]);
    return groups != NULL;
}

/* A time with no date falls on the day of `day_us`. */
static bool read_date(GStrv groups, int64_t day_us, int64_t *wall_us)
{
    g_autoptr(GDateTime) day = g_date_time_new_from_unix_local(day_us / KQ_SECOND);
    g_autofree char *date = g_date_time_format(day, "%F");
    const char *clock = group_or(groups, 2, "00:00");
    g_autofree char *iso =
        g_strconcat(group_or(groups, 1, date), clock[1] == ':' ? "T0" : "T", clock,
                    group_or(groups, 3, ":00"), group_or(groups, 4, ""), NULL);
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(iso, g_date_time_get_timezone(day));
    if (time)
        *wall_us = g_date_time_to_unix(time) * KQ_SECOND + g_date_time_get_microsecond(time);
    return time != NULL;
}

bool kq_parse_time(const char *text, int64_t now_us, int64_t *wall_us, kq_error *err)
{
    int64_t span_us;
    g_auto(GStrv) date = match_groups(DATE CLOCK, text);
    if (kq_parse_span(text, &span_us))
        *wall_us = now_us - span_us;
    else if (!date || !read_date(date, now_us, wall_us))
        return kq_fail(err, KQ_ERR_INVALID,
                       "expected a time such as 10m, 14:05 or \"2027-01-02 14:05:30\", got \"%s\"",
                       text);
    else if (*wall_us > now_us)
        read_date(date, now_us - G_TIME_SPAN_DAY, wall_us);
    *wall_us = MAX(*wall_us, 1); /* 0 stands for "not given" */
    return true;
}
