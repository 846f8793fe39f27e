/* A disk takes large writes fastest past the page cache, from huge pages, and many at a time. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

enum {
    KQ_PAGE_BYTES = 4096
};

/* Writes the parts, which may lie anywhere in memory and come to `size` bytes, to whole pages of
 * the file. No other thread may write through `fd` meanwhile. A thread keeps as much memory as its
 * largest write had, up to 64 MiB. A failure sets errno, and may leave some pages written. EINVAL
 * means that the disk, the file system or the kernel does not take such a write. */
bool kq_write_direct(int fd, const struct iovec *parts, size_t size, off_t offset);
