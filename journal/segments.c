#include "journal/segments.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/digest.h"
#include "common/files.h"
#include "journal/segment.h"

enum {
    OPEN_OLD_SEGMENTS = 16
};

#define MAX_SEGMENT_BYTES ((uint64_t)64 << 30)

typedef struct {
    kq_storage storage;
    char *folder;
    kq_open_mode mode;

    GMutex writing; /* of the manifest; taken before `lock` */
    GMutex lock;    /* of all down to `old_bytes` */
    kq_manifest manifest;
    kq_segment *last; /* NULL only in a new or damaged journal */
    GQueue old;       /* the other open ones, most recently read first */
    uint64_t old_bytes;

    uint64_t segment_bytes; /* this and the rest are the writer's */
    uint64_t next_block;
    _Atomic uint64_t roll_block; /* 0 for none */
    int mark_fd;
} segments;

char *kq_journal_folder(const char *dir)
{
    return g_build_filename(dir, "journal", NULL);
}

const char *kq_segments_folder(const kq_storage *storage)
{
    return ((const segments *)storage)->folder;
}

static kq_segment_name *name_at(const segments *self, guint index)
{
    return &g_array_index(self->manifest.segments, kq_segment_name, index);
}

static uint64_t end_of(const segments *self, guint index)
{
    return index + 1 < self->manifest.segments->len ? name_at(self, index + 1)->first_block
                                                    : UINT64_MAX;
}

static kq_segment *open_named(const segments *self, const kq_segment_name *name, kq_open_mode mode,
                              kq_error *err)
{
    g_autofree char *path = kq_segment_path(self->folder, name);
    return kq_segment_open(path, name, mode, err);
}

static bool measure(const segments *self, guint index, uint64_t *size_bytes, kq_error *err)
{
    g_autofree char *path = kq_segment_path(self->folder, name_at(self, index));
    struct stat status = {0};
    bool ok = stat(path, &status) == 0;
    *size_bytes = (uint64_t)status.st_size;
    return ok || kq_fail(err, KQ_ERR_CORRUPT, "%s: %s", path, g_strerror(errno));
}

/* Takes stock after the manifest has changed. */
static bool survey(segments *self, kq_error *err)
{
    bool ok = true;
    self->old_bytes = 0;
    for (guint i = 0; i + 1 < self->manifest.segments->len; i++) {
        uint64_t size_bytes;
        ok &= measure(self, i, &size_bytes, err);
        self->old_bytes += size_bytes;
        self->storage.has_gaps |= name_at(self, i)->generation > 0;
    }
    return ok;
}

/* ---- Reading ---- */

static void close_old(segments *self)
{
    g_queue_clear_full(&self->old, (GDestroyNotify)kq_segment_close);
}

static void keep_open(segments *self, kq_segment *old)
{
    g_queue_push_head(&self->old, old);
    if (self->old.length > OPEN_OLD_SEGMENTS)
        kq_segment_close(g_queue_pop_tail(&self->old));
}

static guint index_of(const segments *self, uint64_t block)
{
    guint low = 0;
    guint high = self->manifest.segments->len;
    while (high - low > 1) {
        guint middle = (low + high) / 2;
        if (name_at(self, middle)->first_block <= block)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static kq_segment *open_at(segments *self, guint index, kq_error *err)
{
    const kq_segment_name *name = name_at(self, index);
    if (self->last && kq_segment_name_equal(&self->last->name, name))
        return self->last;
    for (GList *link = self->old.head; link; link = link->next) {
        if (kq_segment_name_equal(&((kq_segment *)link->data)->name, name)) {
            g_queue_unlink(&self->old, link);
            g_queue_push_head_link(&self->old, link);
            return link->data;
        }
    }
    kq_open_mode mode = self->mode == KQ_OPEN_RESCUE ? KQ_OPEN_RESCUE : KQ_OPEN_READ;
    kq_segment *opened = open_named(self, name, mode, err);
    if (opened)
        keep_open(self, opened);
    return opened;
}

/* A live broker may have replaced a file since a reader saw the manifest. */
static kq_segment *find_segment(segments *self, uint64_t block, kq_error *err)
{
    if (self->manifest.segments->len == 0) {
        kq_error_set(err, KQ_ERR_CORRUPT, "the journal has no segments");
        return NULL;
    }
    kq_segment *found = open_at(self, index_of(self, block), err);
    kq_error ignored;
    if (found || self->mode != KQ_OPEN_READ ||
        !kq_manifest_read(&self->manifest, self->folder, &ignored))
        return found;
    survey(self, &ignored);
    return open_at(self, index_of(self, block), err);
}

static bool segments_read(kq_storage *storage, kq_address address, kq_block_kind kind, void *out,
                          size_t *size, kq_error *err)
{
    segments *self = (segments *)storage;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);
    kq_segment *holder = find_segment(self, kq_address_block(address), err);
    return holder && kq_segment_read(holder, address, kind, out, size, err);
}

/* Sets `from` to the start of the next segment if this one has no further run. */
static bool seek_within(segments *self, kq_address *from, kq_extent *run, kq_error *err)
{
    uint64_t block = kq_address_block(*from + KQ_BLOCK_BYTES - 1);
    kq_segment *holder = find_segment(self, kq_address_block(*from), err);
    if (!holder || !kq_segment_seek(holder, *from, run, err))
        return false;
    uint64_t end_block = end_of(self, index_of(self, kq_address_block(*from)));
    bool is_whole = run->size ? run->address == kq_address_of(block, 0)
                              : block == end_block || end_block == UINT64_MAX;
    *from = end_block == UINT64_MAX ? 0 : kq_address_of(end_block, 0);
    return is_whole || holder->name.generation > 0 ||
           kq_fail(err, KQ_ERR_CORRUPT, "%s: block %" PRIu64 " is missing", holder->path, block);
}

static bool segments_seek(kq_storage *storage, kq_address from, kq_extent *run, kq_error *err)
{
    segments *self = (segments *)storage;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);
    *run = (kq_extent){0};
    while (run->size == 0 && from != 0)
        if (!seek_within(self, &from, run, err))
            return false;
    return true;
}

