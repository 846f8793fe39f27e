/* LMDB would have a whole commit copied into its pages while the disk waits, and then copy it into
 * the page cache. So the build links it to the two functions at the end in place of the C
 * library's, and those fetch large values only as they write them. What LMDB writes, where, and
 * when it syncs are unchanged. */
#pragma once

#include <sys/uio.h>

#include "common/bytes.h"

/* Stands in for copying `value` to `room`, which this thread's transaction has reserved on pages of
 * its own. The transaction must not read it, and `value` must outlast the transaction. */
void kq_defer_copy(void *room, kq_bytes value);

/* For when the transaction has ended, either way. */
void kq_drop_deferred_copies(void);

ssize_t kq_lmdb_pwrite(int fd, const void *data, size_t size, off_t offset);
ssize_t kq_lmdb_writev(int fd, const struct iovec *parts, int count);
