/* A progress bar on standard error. It shows only on a terminal, and only for a run that lasts. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *unit; /* such as "jobs" */
    uint64_t total;
    int64_t start_us;
    int64_t draw_us; /* when it is next drawn */
    bool is_drawn;
} kq_progress;

kq_progress kq_progress_begin(const char *unit, uint64_t total);
void kq_progress_set(kq_progress *progress, uint64_t done);

void kq_progress_end(kq_progress *progress); /* Erases it. */
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_progress, kq_progress_end)
