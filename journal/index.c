#include "journal/index.h"

#include <glib.h>
#include <msgpack.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common/digest.h"
#include "journal/filter.h"
#include "journal/lmdb_file.h"

#define INDEX_FILE "index.mdb"
#define MAP_BYTES ((size_t)1 << 40) /* address space only */

enum {
    ARENA_BYTES = 1 << 20,
    LARGE_BYTES = 512,
    LARGE_BYTES_PER_CHANGE = 4,
    KEYS_LEARNED_PER_WRITE = 1 << 22
};

typedef uint32_t checksum; /* follows each value in the file */

typedef struct {
    kq_bytes key; /* first, so that a key can stand for its entry in a lookup */
    void *value;  /* NULL once removed */
    size_t size;
} entry;

typedef struct {
    GHashTable *entries;
    msgpack_zone *arena;
    size_t large_bytes; /* in values of at least LARGE_BYTES */
} table;

struct kq_index {
    char *path;
    kq_lmdb file; /* its reader stays open from one thaw to the next */
    table changes;
    table frozen;
    kq_error damage;

    /* It learns the file's old keys bit by bit on the writer's thread, so as not to slow a start.
     */
    kq_filter *filter;
    atomic_bool filter_is_whole;
    kq_buffer next_to_learn;
};

/* LMDB's order. */
static int compare_keys(const void *left, const void *right)
{
    const kq_bytes *a = left;
    const kq_bytes *b = right;
    int order = a->size && b->size ? memcmp(a->data, b->data, MIN(a->size, b->size)) : 0;
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static table table_new(void)
{
    return (table){g_hash_table_new(kq_bytes_hash, kq_bytes_match), msgpack_zone_new(ARENA_BYTES)};
}

static void table_free(table *self)
{
    g_clear_pointer(&self->entries, g_hash_table_unref);
    g_clear_pointer(&self->arena, msgpack_zone_free);
}

static entry *table_find(const table *self, kq_bytes key)
{
    return self->entries ? g_hash_table_lookup(self->entries, &key) : NULL;
}

/* The arena aligns to an int only, so every size is kept a multiple of a word. */
static void *table_allocate(table *self, size_t size)
{
    self->large_bytes += size >= LARGE_BYTES ? size : 0;
    return msgpack_zone_malloc(self->arena, (size + 7) & ~(size_t)7);
}

static entry *add_change(kq_index *index, kq_bytes key)
{
    entry *added = table_allocate(&index->changes, sizeof *added + key.size);
    *added = (entry){.key = {memcpy(added + 1, key.data, key.size), key.size}};
    g_hash_table_add(index->changes.entries, added);
    if (index->filter)
        kq_filter_add(index->filter, key);
    return added;
}

static bool is_surely_absent(const kq_index *index, kq_bytes key)
{
    return index->filter_is_whole && !kq_filter_may_have(index->filter, key);
}

static bool note_damage(kq_index *index, int code)
{
    if (code != MDB_SUCCESS && index->damage.code == KQ_OK)
        kq_lmdb_check(code, index->path, &index->damage);
    return code == MDB_SUCCESS;
}

bool kq_index_check(const kq_index *index, kq_error *err)
{
    if (index->damage.code != KQ_OK)
        *err = index->damage;
    return index->damage.code == KQ_OK;
}

static kq_index *open_index(const char *dir, kq_open_mode mode, kq_error *err)
{
    kq_index *index = g_new0(kq_index, 1);
    index->changes = table_new();
    if (!dir)
        return index;
    index->filter = kq_filter_new();
    index->path = g_build_filename(dir, INDEX_FILE, NULL);
    if (kq_lmdb_open(&index->file, index->path, mode, MAP_BYTES, err) &&
        kq_lmdb_check(mdb_txn_renew(index->file.reader), index->path, err))
        return index;
    kq_index_close(index);
    return NULL;
}

kq_index *kq_index_open(const char *dir, kq_error *err)
{
    return open_index(dir, KQ_OPEN_CREATE, err);
}

kq_index *kq_index_open_readonly(const char *dir, kq_error *err)
{
    return open_index(dir, KQ_OPEN_READ, err);
}

void kq_index_delete(const char *dir)
{
    g_autofree char *path = g_build_filename(dir, INDEX_FILE, NULL);
    kq_lmdb_remove(path);
}

void kq_index_close(kq_index *index)
{
    if (!index)
        return;
    kq_lmdb_close(&index->file);
    table_free(&index->changes);
    table_free(&index->frozen);
    kq_filter_free(index->filter);
    kq_buffer_free(&index->next_to_learn);
    g_free(index->path);
    g_free(index);
}

static checksum checksum_of(kq_bytes key, kq_bytes value)
{
    return (checksum)(kq_digest(key) + kq_digest(value));
}

static kq_bytes checked_value(kq_index *index, kq_bytes key, MDB_val stored)
{
    checksum expected;
    if (stored.mv_size >= sizeof expected) {
        kq_bytes value = {stored.mv_data, stored.mv_size - sizeof expected};
        memcpy(&expected, (const uint8_t *)value.data + value.size, sizeof expected);
        if (expected == checksum_of(key, value))
            return value;
    }
    note_damage(index, MDB_CORRUPTED);
    return (kq_bytes){0};
}

/* Looks beneath the changes: in the frozen ones, and then in the file. */
static kq_bytes find_older(kq_index *index, kq_bytes key)
{
    const entry *frozen = table_find(&index->frozen, key);
    if (frozen)
        return (kq_bytes){frozen->value, frozen->size};
    if (!index->file.env)
        return (kq_bytes){0};
    MDB_val stored;
    int code = mdb_get(index->file.reader, index->file.dbi, &(MDB_val){key.size, (void *)key.data},
                       &stored);
    if (code == MDB_NOTFOUND || !note_damage(index, code))
        return (kq_bytes){0};
    return checked_value(index, key, stored);
}

static bool copy_value(kq_index *index, kq_bytes found, void *value, size_t size)
{
    if (!found.data || !note_damage(index, found.size == size ? MDB_SUCCESS : MDB_CORRUPTED))
        return false;
    memcpy(value, found.data, size);
    return true;
}

bool kq_index_get(kq_index *index, kq_bytes key, void *value, size_t size)
{
    if (is_surely_absent(index, key))
        return false;
    const entry *changed = table_find(&index->changes, key);
    kq_bytes found = changed ? (kq_bytes){changed->value, changed->size} : find_older(index, key);
    return copy_value(index, found, value, size);
}

void *kq_index_edit(kq_index *index, kq_bytes key, size_t size)
{
    entry *changed = table_find(&index->changes, key);
    if (changed && changed->value) {
        g_assert(changed->size == size);
        return changed->value;
    }
    kq_bytes older =
        changed || is_surely_absent(index, key) ? (kq_bytes){0} : find_older(index, key);
    if (!changed)
        changed = add_change(index, key);
    changed->size = size;
    changed->value = table_allocate(&index->changes, size);
    if (!copy_value(index, older, changed->value, size))
        memset(changed->value, 0, size);
    return changed->value;
}

static entry *change(kq_index *index, kq_bytes key)
{
    entry *changed = table_find(&index->changes, key);
    return changed ? changed : add_change(index, key);
}

void kq_index_put(kq_index *index, kq_bytes key, const void *value, size_t size)
{
    entry *changed = change(index, key);
    if (!changed->value || changed->size != size)
        changed->value = table_allocate(&index->changes, size);
    changed->size = size;
    memcpy(changed->value, value, size);
}

void kq_index_remove(kq_index *index, kq_bytes key)
{
    change(index, key)->value = NULL;
}

size_t kq_index_change_count(const kq_index *index)
{
    return g_hash_table_size(index->changes.entries) +
           index->changes.large_bytes / LARGE_BYTES_PER_CHANGE;
}

/* ---- Scanning ---- */

typedef struct {
    kq_bytes prefix;
    kq_bytes after;
    GArray *found; /* of entry */
} search;

static bool has_prefix(kq_bytes key, kq_bytes prefix)
{
    return key.size >= prefix.size && memcmp(key.data, prefix.data, prefix.size) == 0;
}

static void gather_table(search *wanted, const table *source, const table *newer)
{
    GHashTableIter iterator;
    entry *candidate;
    if (!source->entries)
        return;
    g_hash_table_iter_init(&iterator, source->entries);
    while (g_hash_table_iter_next(&iterator, (void **)&candidate, NULL))
        if (candidate->value && has_prefix(candidate->key, wanted->prefix) &&
            compare_keys(&candidate->key, &wanted->after) > 0 && !table_find(newer, candidate->key))
            g_array_append_val(wanted->found, *candidate);
}

static void gather_file(search *wanted, kq_index *index, size_t limit)
{
    MDB_cursor *cursor;
    if (!index->file.env ||
        !note_damage(index, mdb_cursor_open(index->file.reader, index->file.dbi, &cursor)))
        return;
    bool resumes = compare_keys(&wanted->after, &wanted->prefix) > 0;
    kq_bytes start = resumes ? wanted->after : wanted->prefix;
    MDB_val at = {start.size, (void *)start.data};
    MDB_val stored;
    int code = mdb_cursor_get(cursor, &at, &stored, MDB_SET_RANGE);
    for (; code == MDB_SUCCESS; code = mdb_cursor_get(cursor, &at, &stored, MDB_NEXT)) {
        kq_bytes key = {at.mv_data, at.mv_size};
        if (!has_prefix(key, wanted->prefix) || wanted->found->len >= limit)
            break;
        if (kq_bytes_equal(key, wanted->after) || table_find(&index->changes, key) ||
            table_find(&index->frozen, key))
            continue;
        kq_bytes value = checked_value(index, key, stored);
        if (value.data)
            g_array_append_vals(wanted->found, &(entry){key, (void *)value.data, value.size}, 1);
    }
    note_damage(index, code == MDB_NOTFOUND ? MDB_SUCCESS : code);
    mdb_cursor_close(cursor);
}

void kq_index_scan(kq_index *index, kq_bytes prefix, kq_bytes after, size_t limit,
                   kq_index_visitor *visit, void *data)
{
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(entry));
    search wanted = {prefix, after, found};
    gather_file(&wanted, index, limit);
    gather_table(&wanted, &index->frozen, &index->changes);
    gather_table(&wanted, &index->changes, &(table){0});
    g_array_sort(found, compare_keys);
    for (size_t i = 0; i < MIN(limit, found->len); i++) {
        const entry *next = &g_array_index(found, entry, i);
        visit(next->key, (kq_bytes){next->value, next->size}, data);
    }
}

