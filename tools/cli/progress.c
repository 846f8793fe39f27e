#include "tools/cli/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"

#define REDRAW_US (100 * KQ_MS)
#define ERASE_LINE "\r\033[K"
#define FULL_BAR "########################"

kq_progress kq_progress_begin(const char *unit, uint64_t total)
{
    int64_t now_us = kq_clock_us();
    return (kq_progress){unit, total, now_us,
                         .draw_us = isatty(STDERR_FILENO) ? now_us + REDRAW_US : KQ_NEVER};
}

void kq_progress_set(kq_progress *progress, uint64_t done)
{
    const int width = sizeof FULL_BAR - 1;
    int64_t now_us = kq_clock_us();
    if (now_us < progress->draw_us || done > progress->total || progress->total == 0)
        return;
    double rate = (double)done * KQ_SECOND / (now_us - progress->start_us);
    fprintf(stderr, ERASE_LINE "[%-*.*s] %" PRIu64 "/%" PRIu64 " %s", width,
            (int)(width * done / progress->total), FULL_BAR, done, progress->total, progress->unit);
    if (done > 0)
        fprintf(stderr, ", %.0f/s, %.0f s left", rate, (progress->total - done) / rate);
    progress->draw_us = now_us + REDRAW_US;
    progress->is_drawn = true;
}

void kq_progress_end(kq_progress *progress)
{
    if (progress->is_drawn)
        fputs(ERASE_LINE, stderr);
    progress->is_drawn = false;
}
