#include "broker/inspector.h"

#include <glib.h>

struct kq_inspector {
    kq_index *index;
    kq_journal *journal;
    kq_core *core;
};

void kq_inspector_close(kq_inspector *inspector)
{
    if (!inspector)
        return;
    kq_core_free(inspector->core);
    kq_journal_close(inspector->journal);
    kq_index_close(inspector->index);
    g_free(inspector);
}

/* Takes over the index, which was opened first so that a live broker cannot put it ahead. */
static kq_inspector *fold(const char *dir, kq_index *index, kq_horizon horizon, kq_error *err)
{
    kq_core_options options = {.inspects = true, .horizon = horizon};
    kq_inspector *inspector = g_new0(kq_inspector, 1);
    inspector->index = index;
    if (index && (inspector->journal = kq_journal_open(dir, err)) &&
        (inspector->core = kq_core_recover(inspector->journal, index, &options, err)))
        return inspector;
    kq_inspector_close(inspector);
    return NULL;
}

/* The checkpoint only saves time. It may be missing, damaged, or later than the horizon. */
kq_inspector *kq_inspector_open(const char *dir, kq_horizon horizon, kq_error *err)
{
    kq_inspector *inspector = fold(dir, kq_index_open_readonly(dir, err), horizon, err);
    if (!inspector)
        inspector = fold(dir, kq_index_open(NULL, err), horizon, err);
    if (inspector)
        kq_core_start_inspecting(inspector->core);
    return inspector;
}

void kq_inspector_ask(kq_inspector *inspector, kq_bytes request, kq_buffer *reply)
{
    kq_core_receive(inspector->core, kq_text("inspector"), request, (kq_bytes){0});
    kq_letter *letter = kq_core_pop(inspector->core);
    reply->size = 0;
    if (!letter)
        return;
    kq_buffer_append(reply, letter->head.data, letter->head.size);
    kq_letter_free(letter);
}
