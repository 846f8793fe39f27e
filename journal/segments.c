#include "journal/segments.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/digest.h"
#include "common/limits.h"
#include "journal/lmdb_file.h"
#include "journal/manifest.h"

enum {
    OPEN_OLD_SEGMENTS = 16,
    KEY_BYTES = 9
};

#define MAP_BYTES ((size_t)64 << 30) /* address space only */
#define MAX_SEGMENT_BYTES (MAP_BYTES / 2)
#define CACHED_BYTES (8 * KQ_MIB)
#define GROWTH_BYTES (8 * KQ_MIB)

typedef struct {
    uint64_t first_block;
    kq_lmdb file;
} segment;

typedef struct {
    kq_storage storage;
    char *folder;

    GMutex lock; /* lets the writer add a segment while another thread reads */
    kq_manifest manifest;
    segment *last;
    GQueue old; /* open segments but the last, most recently read first */
    uint64_t old_bytes;

    uint64_t segment_bytes; /* this and the rest are the writer's */
    uint64_t next_block;
    size_t reserved_bytes;
    size_t released_bytes;
    int mark_fd;
} segments;

/* A key is the block's address, big-endian so that LMDB keeps their order, and then its kind. */
static MDB_val make_key(uint8_t *key, uint64_t block, kq_block_kind kind)
{
    uint64_t big_endian = GUINT64_TO_BE(kq_address_of(block, 0));
    memcpy(key, &big_endian, sizeof big_endian);
    key[KEY_BYTES - 1] = kind;
    return (MDB_val){KEY_BYTES, key};
}

static uint64_t block_of_key(MDB_val key)
{
    uint64_t big_endian = 0;
    if (key.mv_size == KEY_BYTES)
        memcpy(&big_endian, key.mv_data, sizeof big_endian);
    return kq_address_block(GUINT64_FROM_BE(big_endian));
}

static char *segment_path(const segments *self, uint64_t first_block)
{
    return g_strdup_printf("%s/%014" PRIu64 ".mdb", self->folder, first_block);
}

static segment *segment_open(const segments *self, uint64_t first_block, kq_open_mode mode,
                             kq_error *err)
{
    g_autofree char *path = segment_path(self, first_block);
    g_autofree segment *opened = g_new0(segment, 1);
    opened->first_block = first_block;
    if (mode == KQ_OPEN_CREATE)
        kq_lmdb_remove(path); /* begun before a crash, and never listed or written to */
    return kq_lmdb_open(&opened->file, path, mode, MAP_BYTES, err) ? g_steal_pointer(&opened)
                                                                   : NULL;
}

static void segment_close(void *data)
{
    segment *closing = data;
    if (closing)
        kq_lmdb_close(&closing->file);
    g_free(closing);
}

static void keep_open(segments *self, segment *old)
{
    g_queue_push_head(&self->old, old);
    if (self->old.length > OPEN_OLD_SEGMENTS)
        segment_close(g_queue_pop_tail(&self->old));
}

/* The first block of the segment that holds `block`. */
static uint64_t find_first_block(const GArray *firsts, uint64_t block)
{
    guint low = 0;
    guint high = firsts->len;
    while (high - low > 1) {
        guint middle = (low + high) / 2;
        if (g_array_index(firsts, uint64_t, middle) <= block)
            low = middle;
        else
            high = middle;
    }
    return g_array_index(firsts, uint64_t, low);
}

static segment *find_segment(segments *self, uint64_t block, kq_error *err)
{
    if (!self->last) {
        kq_error_set(err, KQ_ERR_CORRUPT, "the journal has no segments");
        return NULL;
    }
    if (block >= self->last->first_block)
        return self->last;
    uint64_t first_block = find_first_block(self->manifest.segments, block);
    for (GList *link = self->old.head; link; link = link->next) {
        if (((segment *)link->data)->first_block == first_block) {
            g_queue_unlink(&self->old, link);
            g_queue_push_head_link(&self->old, link);
            return link->data;
        }
    }
    segment *opened = segment_open(self, first_block, KQ_OPEN_READ, err);
    if (opened)
        keep_open(self, opened);
    return opened;
}

static int get_block(const kq_lmdb *file, uint64_t block, kq_block_kind kind, MDB_val *value)
{
    uint8_t bytes[KEY_BYTES];
    MDB_val key = make_key(bytes, block, kind);
    return mdb_get(file->reader, file->dbi, &key, value);
}

