/* LMDB writes all of a commit's pages and only then syncs, so the disk would sit idle while they
 * are being copied. A writeback sends them on their way as they appear. It is only a hint: the
 * commit's own sync still makes them durable, and still hears of any error. */
#pragma once

#include <stddef.h>

typedef struct kq_writeback kq_writeback;

/* Follows the file from `offset` on, if a thread can be had. */
kq_writeback *kq_writeback_start(int fd, size_t offset);
void kq_writeback_stop(kq_writeback *writeback);