static uint64_t segments_size_bytes(kq_storage *storage)
{
    segments *self = (segments *)storage;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);
    return self->old_bytes + (self->last ? kq_lmdb_used_bytes(&self->last->file) : 0);
}

GArray *kq_segments_list(kq_storage *storage)
{
    segments *self = (segments *)storage;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);
    GArray *spans = g_array_new(false, false, sizeof(kq_segment_span));
    for (guint i = 0; i < self->manifest.segments->len; i++) {
        kq_segment_span span = {*name_at(self, i), end_of(self, i)};
        kq_error ignored;
        measure(self, i, &span.size_bytes, &ignored);
        g_array_append_val(spans, span);
    }
    return spans;
}

/* ---- Writing ---- */

/* Makes the list durable, and then the one in use. The caller holds `writing`. */
static bool adopt_list(segments *self, GArray *list, kq_segment *new_last, kq_error *err)
{
    if (!kq_sync_folder(self->folder, err) ||
        !kq_manifest_write(&(kq_manifest){self->manifest.id, list}, self->folder, err))
        return false;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);
    g_array_unref(self->manifest.segments);
    self->manifest.segments = g_array_ref(list);
    if (!new_last)
        close_old(self);
    else if (self->last)
        keep_open(self, self->last);
    if (new_last) /* only the writer, which reads it without the lock, may store it */
        self->last = new_last;
    kq_error ignored;
    survey(self, &ignored);
    return true;
}

/* The file is durable before the manifest lists it, and listed before it holds anything. */
static bool begin_segment(segments *self, kq_error *err)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->writing);
    kq_segment_name name = {.first_block = self->next_block};
    g_autoptr(GArray) list = g_array_copy(self->manifest.segments);
    g_array_append_val(list, name);
    kq_segment *fresh = open_named(self, &name, KQ_OPEN_CREATE, err);
    if (fresh && adopt_list(self, list, fresh, err))
        return true;
    kq_segment_close(fresh);
    return false;
}

static bool begin_segment_if_due(segments *self, kq_error *err)
{
    bool rolls = self->roll_block && self->next_block >= self->roll_block;
    bool is_due =
        !self->last || (self->next_block > self->last->name.first_block &&
                        (rolls || kq_lmdb_used_bytes(&self->last->file) >= self->segment_bytes));
    if (is_due && !begin_segment(self, err))
        return false;
    if (rolls)
        self->roll_block = 0;
    return true;
}

static bool segments_write(kq_storage *storage, kq_block *const *blocks, size_t count,
                           kq_error *err)
{
    segments *self = (segments *)storage;
    g_assert(count > 0 && blocks[0]->number == self->next_block);
    if (!begin_segment_if_due(self, err))
        return false;
    g_autofree kq_run *runs = g_new(kq_run, count);
    for (size_t i = 0; i < count; i++)
        runs[i] = (kq_run){{kq_address_of(blocks[i]->number, 0), blocks[i]->size, blocks[i]->kind},
                           blocks[i]->data};
    if (!kq_segment_append(self->last, runs, count, err))
        return false;
    self->next_block += count;
    return kq_mark_write(self->mark_fd, self->next_block, err);
}

void kq_segments_roll(kq_storage *storage, uint64_t block)
{
    ((segments *)storage)->roll_block = block;
}

