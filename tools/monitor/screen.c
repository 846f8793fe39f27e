#include "tools/monitor/screen.h"

#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <unistd.h>

#include "common/clock.h"
#include "tools/cli/overview.h"

enum {
    LABEL_WIDTH = 12,
    VALUE_WIDTH = 9,
    LEVELS = 8,
    CONTROL_C = 3
};

enum {
    GOOD = 1,
    BAD,
    CHART
};

static const kq_column charts[] = {
    {"accepted/s", "accepted_per_second", KQ_CELL_NUMBER},
    {"done/s", "done_per_second", KQ_CELL_NUMBER},
    {"failed/s", "failed_per_second", KQ_CELL_NUMBER},
    {"queued", "queued", KQ_CELL_NUMBER},
    {"wait p99", "wait_p99_ms", KQ_CELL_SPAN_MS},
    {"latency p50", "latency_p50_ms", KQ_CELL_SPAN_MS},
    {"latency p99", "latency_p99_ms", KQ_CELL_SPAN_MS},
    {"mean batch", "mean_batch", KQ_CELL_NUMBER},
    {"device busy", "busy_percent", KQ_CELL_PERCENT},
    {"GPU use", "gpu_percent", KQ_CELL_PERCENT},
    {0},
};

static SCREEN *screen;

bool kq_screen_open(kq_error *err)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return kq_fail(err, KQ_ERR_INVALID, "top needs a terminal; --json prints its figures");
    setlocale(LC_CTYPE, "");
    g_unsetenv("COLUMNS"); /* ncurses would prefer these to the window, even once it is resized */
    g_unsetenv("LINES");
    screen = newterm(NULL, stdout, stdin);
    if (!screen)
        return kq_fail(err, KQ_ERR_INVALID, "this terminal is not known; try TERM=xterm");
    raw();
    noecho();
    curs_set(0);
    start_color();
    use_default_colors();
    init_pair(GOOD, COLOR_GREEN, -1);
    init_pair(BAD, COLOR_RED, -1);
    init_pair(CHART, COLOR_CYAN, -1);
    return true;
}

void kq_screen_close(void)
{
    endwin();
    delscreen(screen);
}

/* Whatever runs past the right edge is wiped, and lines past the bottom are dropped. */
static void draw_at(int row, int column, attr_t style, const char *text)
{
    if (move(row, column) == ERR)
        return;
    attrset(style);
    addstr(text);
    attrset(A_NORMAL);
    if (move(row + 1, 0) != ERR)
        clrtobot();
}

static char *format_figure(const kq_column *chart, double value)
{
    if (chart->format == KQ_CELL_SPAN_MS)
        return kq_format_span(value);
    if (chart->format == KQ_CELL_PERCENT)
        return g_strdup_printf("%.0f%%", value);
    if (value >= 1e4)
        return value < 1e6 ? g_strdup_printf("%.1fk", value / 1e3)
                           : g_strdup_printf("%.2fM", value / 1e6);
    return g_strdup_printf("%.*f", value < 100 && value != floor(value), value);
}

static const char *bar_of(double value, double top)
{
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const plain[] = {" ", "_", ".", "-", "=", "+", "*", "#", "@"};
    int level = value > 0 ? (int)ceil(value / top * LEVELS) : 0;
    return (g_str_equal(nl_langinfo(CODESET), "UTF-8") ? blocks : plain)[MIN(level, LEVELS)];
}

static void draw_chart(int row, const kq_column *chart, const json_t *history)
{
    const int left = LABEL_WIDTH + 2 * VALUE_WIDTH + 2;
    size_t end = json_array_size(history);
    size_t first = end - MIN(end, (size_t)MAX(COLS - left, 1));
    double peak = 0;
    for (size_t i = first; i < end; i++)
        peak = MAX(peak, kq_number_at(json_array_get(history, i), chart->key));
    g_autoptr(GString) bars = g_string_new(NULL);
    for (size_t i = first; i < end; i++)
        g_string_append(bars, bar_of(kq_number_at(json_array_get(history, i), chart->key),
                                     chart->format == KQ_CELL_PERCENT ? 100 : peak));

    const json_t *latest = json_object_get(json_array_get(history, end - 1), chart->key);
    g_autofree char *now = latest ? format_figure(chart, json_number_value(latest)) : g_strdup("-");
    g_autofree char *most = peak > 0 ? format_figure(chart, peak) : g_strdup("-");
    g_autofree char *figures = g_strdup_printf("%-*s%*s%*s", LABEL_WIDTH, chart->heading,
                                               VALUE_WIDTH, now, VALUE_WIDTH, most);
    draw_at(row, 0, A_NORMAL, figures);
    draw_at(row, left, COLOR_PAIR(CHART), bars->str);
}

/* These three give the next free row. */
static int draw_charts(int row, const json_t *history)
{
    g_autofree char *headings =
        g_strdup_printf("%*s%*s  HISTORY", LABEL_WIDTH + VALUE_WIDTH, "NOW", VALUE_WIDTH, "PEAK");
    draw_at(row++, 0, A_BOLD, headings);
    for (const kq_column *chart = charts; chart->key; chart++)
        draw_chart(row++, chart, history);
    return row;
}

static int draw_table(int row, const kq_column *columns, const json_t *rows)
{
    g_auto(GStrv) lines = kq_format_table(columns, rows);
    for (char **line = lines; *line; line++)
        draw_at(row++, 0, line == lines ? A_BOLD : A_NORMAL, *line);
    return row + (*lines != NULL);
}

static int draw_banner(const kq_dashboard *dashboard)
{
    const json_t *status = dashboard->status;
    bool is_well = !dashboard->trouble && json_is_true(json_object_get(status, "healthy"));
    g_autofree char *uptime = kq_format_span(kq_number_at(status, "uptime_ms"));
    g_autofree char *title =
        kq_format_line("kernq top: %s, up %s; q quits", dashboard->endpoint, uptime);
    g_autofree char *health = kq_format_line(
        "health: %s", dashboard->trouble ? dashboard->trouble : kq_text_at(status, "health"));
    draw_at(0, 0, A_BOLD, title);
    draw_at(1, 0, COLOR_PAIR(is_well ? GOOD : BAD), health);
    draw_at(2, 0, A_NORMAL, kq_text_at(status, "job_counts"));
    return 4;
}

static void draw(const kq_dashboard *dashboard)
{
    erase();
    int row = draw_charts(draw_banner(dashboard), dashboard->history) + 1;
    row = draw_table(row, kq_worker_columns, json_object_get(dashboard->status, "workers"));
    draw_table(row, kq_queue_columns, json_object_get(dashboard->status, "queues"));
    refresh();
}

bool kq_screen_show(const kq_dashboard *dashboard, int64_t until_us)
{
    int key;
    do {
        draw(dashboard);
        timeout(kq_poll_timeout_ms(until_us));
        key = getch();
        if (key == 'q' || key == CONTROL_C || !isatty(STDIN_FILENO))
            return false;
    } while (kq_clock_us() < until_us);
    return true;
}
