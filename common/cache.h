/* Asks memory early for what will soon be read. */
#pragma once

#include <stddef.h>

enum {
    KQ_CACHE_LINE_BYTES = 64
};

/* Accepts NULL, and any other address. */
static inline void kq_prefetch(const void *data, size_t size)
{
    if (!data || size == 0)
        return;
    for (size_t offset = 0; offset < size; offset += KQ_CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)data + offset);
    __builtin_prefetch((const char *)data + size - 1);
    __asm__ volatile(""); /* or GCC finds that this function has no effect, and drops its calls */
}
