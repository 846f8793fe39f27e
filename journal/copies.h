/* The disk is idle while a commit's values are copied into LMDB, so several threads share that. */
#pragma once

#include <stddef.h>

typedef struct {
    void *target;
    const void *source;
    size_t size;
} kq_copy;

void kq_copy_together(const kq_copy *copies, size_t count);