/* Copies out under a transaction of its own, so that no reader pins pages for long. */
static int copy_block(const kq_lmdb *file, kq_address address, kq_block_kind kind, void *out,
                      size_t *size)
{
    int code = mdb_txn_renew(file->reader);
    if (code != MDB_SUCCESS)
        return code;
    MDB_val value;
    uint64_t block = kq_address_block(address);
    size_t offset = kq_address_offset(address);
    code = get_block(file, block, kind, &value);
    if (code == MDB_SUCCESS && value.mv_size > KQ_BLOCK_BYTES)
        code = MDB_CORRUPTED;
    *size = code == MDB_SUCCESS && offset < value.mv_size ? MIN(*size, value.mv_size - offset) : 0;
    if (*size)
        memcpy(out, (const uint8_t *)value.mv_data + offset, *size);
    if (code == MDB_NOTFOUND)
        code = get_block(file, block, kind == KQ_EVENT_BLOCK ? KQ_PAYLOAD_BLOCK : KQ_EVENT_BLOCK,
                         &value);
    mdb_txn_reset(file->reader);
    return code;
}

static bool segments_read(kq_storage *storage, kq_address address, kq_block_kind kind, void *out,
                          size_t *size, kq_error *err)
{
    segments *self = (segments *)storage;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);
    segment *holder = find_segment(self, kq_address_block(address), err);
    if (!holder)
        return false;
    if (kq_lmdb_check(copy_block(&holder->file, address, kind, out, size), "read", err))
        return true;
    g_autofree char *path = segment_path(self, holder->first_block);
    return kq_fail_in(err, "%s: block %" PRIu64, path, kq_address_block(address));
}

/* The file is durable before the manifest lists it, and listed before it holds anything. */
static bool begin_segment(segments *self, kq_error *err)
{
    segment *fresh = segment_open(self, self->next_block, KQ_OPEN_CREATE, err);
    if (!fresh)
        return false;
    g_mutex_lock(&self->lock);
    if (self->last) {
        self->old_bytes += kq_lmdb_used_bytes(&self->last->file);
        keep_open(self, self->last);
    }
    self->last = fresh;
    g_array_append_val(self->manifest.segments, self->next_block);
    g_mutex_unlock(&self->lock);
    self->reserved_bytes = 0;
    self->released_bytes = 0;
    return kq_lmdb_check(mdb_env_sync(fresh->file.env, true), "sync", err) &&
           kq_sync_folder(self->folder, err) &&
           kq_manifest_write(&self->manifest, self->folder, err);
}

/* Growing the file ahead spares most commits a change of its size, and names a full disk. */
static bool reserve(segments *self, kq_block *const *blocks, size_t count, kq_error *err)
{
    const size_t page_bytes = 4096;
    size_t used_bytes = kq_lmdb_used_bytes(&self->last->file);
    size_t needed_bytes = used_bytes + 32 * page_bytes;
    for (size_t i = 0; i < count; i++)
        needed_bytes += blocks[i]->size + 2 * page_bytes;
    if (needed_bytes <= self->reserved_bytes)
        return true;
    self->reserved_bytes = needed_bytes + MIN(used_bytes, GROWTH_BYTES);
    errno = posix_fallocate(self->last->file.fd, (off_t)used_bytes,
                            (off_t)(self->reserved_bytes - used_bytes));
    return errno == 0 || kq_fail_errno(err, "grow the file");
}

static int commit_blocks(const kq_lmdb *file, kq_block *const *blocks, size_t count)
{
    MDB_txn *txn = NULL;
    int code = mdb_txn_begin(file->env, NULL, 0, &txn);
    for (size_t i = 0; i < count && code == MDB_SUCCESS; i++) {
        uint8_t bytes[KEY_BYTES];
        MDB_val key = make_key(bytes, blocks[i]->number, blocks[i]->kind);
        MDB_val value = {blocks[i]->size, blocks[i]->data};
        code = mdb_put(txn, file->dbi, &key, &value, MDB_APPEND);
    }
    if (code == MDB_SUCCESS)
        return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return code;
}

/* Only the newest pages stay in the page cache. Fresh memory for each commit costs more than the
 * write itself, and would push out everything else that the host has cached. */
static void release_cache(segments *self)
{
    size_t used_bytes = kq_lmdb_used_bytes(&self->last->file);
    if (used_bytes < self->released_bytes + 2 * CACHED_BYTES)
        return;
    size_t end = used_bytes - CACHED_BYTES;
    posix_fadvise(self->last->file.fd, (off_t)self->released_bytes,
                  (off_t)(end - self->released_bytes), POSIX_FADV_DONTNEED);
    self->released_bytes = end;
}

static bool needs_new_segment(const segments *self)
{
    return !self->last || (self->next_block > self->last->first_block &&
                           kq_lmdb_used_bytes(&self->last->file) >= self->segment_bytes);
}

static bool segments_write(kq_storage *storage, kq_block *const *blocks, size_t count,
                           kq_error *err)
{
    segments *self = (segments *)storage;
    g_assert(count > 0 && blocks[0]->number == self->next_block);
    if ((needs_new_segment(self) && !begin_segment(self, err)) ||
        !reserve(self, blocks, count, err) ||
        !kq_lmdb_check(commit_blocks(&self->last->file, blocks, count), "commit", err))
        return kq_fail_in(err, "%s", self->folder);
    self->next_block += count;
    release_cache(self);
    return kq_mark_write(self->mark_fd, self->next_block, err);
}

