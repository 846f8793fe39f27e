#include "broker/viewer.h"

#include <glib.h>

struct kq_viewer {
    kq_index *index;
    kq_journal *journal;
    kq_core *core;
};

void kq_viewer_close(kq_viewer *viewer)
{
    if (!viewer)
        return;
    kq_core_free(viewer->core);
    kq_journal_close(viewer->journal);
    kq_index_close(viewer->index);
    g_free(viewer);
}

/* Takes over the index, which was opened first so that a live broker cannot put it ahead. */
static kq_viewer *fold(const char *dir, kq_index *index, kq_horizon horizon, kq_error *err)
{
    kq_core_options options = {.read_only = true, .horizon = horizon};
    kq_viewer *viewer = g_new0(kq_viewer, 1);
    viewer->index = index;
    if (index && (viewer->journal = kq_journal_open(dir, err)) &&
        (viewer->core = kq_core_recover(viewer->journal, index, &options, err)))
        return viewer;
    kq_viewer_close(viewer);
    return NULL;
}

/* The checkpoint only saves time. It may be missing, damaged, or later than the horizon. */
kq_viewer *kq_viewer_open(const char *dir, kq_horizon horizon, kq_error *err)
{
    kq_viewer *viewer = fold(dir, kq_index_open_readonly(dir, err), horizon, err);
    if (!viewer)
        viewer = fold(dir, kq_index_open(NULL, err), horizon, err);
    if (viewer)
        kq_core_start_viewing(viewer->core);
    return viewer;
}

void kq_viewer_ask(kq_viewer *viewer, kq_bytes request, kq_buffer *reply)
{
    kq_core_receive(viewer->core, kq_text("viewer"), request, (kq_bytes){0});
    kq_letter *letter = kq_core_pop(viewer->core);
    reply->size = 0;
    if (!letter)
        return;
    kq_buffer_append(reply, letter->head.data, letter->head.size);
    kq_letter_free(letter);
}
