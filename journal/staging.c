#include "journal/staging.h"

#include <glib.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "journal/direct.h"
#include "journal/lmdb_file.h"

#define KEPT_BYTES (64 * KQ_MIB) /* of the stage, between commits */

/* It is filled from the start, and is empty again once all on it has been freed. */
static struct {
    atomic_bool is_taken;
    char *_Atomic start; /* NULL until it is needed */
    size_t used_bytes;
    atomic_size_t live_count;
} stage;

static _Thread_local bool has_stage;

static bool set_up_stage(void)
{
    void *start = mmap(NULL, KQ_STAGE_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return false;
    madvise(start, KQ_STAGE_BYTES, MADV_HUGEPAGE);
    stage.start = start;
    return true;
}

void kq_staging_begin(void)
{
    if (atomic_exchange(&stage.is_taken, true))
        return;
    has_stage = stage.start || set_up_stage();
    stage.is_taken = has_stage;
}

void kq_staging_end(void)
{
    if (!has_stage)
        return;
    if (stage.live_count == 0) {
        if (stage.used_bytes > KEPT_BYTES)
            madvise(stage.start + KEPT_BYTES, KQ_STAGE_BYTES - KEPT_BYTES, MADV_DONTNEED);
        stage.used_bytes = 0;
    }
    has_stage = false;
    stage.is_taken = false;
}

/* ---- Memory ---- */

static bool is_staged(const void *memory)
{
    const char *start = stage.start;
    return start && (uintptr_t)memory - (uintptr_t)start < KQ_STAGE_BYTES;
}

/* NULL unless it is whole pages, and there is room. */
static void *take_room(size_t size)
{
    if (size % KQ_PAGE_BYTES != 0 || size > KQ_STAGE_BYTES - stage.used_bytes)
        return NULL;
    char *room = stage.start + stage.used_bytes;
    stage.used_bytes += size;
    return room;
}

/* LMDB keeps single pages for later transactions, so those stay off the stage. */
void *kq_lmdb_malloc(size_t size)
{
    void *room = has_stage && size > KQ_MAX_PAGE_BYTES ? take_room(size) : NULL;
    if (!room)
        return malloc(size);
    stage.live_count++;
    return room;
}

void kq_lmdb_free(void *memory)
{
    if (is_staged(memory))
        stage.live_count--;
    else
        free(memory);
}

/* ---- Writing ---- */

/* Small parts among the large ones are copied to the stage, so that all go in one write. */
static bool stage_all(struct iovec *parts, int count)
{
    for (int i = 0; i < count; i++) {
        if (is_staged(parts[i].iov_base))
            continue;
        void *room = take_room(parts[i].iov_len);
        if (!room)
            return false;
        parts[i].iov_base = memcpy(room, parts[i].iov_base, parts[i].iov_len);
    }
    return true;
}

static ssize_t write_past_cache(int fd, const struct iovec *parts, int count)
{
    g_autofree struct iovec *staged = g_memdup2(parts, count * sizeof *parts);
    if (!stage_all(staged, count))
        return writev(fd, parts, count);
    ssize_t size = kq_write_direct(fd, staged, count, KQ_FILE_POSITION);
    return size < 0 && errno == EINVAL ? writev(fd, parts, count) : size;
}

/* The small parts at either end are mostly the tree's, which the next commit will read again. So
 * they go through the page cache. A short write needs no care: LMDB fails the commit for it. */
ssize_t kq_lmdb_writev(int fd, const struct iovec *parts, int count)
{
    int first = 0;
    int end = has_stage ? count : 0;
    while (first < end && !is_staged(parts[first].iov_base))
        first++;
    while (first < end && !is_staged(parts[end - 1].iov_base))
        end--;
    if (first == end)
        return writev(fd, parts, count);
    ssize_t head = writev(fd, parts, first);
    ssize_t body = head < 0 ? head : write_past_cache(fd, parts + first, end - first);
    ssize_t tail = body < 0 ? body : writev(fd, parts + end, count - end);
    return tail < 0 ? tail : head + body + tail;
}
