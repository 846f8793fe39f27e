#include "journal/index_file.h"

#include <glib.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/digest.h"
#include "common/files.h"

#define MAP_BYTES ((size_t)1 << 40) /* address space only */

/* LMDB holds every page that a transaction touches in memory, and keeps that memory. So a large
 * write goes in slices, behind a file that states all of it: its intent. This key, which sorts
 * before the others, has that file's digest for as long as the write is incomplete. */
#define INTENT_KEY ((kq_bytes){"", 1})

enum {
    SLICE_ENTRIES = 8192,
    SMALL_BYTES = 32 << 20,
    FULL_BLOCKS = 1024
};

typedef uint32_t checksum; /* follows each value */

struct kq_index_file {
    char *dir;
    char *path;
    char *intent_path;
    char *copy_path;
    kq_lmdb lmdb;
};

int kq_compare_keys(const void *left, const void *right)
{
    const kq_bytes *a = left;
    const kq_bytes *b = right;
    int order = a->size && b->size ? memcmp(a->data, b->data, MIN(a->size, b->size)) : 0;
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static MDB_val val_of(kq_bytes bytes)
{
    return (MDB_val){bytes.size, (void *)bytes.data};
}

static checksum checksum_of(const kq_entry *entry)
{
    return (checksum)(kq_digest(entry->key) + kq_digest(entry->value));
}

/* ---- Reading ---- */

typedef struct {
    kq_entry entry;
    kq_entry_visitor *visit;
    void *data;
    MDB_cursor *cursor;
} query;

static int take_value(kq_entry *entry, MDB_val stored)
{
    checksum expected;
    if (stored.mv_size < sizeof expected)
        return MDB_CORRUPTED;
    entry->value = (kq_bytes){stored.mv_data, stored.mv_size - sizeof expected};
    memcpy(&expected, (const uint8_t *)stored.mv_data + entry->value.size, sizeof expected);
    return expected == checksum_of(entry) ? MDB_SUCCESS : MDB_CORRUPTED;
}

/* Moves the cursor and checks what it finds. At either end the entry's key is absent. */
static int step_to(MDB_cursor *cursor, MDB_cursor_op step, kq_entry *entry)
{
    MDB_val key = val_of(entry->key);
    MDB_val stored;
    int code = mdb_cursor_get(cursor, &key, &stored, step);
    *entry = (kq_entry){0};
    if (code != MDB_SUCCESS)
        return code == MDB_NOTFOUND ? MDB_SUCCESS : code;
    entry->key = (kq_bytes){key.mv_data, key.mv_size};
    return take_value(entry, stored);
}

static bool is_before(kq_bytes a, kq_bytes b)
{
    return !a.data || !b.data || kq_compare_keys(&a, &b) < 0;
}

/* A damaged key would read as an absent one, so absence is proved by two sound neighbours. */
static int get_entry(void *data)
{
    query *asked = data;
    kq_bytes wanted = asked->entry.key;
    kq_entry near = {wanted};
    int code = step_to(asked->cursor, MDB_SET_RANGE, &near);
    if (code == MDB_SUCCESS && kq_bytes_equal(near.key, wanted))
        asked->entry = near;
    if (code != MDB_SUCCESS || asked->entry.value.data)
        return code;
    bool is_in_order = is_before(wanted, near.key);
    code = step_to(asked->cursor, near.key.data ? MDB_PREV : MDB_LAST, &near);
    return is_in_order && is_before(near.key, wanted) ? code : MDB_CORRUPTED;
}

/* A walk of the whole file also shows entries that a damaged page hides. */
static int walk_entries(void *data)
{
    query *asked = data;
    kq_entry *entry = &asked->entry;
    bool is_whole = entry->key.size == 0;
    size_t count = 0;
    int code = step_to(asked->cursor, is_whole ? MDB_FIRST : MDB_SET_RANGE, entry);
    for (; code == MDB_SUCCESS && entry->key.data; count++) {
        kq_bytes previous = entry->key;
        if (!asked->visit(entry, asked->data))
            return MDB_SUCCESS;
        code = step_to(asked->cursor, MDB_NEXT, entry);
        code = is_before(previous, entry->key) ? code : MDB_CORRUPTED;
    }
    MDB_stat stat;
    if (code == MDB_SUCCESS)
        code = mdb_stat(mdb_cursor_txn(asked->cursor), mdb_cursor_dbi(asked->cursor), &stat);
    return code == MDB_SUCCESS && is_whole && count != stat.ms_entries ? MDB_CORRUPTED : code;
}

static bool ask(const kq_index_file *file, MDB_txn *txn, kq_lmdb_action *action, query *asked,
                kq_error *err)
{
    int code = mdb_cursor_open(txn, file->lmdb.dbi, &asked->cursor);
    if (code == MDB_SUCCESS)
        code = kq_lmdb_guard(action, asked);
    mdb_cursor_close(asked->cursor);
    return kq_lmdb_check(code, file->path, err);
}

bool kq_index_file_get(kq_index_file *file, kq_entry *entry, kq_error *err)
{
    query asked = {{entry->key}};
    bool ok = ask(file, file->lmdb.reader, get_entry, &asked, err);
    entry->value = ok ? asked.entry.value : (kq_bytes){0};
    return ok;
}

bool kq_index_file_walk(kq_index_file *file, kq_bytes from, kq_entry_visitor *visit, void *data,
                        kq_error *err)
{
    return ask(file, file->lmdb.reader, walk_entries, &(query){{from}, visit, data}, err);
}

bool kq_index_file_walk_latest(kq_index_file *file, kq_bytes from, kq_entry_visitor *visit,
                               void *data, kq_error *err)
{
    MDB_txn *txn = NULL;
    bool ok =
        kq_lmdb_check(mdb_txn_begin(file->lmdb.env, NULL, MDB_RDONLY, &txn), file->path, err) &&
        ask(file, txn, walk_entries, &(query){{from}, visit, data}, err);
    mdb_txn_abort(txn);
    return ok;
}

bool kq_index_file_refresh(kq_index_file *file, kq_error *err)
{
    mdb_txn_reset(file->lmdb.reader);
    return kq_lmdb_check(mdb_txn_renew(file->lmdb.reader), file->path, err);
}

/* ---- Writing ---- */

typedef struct {
    const kq_lmdb *lmdb;
    const kq_entry *const *entries;
    size_t count;
    kq_entry intent; /* written with them */
    unsigned flags;
} slice;

static int write_entry(MDB_cursor *cursor, const kq_entry *entry, unsigned flags)
{
    MDB_val key = val_of(entry->key);
    if (!entry->value.data) {
        int code = mdb_del(mdb_cursor_txn(cursor), mdb_cursor_dbi(cursor), &key, NULL);
        return code == MDB_NOTFOUND ? MDB_SUCCESS : code;
    }
    checksum sum = checksum_of(entry);
    MDB_val stored = {entry->value.size + sizeof sum, NULL};
    int code = mdb_cursor_put(cursor, &key, &stored, MDB_RESERVE | flags);
    if (code == MDB_SUCCESS)
        memcpy(mempcpy(stored.mv_data, entry->value.data, entry->value.size), &sum, sizeof sum);
    return code;
}

static int commit_slice(void *data)
{
    const slice *part = data;
    MDB_txn *txn = NULL;
    MDB_cursor *cursor = NULL; /* closes with the transaction */
    int code = mdb_txn_begin(part->lmdb->env, NULL, 0, &txn);
    if (code == MDB_SUCCESS)
        code = mdb_cursor_open(txn, part->lmdb->dbi, &cursor);
    if (code == MDB_SUCCESS)
        code = write_entry(cursor, &part->intent, 0);
    for (size_t i = 0; i < part->count && code == MDB_SUCCESS; i++) {
        const kq_entry *soon = part->entries[MIN(i + 4, part->count - 1)];
        __builtin_prefetch(soon);
        __builtin_prefetch((const char *)soon + 64); /* mostly the rest of its key, and its value */
        code = write_entry(cursor, part->entries[i], part->flags);
    }
    if (code == MDB_SUCCESS)
        return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return code;
}

/* LMDB reports a short write as EIO. And it leaves a last page unwritten if that was freed at once,
 * which would read as a file cut short. */
static bool write_slice(slice *part, const char *path, kq_error *err)
{
    int fd = part->lmdb->fd;
    struct statvfs disk;
    int code = kq_lmdb_guard(commit_slice, part);
    if (code == EIO && fstatvfs(fd, &disk) == 0 && disk.f_bavail < FULL_BLOCKS)
        code = ENOSPC;
    off_t used_bytes = (off_t)kq_lmdb_used_bytes(part->lmdb);
    if (code == MDB_SUCCESS && lseek(fd, 0, SEEK_END) < used_bytes &&
        ftruncate(fd, used_bytes) != 0)
        code = errno;
    return kq_lmdb_check(code, path, err);
}

static bool write_slices(kq_index_file *file, const kq_entry *const *entries, size_t count,
                         uint64_t intent_digest, kq_error *err)
{
    for (size_t done = 0; done < count; done += SLICE_ENTRIES) {
        slice part = {
            &file->lmdb, entries + done, MIN(count - done, (size_t)SLICE_ENTRIES), {INTENT_KEY}};
        if (done + part.count < count)
            part.intent.value = (kq_bytes){&intent_digest, sizeof intent_digest};
        if (!write_slice(&part, file->path, err))
            return false;
    }
    unlink(file->intent_path);
    return true;
}

/* In an intent, and in the buffer of a copy, this stands before each key and value. */
typedef struct {
    uint16_t key_size;
    int16_t value_size; /* -1 if it is absent */
} packed_sizes;

static void pack_entry(const kq_entry *entry, kq_buffer *out)
{
    g_assert(entry->value.size <= INT16_MAX);
    packed_sizes sizes = {entry->key.size, entry->value.data ? (int16_t)entry->value.size : -1};
    kq_buffer_append(out, &sizes, sizeof sizes);
    kq_buffer_append(out, entry->key.data, entry->key.size);
    if (entry->value.data)
        kq_buffer_append(out, entry->value.data, entry->value.size);
}

static GPtrArray *unpack_entries(kq_bytes packed)
{
    GPtrArray *entries = g_ptr_array_new_with_free_func(g_free);
    for (size_t offset = 0; offset < packed.size;) {
        packed_sizes sizes;
        memcpy(&sizes, (const char *)packed.data + offset, sizeof sizes);
        kq_entry entry = {kq_bytes_slice(packed, offset + sizeof sizes, sizes.key_size)};
        offset += sizeof sizes + sizes.key_size;
        if (sizes.value_size >= 0)
            entry.value = kq_bytes_slice(packed, offset, sizes.value_size);
        offset += entry.value.size;
        g_ptr_array_add(entries, g_memdup2(&entry, sizeof entry));
    }
    return entries;
}

bool kq_index_file_write(kq_index_file *file, const kq_entry *const *entries, size_t count,
                         kq_error *err)
{
    kq_buffer intent = {0};
    for (size_t i = 0; count > SLICE_ENTRIES && i < count; i++)
        pack_entry(entries[i], &intent);
    uint64_t digest = kq_digest(kq_buffer_bytes(&intent));
    bool ok = intent.size == 0 || kq_file_replace(file->intent_path, kq_buffer_bytes(&intent), err);
    kq_buffer_free(&intent);
    return ok && write_slices(file, entries, count, digest, err);
}

static bool complete_intent(kq_index_file *file, kq_open_mode mode, kq_error *err)
{
    kq_entry intent = {INTENT_KEY};
    if (!kq_index_file_get(file, &intent, err))
        return false;
    if (!intent.value.data)
        return true;
    g_autofree char *bytes = NULL;
    kq_bytes packed = {0};
    if (mode == KQ_OPEN_CREATE &&
        g_file_get_contents(file->intent_path, &bytes, &packed.size, NULL))
        packed.data = bytes;
    uint64_t digest = kq_digest(packed);
    if (!kq_bytes_equal(intent.value, (kq_bytes){&digest, sizeof digest}))
        return kq_fail(err, KQ_ERR_CORRUPT, "%s: a write is incomplete", file->path);
    g_autoptr(GPtrArray) entries = unpack_entries(packed);
    return write_slices(file, (const kq_entry *const *)entries->pdata, entries->len, digest, err) &&
           kq_index_file_refresh(file, err);
}

/* ---- Copying ---- */

typedef struct {
    kq_buffer packed;
    kq_buffer next_key; /* empty at the end */
    size_t count;
} load;

static bool load_entry(const kq_entry *entry, void *data)
{
    load *next = data;
    if (next->count++ < SLICE_ENTRIES)
        pack_entry(entry, &next->packed);
    else
        kq_buffer_append(&next->next_key, entry->key.data, entry->key.size);
    return next->next_key.size == 0;
}

static bool copy_slice(kq_index_file *file, const kq_lmdb *copy, kq_buffer *from, kq_error *err)
{
    load next = {0};
    bool ok = kq_index_file_walk_latest(file, kq_buffer_bytes(from), load_entry, &next, err);
    g_autoptr(GPtrArray) entries = unpack_entries(kq_buffer_bytes(&next.packed));
    slice part = {
        copy, (const kq_entry *const *)entries->pdata, entries->len, {INTENT_KEY}, MDB_APPEND};
    ok = ok && write_slice(&part, file->copy_path, err);
    kq_buffer_free(&next.packed);
    kq_buffer_free(from);
    *from = next.next_key;
    return ok;
}

bool kq_index_file_copy(kq_index_file *file, kq_error *err)
{
    kq_lmdb copy;
    kq_buffer from = {0};
    kq_lmdb_remove(file->copy_path);
    bool ok = kq_lmdb_open(&copy, file->copy_path, KQ_OPEN_CREATE, MAP_BYTES, err);
    do
        ok = ok && copy_slice(file, &copy, &from, err);
    while (ok && from.size > 0);
    kq_buffer_free(&from);
    kq_lmdb_close(&copy);
    if (!ok)
        kq_lmdb_remove(file->copy_path);
    return ok;
}

/* ---- Opening ---- */

static bool open_lmdb(kq_index_file *file, kq_open_mode mode, kq_error *err)
{
    return kq_lmdb_open(&file->lmdb, file->path, mode, MAP_BYTES, err) &&
           kq_index_file_refresh(file, err);
}

/* The lock file goes too, as a reader in another process may still have the old file open. */
bool kq_index_file_adopt_copy(kq_index_file *file, kq_error *err)
{
    g_autofree char *lock_path = g_strconcat(file->path, "-lock", NULL);
    kq_lmdb_close(&file->lmdb);
    unlink(lock_path);
    if (rename(file->copy_path, file->path) != 0)
        return kq_fail_errno(err, "replace %s", file->path);
    kq_lmdb_remove(file->copy_path);
    return kq_sync_folder(file->dir, err) && open_lmdb(file, KQ_OPEN_WRITE, err);
}

/* An intent's drafts have names of GLib's choosing. */
static void remove_leftovers(const char *dir)
{
    g_autoptr(GDir) listing = g_dir_open(dir, 0, NULL);
    const char *name = NULL;
    while (listing && (name = g_dir_read_name(listing))) {
        g_autofree char *path = g_build_filename(dir, name, NULL);
        if (g_str_has_prefix(name, "index.intent") || g_str_has_prefix(name, "index.copy"))
            unlink(path);
    }
}

static bool pass(const kq_entry *entry G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    return true;
}

/* A larger one is walked behind the broker's back, at its first checkpoint. */
static bool check_if_small(kq_index_file *file, kq_error *err)
{
    return kq_lmdb_used_bytes(&file->lmdb) > SMALL_BYTES ||
           kq_index_file_walk(file, (kq_bytes){0}, pass, NULL, err);
}

kq_index_file *kq_index_file_open(const char *dir, kq_open_mode mode, kq_error *err)
{
    kq_index_file *file = g_new(kq_index_file, 1);
    *file = (kq_index_file){g_strdup(dir), g_build_filename(dir, "index.mdb", NULL),
                            g_build_filename(dir, "index.intent", NULL),
                            g_build_filename(dir, "index.copy", NULL)};
    if (!open_lmdb(file, mode, err) || !complete_intent(file, mode, err) ||
        !check_if_small(file, err)) {
        kq_index_file_close(file);
        return NULL;
    }
    if (mode == KQ_OPEN_CREATE)
        remove_leftovers(dir);
    return file;
}

void kq_index_file_close(kq_index_file *file)
{
    if (!file)
        return;
    kq_lmdb_close(&file->lmdb);
    g_free(file->dir);
    g_free(file->path);
    g_free(file->intent_path);
    g_free(file->copy_path);
    g_free(file);
}

void kq_index_file_delete(const char *dir)
{
    g_autofree char *path = g_build_filename(dir, "index.mdb", NULL);
    kq_lmdb_remove(path);
}
