#include "broker/background.h"

#include <glib.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

struct kq_background {
    kq_chore *chore;
    void *data;
    int wake_fd;
    GThread *thread;
    GAsyncQueue *inbox; /* the background itself, as an item, ends the thread */
    GQueue items;
    atomic_size_t done_count; /* of `items` */
    atomic_bool failed;
    kq_error failure;
};

static void perform(kq_background *background, void *item)
{
    if (!background->failed && background->chore(item, background->data, &background->failure))
        background->done_count++;
    else
        background->failed = true;
}

static void *work(void *data)
{
    kq_background *background = data;
    void *item;
    while ((item = g_async_queue_pop(background->inbox)) != background) {
        perform(background, item);
        eventfd_write(background->wake_fd, 1);
    }
    return NULL;
}

kq_background *kq_background_new(const char *name, kq_chore *chore, void *data, int wake_fd)
{
    kq_background *background = g_new0(kq_background, 1);
    background->chore = chore;
    background->data = data;
    background->wake_fd = wake_fd;
    background->inbox = g_async_queue_new();
    background->thread = g_thread_new(name, work, background);
    return background;
}

void kq_background_free(kq_background *background, void (*free_item)(void *))
{
    if (!background)
        return;
    g_async_queue_push(background->inbox, background);
    g_thread_join(background->thread);
    g_async_queue_unref(background->inbox);
    g_queue_clear_full(&background->items, free_item);
    g_free(background);
}

void kq_background_push(kq_background *background, void *item)
{
    g_queue_push_tail(&background->items, item);
    g_async_queue_push(background->inbox, item);
}

void kq_background_perform(kq_background *background, void *item)
{
    g_assert(background->items.length == 0);
    g_queue_push_tail(&background->items, item);
    perform(background, item);
}

size_t kq_background_count(const kq_background *background)
{
    return background->items.length;
}

bool kq_background_collect(kq_background *background, void **item, kq_error *err)
{
    *item = NULL;
    if (background->failed) {
        *err = background->failure;
        return false;
    }
    if (background->done_count > 0) {
        background->done_count--;
        *item = g_queue_pop_head(&background->items);
    }
    return true;
}