/* ---- Writing ---- */

void kq_index_freeze(kq_index *index)
{
    g_assert(index->file.env && !index->frozen.entries);
    index->frozen = index->changes;
    index->changes = table_new();
}

static int write_entry(MDB_cursor *cursor, const entry *changed)
{
    MDB_val key = {changed->key.size, (void *)changed->key.data};
    if (!changed->value) {
        int code = mdb_del(mdb_cursor_txn(cursor), mdb_cursor_dbi(cursor), &key, NULL);
        return code == MDB_NOTFOUND ? MDB_SUCCESS : code;
    }
    checksum sum = checksum_of(changed->key, (kq_bytes){changed->value, changed->size});
    MDB_val stored = {changed->size + sizeof sum, NULL};
    int code = mdb_cursor_put(cursor, &key, &stored, MDB_RESERVE);
    if (code == MDB_SUCCESS)
        memcpy(mempcpy(stored.mv_data, changed->value, changed->size), &sum, sizeof sum);
    return code;
}

static int compare_entries(const void *a, const void *b)
{
    return compare_keys(*(const entry *const *)a, *(const entry *const *)b);
}

static int write_sorted(MDB_cursor *cursor, GHashTable *changes)
{
    guint count;
    g_autofree void **entries = g_hash_table_get_keys_as_array(changes, &count);
    qsort(entries, count, sizeof *entries, compare_entries);
    int code = MDB_SUCCESS;
    for (guint i = 0; i < count && code == MDB_SUCCESS; i++)
        code = write_entry(cursor, entries[i]);
    return code;
}