bool kq_segments_are_rolling(const kq_storage *storage)
{
    return ((const segments *)storage)->roll_block != 0;
}

bool kq_segments_replace(kq_storage *storage, const kq_segment_name *name, uint64_t end_block,
                         kq_error *err)
{
    segments *self = (segments *)storage;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->writing);
    g_autoptr(GArray) before = g_array_ref(self->manifest.segments);
    g_autoptr(GArray) list = g_array_copy(before);
    guint first = index_of(self, name->first_block);
    guint end = index_of(self, end_block);
    g_assert(first < end && name_at(self, end)->first_block == end_block);
    g_array_remove_range(list, first, end - first);
    g_array_insert_val(list, first, *name);
    if (!adopt_list(self, list, NULL, err))
        return false;
    for (guint i = first; i < end; i++) {
        g_autofree char *path =
            kq_segment_path(self->folder, &g_array_index(before, kq_segment_name, i));
        kq_lmdb_remove(path);
    }
    return kq_sync_folder(self->folder, err);
}

/* ---- Opening ---- */

static void segments_close(kq_storage *storage)
{
    segments *self = (segments *)storage;
    kq_segment_close(self->last);
    close_old(self);
    if (self->mark_fd >= 0)
        close(self->mark_fd);
    g_array_unref(self->manifest.segments);
    g_mutex_clear(&self->lock);
    g_mutex_clear(&self->writing);
    g_free(self->folder);
    g_free(self);
}

static bool open_last(segments *self, kq_error *err)
{
    kq_extent run;
    if (self->manifest.segments->len == 0)
        return true;
    const kq_segment_name *name = name_at(self, self->manifest.segments->len - 1);
    self->next_block = name->first_block;
    self->last = open_named(self, name, self->mode, err);
    if (!self->last || !kq_segment_last(self->last, &run, err))
        return false;
    if (run.size)
        self->next_block = kq_address_block(run.address) + 1;
    return true;
}

/* The mark is read first: a live broker may move on, but never back. */
static bool open_existing(segments *self, kq_error *err)
{
    uint64_t marked_block;
    if (!kq_mark_read(self->folder, &marked_block, err) ||
        !kq_manifest_read(&self->manifest, self->folder, err) || !survey(self, err) ||
        !open_last(self, err))
        return false;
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

static segments *segments_new(const char *dir, kq_open_mode mode)
{
    segments *self = g_new0(segments, 1);
    self->storage = (kq_storage){.read = segments_read,
                                 .seek = segments_seek,
                                 .write = segments_write,
                                 .size_bytes = segments_size_bytes,
                                 .close = segments_close};
    self->folder = kq_journal_folder(dir);
    self->mode = mode;
    self->manifest.segments = g_array_new(false, false, sizeof(kq_segment_name));
    self->next_block = KQ_FIRST_BLOCK;
    self->mark_fd = -1;
    g_mutex_init(&self->lock);
    g_mutex_init(&self->writing);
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
    enum {
        TRIES = 3
    }; /* a live broker may replace a file between two looks */
    kq_storage *storage = NULL;
    for (int try = 0; !storage && try < TRIES; try++) {
        segments *self = segments_new(dir, KQ_OPEN_READ);
        storage = finish_opening(self, open_existing(self, err));
    }
    return storage;
}

kq_storage *kq_segments_open_damaged(const char *dir, kq_error *err)
{
    segments *self = segments_new(dir, KQ_OPEN_RESCUE);
    uint64_t marked_block = 0;
    kq_error ignored;
    if (!kq_manifest_read(&self->manifest, self->folder, err) &&
        (err->code != KQ_ERR_CORRUPT || !kq_manifest_guess(&self->manifest, self->folder)))
        return finish_opening(self, false);
    for (guint i = 0; i < self->manifest.segments->len; i++)
        name_at(self, i)->runs = 0;
    survey(self, &ignored);
    open_last(self, &ignored);
    if (kq_mark_read(self->folder, &marked_block, &ignored) && marked_block > 0)
        self->next_block = CLAMP(self->next_block, marked_block, marked_block + KQ_BLOCK_BYTES);
    return finish_opening(self, true);
}

kq_storage *kq_segments_open_writable(const char *dir, uint64_t segment_bytes, kq_error *err)
{
    segments *self = segments_new(dir, KQ_OPEN_WRITE);
    self->segment_bytes = MIN(segment_bytes, MAX_SEGMENT_BYTES);
    bool ok = open_existing(self, err) || (err->code == KQ_ERR_NOT_FOUND && create(self, dir, err));
    if (ok) {
        kq_manifest_tidy(&self->manifest, self->folder);
        self->mark_fd = kq_mark_open(self->folder, err);
    }
    return finish_opening(self, self->mark_fd >= 0);
}
