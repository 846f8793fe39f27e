#include "journal/digester.h"

#include <stdatomic.h>

#include "common/digest.h"

enum {
    PIECES_PER_LOOK = 256 /* at the other thread's progress, which each look slows */
};

typedef struct {
    size_t size;
    _Atomic uint64_t digest; /* 0 until it is ready; a true 0 is only computed twice */
} piece;

typedef struct {
    atomic_int users; /* at first both threads */
    GBytes *memory;
    size_t count;
    atomic_size_t taken;
    piece pieces[];
} errand;

struct kq_digester {
    GThread *thread;
    GAsyncQueue *errands; /* the digester itself ends them */
    errand *current;
    const uint8_t *next; /* where the expected payload lies */
};

static void release(errand *shared)
{
    if (--shared->users > 0)
        return;
    g_bytes_unref(shared->memory);
    g_free(shared);
}

static void run_errand(errand *shared)
{
    kq_bytes rest;
    rest.data = g_bytes_get_data(shared->memory, &rest.size);
    size_t taken = 0;
    size_t count = shared->count;
    for (size_t i = 0; i < count && shared->pieces[i].size <= rest.size; i++) {
        piece *each = &shared->pieces[i];
        if (i % PIECES_PER_LOOK == 0)
            taken = shared->taken;
        if (i >= taken)
            atomic_store_explicit(&each->digest, kq_digest(kq_bytes_slice(rest, 0, each->size)),
                                  memory_order_relaxed);
        rest = kq_bytes_slice(rest, each->size, rest.size - each->size);
    }
}

static void *run_errands(void *data)
{
    kq_digester *digester = data;
    GAsyncQueue *errands = digester->errands;
    for (void *next; (next = g_async_queue_pop(errands)) != digester;) {
        run_errand(next);
        release(next);
    }
    return NULL;
}

kq_digester *kq_digester_new(void)
{
    kq_digester *digester = g_new0(kq_digester, 1);
    digester->errands = g_async_queue_new();
    digester->thread = g_thread_try_new("kernq-digest", run_errands, digester, NULL);
    if (!digester->thread)
        g_clear_pointer(&digester, kq_digester_free);
    return digester;
}

void kq_digester_free(kq_digester *digester)
{
    if (!digester)
        return;
    kq_digester_forget(digester);
    g_async_queue_push(digester->errands, digester);
    g_clear_pointer(&digester->thread, g_thread_join);
    g_async_queue_unref(digester->errands);
    g_free(digester);
}

void kq_digester_expect(kq_digester *digester, GBytes *memory, const size_t *sizes, size_t count)
{
    kq_digester_forget(digester);
    errand *fresh = g_malloc(sizeof *fresh + count * sizeof(piece));
    *fresh = (errand){.users = 2, .memory = g_bytes_ref(memory), .count = count};
    for (size_t i = 0; i < count; i++)
        fresh->pieces[i] = (piece){sizes[i]};
    digester->current = fresh;
    digester->next = g_bytes_get_data(memory, NULL);
    g_async_queue_push(digester->errands, fresh);
}

void kq_digester_forget(kq_digester *digester)
{
    errand *shared = g_steal_pointer(&digester->current);
    if (!shared)
        return;
    shared->taken = shared->count;
    release(shared);
}

uint64_t kq_digester_take(kq_digester *digester, kq_bytes payload)
{
    errand *shared = digester->current;
    size_t index = shared ? atomic_load_explicit(&shared->taken, memory_order_relaxed) : 0;
    if (!shared || index == shared->count || payload.data != digester->next ||
        payload.size != shared->pieces[index].size)
        return kq_digest(payload);
    digester->next += payload.size;
    atomic_store_explicit(&shared->taken, index + 1, memory_order_relaxed);
    uint64_t digest = atomic_load_explicit(&shared->pieces[index].digest, memory_order_relaxed);
    return digest ? digest : kq_digest(payload);
}