static uint64_t segments_size_bytes(kq_storage *storage)
{
    segments *self = (segments *)storage;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);
    return self->old_bytes + (self->last ? kq_lmdb_used_bytes(&self->last->file) : 0);
}

static void segments_close(kq_storage *storage)
{
    segments *self = (segments *)storage;
    segment_close(self->last);
    g_queue_clear_full(&self->old, segment_close);
    if (self->mark_fd >= 0)
        close(self->mark_fd);
    g_array_unref(self->manifest.segments);
    g_mutex_clear(&self->lock);
    g_free(self->folder);
    g_free(self);
}

static bool find_end(segments *self, kq_error *err)
{
    const kq_lmdb *file = &self->last->file;
    MDB_cursor *cursor = NULL;
    MDB_val key;
    if (!kq_lmdb_check(mdb_txn_renew(file->reader), "read", err) ||
        !kq_lmdb_check(mdb_cursor_open(file->reader, file->dbi, &cursor), "read", err))
        return false;
    int code = mdb_cursor_get(cursor, &key, NULL, MDB_LAST);
    self->next_block = code == MDB_SUCCESS ? block_of_key(key) + 1 : self->last->first_block;
    mdb_cursor_close(cursor);
    mdb_txn_reset(file->reader);
    return code == MDB_NOTFOUND || kq_lmdb_check(code, "read", err);
}

static bool measure_old_segments(segments *self, kq_error *err)
{
    const GArray *firsts = self->manifest.segments;
    for (guint i = 0; i + 1 < firsts->len; i++) {
        g_autofree char *path = segment_path(self, g_array_index(firsts, uint64_t, i));
        struct stat status;
        if (stat(path, &status) != 0)
            return kq_fail(err, KQ_ERR_CORRUPT, "%s: %s", path, g_strerror(errno));
        self->old_bytes += status.st_size;
    }
    return true;
}

/* The mark is read first: a live broker may move on, but never back. */
static bool open_existing(segments *self, kq_open_mode mode, kq_error *err)
{
    uint64_t marked_block;
    if (!kq_mark_read(self->folder, &marked_block, err) ||
        !kq_manifest_read(&self->manifest, self->folder, err) || !measure_old_segments(self, err))
        return false;
    const GArray *firsts = self->manifest.segments;
    if (firsts->len > 0) {
        self->last =
            segment_open(self, g_array_index(firsts, uint64_t, firsts->len - 1), mode, err);
        if (!self->last || !find_end(self, err))
            return false;
    }
    if (self->next_block >= marked_block)
        return true;
    return kq_fail(err, KQ_ERR_CORRUPT,
                   "%s: the journal ends before block %" PRIu64 " but once reached block %" PRIu64
                   ", so commits are missing",
                   self->folder, self->next_block, marked_block);
}

static bool create(segments *self, const char *dir, kq_error *err)
{
    self->manifest.id = kq_random_id() >> 1;
    if (g_mkdir_with_parents(self->folder, 0700) != 0)
        return kq_fail_errno(err, "make %s", self->folder);
    return kq_sync_folder(dir, err) && kq_manifest_write(&self->manifest, self->folder, err);
}

static segments *segments_new(const char *dir)
{
    segments *self = g_new0(segments, 1);
    self->storage = (kq_storage){.read = segments_read,
                                 .write = segments_write,
                                 .size_bytes = segments_size_bytes,
                                 .close = segments_close};
    self->folder = g_build_filename(dir, "journal", NULL);
    self->manifest.segments = g_array_new(false, false, sizeof(uint64_t));
    self->next_block = KQ_FIRST_BLOCK;
    self->mark_fd = -1;
    g_mutex_init(&self->lock);
    return self;
}

static kq_storage *finish_opening(segments *self, bool ok)
{
    if (!ok) {
        segments_close(&self->storage);
        return NULL;
    }
    self->storage.id = self->manifest.id;
    self->storage.end_block = self->next_block;
    return &self->storage;
}

kq_storage *kq_segments_open(const char *dir, kq_error *err)
{
    segments *self = segments_new(dir);
    return finish_opening(self, open_existing(self, KQ_OPEN_READ, err));
}

kq_storage *kq_segments_open_writable(const char *dir, uint64_t segment_bytes, kq_error *err)
{
    segments *self = segments_new(dir);
    self->segment_bytes = MIN(segment_bytes, MAX_SEGMENT_BYTES);
    bool ok = open_existing(self, KQ_OPEN_WRITE, err) ||
              (err->code == KQ_ERR_NOT_FOUND && create(self, dir, err));
    if (ok)
        self->mark_fd = kq_mark_open(self->folder, err);
    return finish_opening(self, self->mark_fd >= 0);
}
