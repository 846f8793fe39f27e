#include "journal/copies.h"

#include <glib.h>
#include <stdatomic.h>

enum {
    MAX_HELPERS = 7,
    COPIES_PER_HELPER = 3,
    CPUS_PER_HELPER = 2 /* on a small host the other threads need them more */
};

typedef struct {
    const kq_copy *copies;
    size_t count;
    atomic_size_t next;
} errand;

static void *copy_some(void *data)
{
    errand *shared = data;
    for (size_t i; (i = shared->next++) < shared->count;)
        memcpy(shared->copies[i].target, shared->copies[i].source, shared->copies[i].size);
    return NULL;
}

void kq_copy_together(const kq_copy *copies, size_t count)
{
    errand shared = {copies, count};
    GThread *helpers[MAX_HELPERS];
    size_t wanted = MIN(count / COPIES_PER_HELPER, (size_t)MAX_HELPERS);
    size_t helper_count = wanted ? MIN(wanted, (g_get_num_processors() - 1) / CPUS_PER_HELPER) : 0;
    for (size_t i = 0; i < helper_count; i++)
        helpers[i] = g_thread_try_new("kernq-copy", copy_some, &shared, NULL);
    copy_some(&shared);
    for (size_t i = 0; i < helper_count; i++)
        g_clear_pointer(&helpers[i], g_thread_join);
}
