/* A disk takes large writes fastest past the page cache, from huge pages. LMDB has no option for
 * that, so the build links it to the three functions at the end, in place of the C library's. What
 * it writes, where, and when it syncs are unchanged. */
#pragma once

#include <sys/uio.h>

#include "common/limits.h"

#define KQ_STAGE_BYTES (320 * KQ_MIB) /* what does not fit goes through the page cache */

/* Between these, the large values of this thread's transaction lie on a stage of huge pages, and go
 * from there to the disk. They take the usual way while another thread has the stage. So does one
 * that LMDB writes by itself, which is too little to gain from it. */
void kq_staging_begin(void);
void kq_staging_end(void);

void *kq_lmdb_malloc(size_t size);
void kq_lmdb_free(void *memory);
ssize_t kq_lmdb_writev(int fd, const struct iovec *parts, int count);
