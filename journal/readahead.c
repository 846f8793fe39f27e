#include "journal/readahead.h"

#include <glib.h>

#include "common/limits.h"
#include "journal/prefetch.h"
#include "journal/segments.h"

enum {
    WINDOW_BYTES = 32768, /* divides a block */
    WINDOWS = 256,
    LONG_SCAN_BLOCKS = 64,
};

/* LMDB's files are mapped, and a page that was read counts as ours until its file is closed. */
#define MAPPED_BYTES (64 * KQ_MIB)

typedef struct {
    kq_address address; /* 0 when empty */
    kq_block_kind kind;
    size_t size;
    uint8_t bytes[WINDOW_BYTES];
} window;

/* The files, which a process may open only once. */
typedef struct {
    char *dir;
    GMutex lock;
    kq_storage *segments; /* NULL after it failed to open again */
    size_t read_bytes;    /* since it was opened */
} origin;

typedef struct {
    kq_storage storage;
    origin *origin;
    window windows[WINDOWS];

    uint64_t scanned_block;
    uint64_t scanned_in_a_row;
    kq_prefetcher *prefetcher; /* NULL until a scan is long */
} cache;

static void close_segments(kq_storage *segments)
{
    segments->close(segments);
}

static void clear_origin(void *data)
{
    origin *self = data;
    g_clear_pointer(&self->segments, close_segments);
    g_mutex_clear(&self->lock);
    g_free(self->dir);
}

/* The lock must be held. NULL on failure. */
static kq_storage *open_segments(cache *self, kq_error *err)
{
    origin *shared = self->origin;
    if (shared->read_bytes >= MAPPED_BYTES) {
        g_clear_pointer(&shared->segments, close_segments);
        shared->read_bytes = 0;
    }
    if (!shared->segments)
        shared->segments = kq_segments_open(shared->dir, err);
    if (shared->segments)
        self->storage.has_gaps = shared->segments->has_gaps;
    return shared->segments;
}

static bool read_through(cache *self, kq_address address, kq_block_kind kind, void *out,
                         size_t *size, kq_error *err)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->origin->lock);
    kq_storage *segments = open_segments(self, err);
    if (!segments || !segments->read(segments, address, kind, out, size, err))
        return false;
    self->origin->read_bytes += MAX(*size, 4096);
    return true;
}

static const window *fill_window(cache *self, kq_address address, kq_block_kind kind, kq_error *err)
{
    uint64_t number = address / WINDOW_BYTES;
    window *found = &self->windows[(number + kq_address_block(address)) % WINDOWS];
    if (found->address == number * WINDOW_BYTES && found->kind == kind)
        return found;
    found->address = 0;
    found->kind = kind;
    found->size = WINDOW_BYTES;
    if (!read_through(self, number * WINDOW_BYTES, kind, found->bytes, &found->size, err))
        return NULL;
    found->address = number * WINDOW_BYTES;
    return found;
}

static void follow_scan(cache *self, uint64_t block)
{
    if (block == self->scanned_block)
        return;
    self->scanned_in_a_row = block == self->scanned_block + 1 ? self->scanned_in_a_row + 1 : 0;
    self->scanned_block = block;
    if (self->scanned_in_a_row < LONG_SCAN_BLOCKS)
        return;
    g_mutex_lock(&self->origin->lock);
    if (!self->prefetcher && self->origin->segments)
        self->prefetcher = kq_prefetcher_new(self->origin->segments);
    g_mutex_unlock(&self->origin->lock);
    if (self->prefetcher)
        kq_prefetcher_advance(self->prefetcher, block);
}

static bool cache_read(kq_storage *storage, kq_address address, kq_block_kind kind, void *out,
                       size_t *size, kq_error *err)
{
    cache *self = (cache *)storage;
    size_t offset = address % WINDOW_BYTES;
    if (kind == KQ_EVENT_BLOCK && *size == KQ_BLOCK_BYTES)
        follow_scan(self, kq_address_block(address));
    if (offset + *size > WINDOW_BYTES || address < KQ_BLOCK_BYTES)
        return read_through(self, address, kind, out, size, err);
    const window *found = fill_window(self, address, kind, err);
    if (!found || (storage->has_gaps && offset >= found->size))
        return read_through(self, address, kind, out, size, err);
    *size = offset < found->size ? MIN(*size, found->size - offset) : 0;
    memcpy(out, found->bytes + offset, *size);
    return true;
}

static bool cache_seek(kq_storage *storage, kq_address from, kq_extent *run, kq_error *err)
{
    cache *self = (cache *)storage;
    follow_scan(self, kq_address_block(from));
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->origin->lock);
    kq_storage *segments = open_segments(self, err);
    return segments && segments->seek(segments, from, run, err);
}

static void cache_close(kq_storage *storage)
{
    cache *self = (cache *)storage;
    kq_prefetcher_free(self->prefetcher);
    g_atomic_rc_box_release_full(self->origin, clear_origin);
    g_free(self);
}

/* Takes over a reference to `shared`. */
static kq_journal *open_cache(origin *shared, const kq_storage *like)
{
    cache *self = g_new0(cache, 1);
    self->storage = (kq_storage){.id = like->id,
                                 .end_block = like->end_block,
                                 .has_gaps = like->has_gaps,
                                 .read = cache_read,
                                 .seek = cache_seek,
                                 .close = cache_close};
    self->origin = shared;
    return kq_journal_new(&self->storage);
}

kq_journal *kq_journal_open_readahead(const char *dir, kq_error *err)
{
    kq_storage *segments = kq_segments_open(dir, err);
    if (!segments)
        return NULL;
    origin *shared = g_atomic_rc_box_new0(origin);
    shared->dir = g_strdup(dir);
    shared->segments = segments;
    g_mutex_init(&shared->lock);
    return open_cache(shared, segments);
}

kq_journal *kq_journal_share_readahead(const kq_journal *journal)
{
    const cache *other = (const cache *)kq_journal_storage(journal);
    return open_cache(g_atomic_rc_box_acquire(other->origin), &other->storage);
}
