/* Tells ThreadSanitizer of the ordering that GLib and ZeroMQ provide with futexes and atomics,
 * which it cannot see. The linker's --wrap sends our calls of each function here. */
#include <glib.h>
#include <sanitizer/tsan_interface.h>
#include <zmq.h>

/* Declares the library's function as __real_NAME, and begins the one that stands in for it. */
#define WRAP(result, name, ...)                                                                    \
    result __real_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__)

WRAP(void, g_mutex_lock, GMutex *mutex)
{
    __real_g_mutex_lock(mutex);
    __tsan_acquire(mutex);
}

WRAP(void, g_mutex_unlock, GMutex *mutex)
{
    __tsan_release(mutex);
    __real_g_mutex_unlock(mutex);
}

WRAP(void, g_cond_wait, GCond *condition, GMutex *mutex)
{
    __tsan_release(mutex);
    __real_g_cond_wait(condition, mutex);
    __tsan_acquire(mutex);
}

/* A queue orders only what passes through it, so each item carries its own ordering. */
static void *acquired(void *item)
{
    if (item)
        __tsan_acquire(item);
    return item;
}

WRAP(void, g_async_queue_push, GAsyncQueue *queue, void *item)
{
    __tsan_release(item);
    __real_g_async_queue_push(queue, item);
}

WRAP(void, g_async_queue_push_front, GAsyncQueue *queue, void *item)
{
    __tsan_release(item);
    __real_g_async_queue_push_front(queue, item);
}

WRAP(void *, g_async_queue_pop, GAsyncQueue *queue)
{
    return acquired(__real_g_async_queue_pop(queue));
}

WRAP(void *, g_async_queue_try_pop, GAsyncQueue *queue)
{
    return acquired(__real_g_async_queue_try_pop(queue));
}

WRAP(gboolean, g_atomic_ref_count_dec, gatomicrefcount *count)
{
    __tsan_release(count);
    gboolean was_last = __real_g_atomic_ref_count_dec(count);
    if (was_last)
        __tsan_acquire(count);
    return was_last;
}

/* A task comes after its push, and before the end of a pool that is waited for. */
typedef struct {
    GFunc run;
    void *data;
    char pushed; /* only the addresses of these two are used */
    char finished;
} pool_work;

static void run_task(void *task, void *data)
{
    pool_work *work = data;
    __tsan_acquire(&work->pushed);
    work->run(task, work->data);
    __tsan_release(&work->finished);
}

WRAP(GThreadPool *, g_thread_pool_new, GFunc run, void *data, int threads, gboolean is_exclusive,
     GError **problem)
{
    pool_work *work = g_new(pool_work, 1);
    *work = (pool_work){run, data};
    return __real_g_thread_pool_new(run_task, work, threads, is_exclusive, problem);
}

WRAP(gboolean, g_thread_pool_push, GThreadPool *pool, void *task, GError **problem)
{
    __tsan_release(&((pool_work *)pool->user_data)->pushed);
    return __real_g_thread_pool_push(pool, task, problem);
}

WRAP(void, g_thread_pool_free, GThreadPool *pool, gboolean drops_tasks, gboolean waits)
{
    pool_work *work = pool->user_data;
    __real_g_thread_pool_free(pool, drops_tasks, waits);
    if (!waits)
        return;
    __tsan_acquire(&work->finished);
    g_free(work);
}

/* ZeroMQ gives borrowed bytes back on a thread of its own. */
typedef struct {
    zmq_free_fn *give_back;
    void *hint;
} loan;

static void end_loan(void *data, void *hint)
{
    g_autofree loan *terms = acquired(hint);
    terms->give_back(data, terms->hint);
}

WRAP(int, zmq_msg_init_data, zmq_msg_t *message, void *data, size_t size, zmq_free_fn *give_back,
     void *hint)
{
    loan *terms = g_new(loan, 1);
    *terms = (loan){give_back, hint};
    __tsan_release(terms);
    return __real_zmq_msg_init_data(message, data, size, end_loan, terms);
}
