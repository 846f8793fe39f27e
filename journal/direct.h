/* Writes that go past the page cache. */
#pragma once

#include <sys/uio.h>

enum {
    KQ_PAGE_BYTES = 4096,
    KQ_FILE_POSITION = -1 /* as an offset */
};

/* As pwritev, for whole pages in memory and in the file. No other thread may write through `fd`
 * meanwhile. EINVAL means that the disk or file system does not take such writes. */
ssize_t kq_write_direct(int fd, const struct iovec *parts, int count, off_t offset);
