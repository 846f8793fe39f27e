#include "journal/writeback.h"

#include <fcntl.h>
#include <glib.h>

#define PAUSE_US 200

struct kq_writeback {
    int fd;
    off_t offset;
    GAsyncQueue *stop;
    GThread *thread;
};

/* Waiting for the range would take its errors away from the commit's sync. */
static void *follow(void *data)
{
    const kq_writeback *writeback = data;
    while (!g_async_queue_timeout_pop(writeback->stop, PAUSE_US))
        sync_file_range(writeback->fd, writeback->offset, 0, SYNC_FILE_RANGE_WRITE);
    return NULL;
}

kq_writeback *kq_writeback_start(int fd, size_t offset)
{
    kq_writeback *writeback = g_new(kq_writeback, 1);
    *writeback = (kq_writeback){fd, (off_t)offset, g_async_queue_new()};
    writeback->thread = g_thread_try_new("kernq-writeback", follow, writeback, NULL);
    return writeback;
}

void kq_writeback_stop(kq_writeback *writeback)
{
    g_async_queue_push(writeback->stop, writeback);
    g_clear_pointer(&writeback->thread, g_thread_join);
    g_async_queue_unref(writeback->stop);
    g_free(writeback);
}