static int learn_old_keys(kq_index *index, MDB_cursor *cursor)
{
    kq_buffer *next = &index->next_to_learn;
    MDB_val key = {next->size, next->data};
    int code = mdb_cursor_get(cursor, &key, NULL, next->size ? MDB_SET_RANGE : MDB_FIRST);
    for (int count = 0; code == MDB_SUCCESS && count < KEYS_LEARNED_PER_WRITE; count++) {
        kq_filter_add(index->filter, (kq_bytes){key.mv_data, key.mv_size});
        code = mdb_cursor_get(cursor, &key, NULL, MDB_NEXT);
    }
    index->filter_is_whole = code == MDB_NOTFOUND;
    next->size = 0;
    if (code == MDB_SUCCESS)
        kq_buffer_append(next, key.mv_data, key.mv_size);
    return code == MDB_NOTFOUND ? MDB_SUCCESS : code;
}

/* LMDB leaves a last page unwritten if it was freed at once, which would read as a cut file. */
static int cover_last_page(const kq_lmdb *file)
{
    off_t used_bytes = (off_t)kq_lmdb_used_bytes(file);
    if (lseek(file->fd, 0, SEEK_END) < used_bytes && ftruncate(file->fd, used_bytes) != 0)
        return errno;
    return MDB_SUCCESS;
}

bool kq_index_write(kq_index *index, kq_error *err)
{
    MDB_txn *txn = NULL;
    MDB_cursor *cursor = NULL; /* closes with the transaction */
    int code = mdb_txn_begin(index->file.env, NULL, 0, &txn);
    if (code == MDB_SUCCESS)
        code = mdb_cursor_open(txn, index->file.dbi, &cursor);
    if (code == MDB_SUCCESS && !index->filter_is_whole)
        code = learn_old_keys(index, cursor);
    if (code == MDB_SUCCESS)
        code = write_sorted(cursor, index->frozen.entries);
    if (code == MDB_SUCCESS)
        code = mdb_txn_commit(txn);
    else
        mdb_txn_abort(txn);
    if (code == MDB_SUCCESS)
        code = cover_last_page(&index->file);
    return kq_lmdb_check(code, index->path, err);
}

void kq_index_thaw(kq_index *index)
{
    mdb_txn_reset(index->file.reader);
    note_damage(index, mdb_txn_renew(index->file.reader));
    table_free(&index->frozen);
}
