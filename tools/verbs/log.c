#include <stdio.h>

#include "common/clock.h"
#include "tools/cli/offline.h"
#include "tools/cli/print.h"
#include "tools/verbs/verbs.h"

#define POLL_US (100 * KQ_MS)

enum {
    PAGE_EVENTS = 2000,
    MAX_TAIL = 10000
};

static uint64_t limit;
static kq_optional cursor;
static bool follows;

static const kq_option options[] = {
    {"limit", KQ_OPTION_COUNT, &limit, "N", "Print this many (the last 20, or all with --from)",
     MAX_TAIL},
    {"from", KQ_OPTION_OPTIONAL, &cursor, "EVENT", "Start at this event; 0 is the beginning"},
    {"follow", KQ_OPTION_FLAG, &follows, NULL, "Go on to print new events as they happen"},
    {0},
};

/* Text is quoted unless it is one plain word, so that no user's text can pass for a field. */
static char *format_value(const char *key, const json_t *value)
{
    const char *text = json_string_value(value);
    if (g_str_equal(key, "version"))
        return g_strndup(text, KQ_SHORT_VERSION);
    if (text && !strpbrk(text, " \"=\\"))
        return g_strdup(text);
    return json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(4));
}

static void print_event(json_t *event)
{
    static const char *const leading[] = {"at_ms", "event", "type", NULL};
    g_autofree char *time = kq_format_time(kq_number_at(event, "at_ms"));
    g_autoptr(GString) fields = g_string_new(NULL);
    const char *key;
    json_t *value;
    json_object_foreach (event, key, value) {
        g_autofree char *text = format_value(key, value);
        if (!g_strv_contains(leading, key))
            g_string_append_printf(fields, " %s=%s", key, text);
    }
    kq_print_line("%s  %.0f  %-9s%s", time, kq_number_at(event, "event"), kq_text_at(event, "type"),
                  fields->str);
}

/* Moves the cursor on, and sets `count` to how many there were. */
static bool print_page(kq_cli *cli, uint64_t most, size_t *count, kq_error *err)
{
    kq_collection *request = kq_cli_begin(cli, "events");
    kq_pack_uint(kq_key(request, "limit"), most);
    if (cursor.given)
        kq_pack_uint(kq_key(request, "cursor"), cursor.value);
    const kq_value *reply = kq_cli_ask(cli, err);
    if (!reply)
        return false;
    kq_list events = kq_cli_list_in(reply, "events");
    for (size_t i = 0; i < events.count; i++) {
        json_auto_t *event = kq_json_of_value(&events.items[i]);
        if (cli->json)
            kq_print_json(event);
        else
            print_event(event);
    }
    cursor = (kq_optional){kq_cli_number_in(reply, "cursor"), true};
    *count = events.count;
    return true;
}

static bool run(kq_cli *cli, kq_error *err)
{
    bool reads_to_end = cursor.given && !limit;
    size_t count;
    if ((!follows && !kq_cli_view_if_down(cli, err)) ||
        !print_page(cli, limit ? limit : 20, &count, err))
        return false;
    while ((follows || (reads_to_end && count > 0)) && fflush(stdout) == 0) {
        if (count == 0)
            g_usleep(POLL_US);
        if (!print_page(cli, PAGE_EVENTS, &count, err))
            return false;
    }
    return true;
}

const kq_verb kq_verb_log = {
    .name = "log",
    .usage = "",
    .summary = "Print the journal's events, one on each line",
    .example = "kernq log --follow",
    .options = {options},
    .run = run,
};
