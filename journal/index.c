#include "journal/index.h"

#include <glib.h>
#include <msgpack.h>
#include <stdatomic.h>

#include "journal/filter.h"
#include "journal/index_file.h"

enum {
    ARENA_BYTES = 1 << 20,
    BYTES_PER_HASH_SLOT = 24,
    KEYS_LEARNED_PER_WRITE = 1 << 22
};

/* A set of kq_entry, whose key comes first and so can stand for it in a lookup. */
typedef struct {
    GHashTable *entries;
    msgpack_zone *arena;
    size_t size_bytes;
} table;

struct kq_index {
    kq_index_file *file; /* NULL if it lives in memory alone */
    table changes;
    table frozen;
    kq_error damage;

    /* It learns the file's old keys bit by bit as it writes, so as not to slow a start. */
    kq_filter *filter;
    atomic_bool filter_is_whole;
    kq_buffer next_to_learn;
};

static table table_new(void)
{
    return (table){g_hash_table_new(kq_bytes_hash, kq_bytes_match), msgpack_zone_new(ARENA_BYTES)};
}

static void table_free(table *self)
{
    g_clear_pointer(&self->entries, g_hash_table_unref);
    g_clear_pointer(&self->arena, msgpack_zone_free);
}

static kq_entry *table_find(const table *self, kq_bytes key)
{
    return self->entries ? g_hash_table_lookup(self->entries, &key) : NULL;
}

/* The arena aligns to an int only, so every size is kept a multiple of a word. */
static void *table_allocate(table *self, size_t size)
{
    self->size_bytes += size;
    return msgpack_zone_malloc(self->arena, (size + 7) & ~(size_t)7);
}

static kq_index *open_index(const char *dir, kq_open_mode mode, kq_error *err)
{
    kq_index_file *file = dir ? kq_index_file_open(dir, mode, err) : NULL;
    if (dir && !file)
        return NULL;
    kq_index *index = g_new0(kq_index, 1);
    index->file = file;
    index->changes = table_new();
    index->filter = file && mode == KQ_OPEN_CREATE ? kq_filter_new() : NULL;
    return index;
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
    kq_index_file_delete(dir);
}

void kq_index_close(kq_index *index)
{
    if (!index)
        return;
    kq_index_file_close(index->file);
    table_free(&index->changes);
    table_free(&index->frozen);
    kq_filter_free(index->filter);
    kq_buffer_free(&index->next_to_learn);
    g_free(index);
}

bool kq_index_check(const kq_index *index, kq_error *err)
{
    if (index->damage.code != KQ_OK)
        *err = index->damage;
    return index->damage.code == KQ_OK;
}

size_t kq_index_change_bytes(const kq_index *index)
{
    return index->changes.size_bytes;
}

/* ---- Single entries ---- */

static bool is_surely_absent(const kq_index *index, kq_bytes key)
{
    return index->filter_is_whole && !kq_filter_may_have(index->filter, key);
}

void kq_index_expect(const kq_index *index, kq_bytes key)
{
    if (index->filter)
        kq_filter_prefetch(index->filter, key);
}

/* Looks beneath the changes: in the frozen ones, and then in the file. */
static kq_bytes find_older(kq_index *index, kq_bytes key)
{
    const kq_entry *frozen = table_find(&index->frozen, key);
    kq_entry stored = {key};
    if (!frozen && index->file)
        kq_index_file_get(index->file, &stored, &index->damage);
    return frozen ? frozen->value : stored.value;
}

/* A value of another size was written by another release. */
static bool copy_value(kq_index *index, kq_bytes found, void *value, size_t size)
{
    if (!found.data)
        return false;
    if (found.size != size)
        return kq_fail(&index->damage, KQ_ERR_CORRUPT, "the index has another layout");
    memcpy(value, found.data, size);
    return true;
}

bool kq_index_get(kq_index *index, kq_bytes key, void *value, size_t size)
{
    if (is_surely_absent(index, key))
        return false;
    const kq_entry *changed = table_find(&index->changes, key);
    return copy_value(index, changed ? changed->value : find_older(index, key), value, size);
}

static kq_entry *add_change(kq_index *index, kq_bytes key)
{
    kq_entry *added = table_allocate(&index->changes, sizeof *added + key.size);
    *added = (kq_entry){{memcpy(added + 1, key.data, key.size), key.size}};
    g_hash_table_add(index->changes.entries, added);
    index->changes.size_bytes += BYTES_PER_HASH_SLOT;
    if (index->filter_is_whole)
        kq_filter_add_alone(index->filter, key);
    else if (index->filter)
        kq_filter_add(index->filter, key);
    return added;
}

static kq_entry *change(kq_index *index, kq_bytes key)
{
    kq_entry *changed = table_find(&index->changes, key);
    return changed ? changed : add_change(index, key);
}

static void *make_room(kq_index *index, kq_entry *changed, size_t size)
{
    if (!changed->value.data || changed->value.size != size)
        changed->value = (kq_bytes){table_allocate(&index->changes, size), size};
    return (void *)changed->value.data;
}

void *kq_index_edit(kq_index *index, kq_bytes key, size_t size)
{
    kq_entry *changed = table_find(&index->changes, key);
    if (changed && changed->value.data)
        return make_room(index, changed, size);
    kq_bytes older =
        changed || is_surely_absent(index, key) ? (kq_bytes){0} : find_older(index, key);
    void *value = make_room(index, changed ? changed : add_change(index, key), size);
    if (!copy_value(index, older, value, size))
        memset(value, 0, size);
    return value;
}

void *kq_index_put(kq_index *index, kq_bytes key, const void *value, size_t size)
{
    return memcpy(make_room(index, change(index, key), size), value, size);
}

void kq_index_remove(kq_index *index, kq_bytes key)
{
    change(index, key)->value = (kq_bytes){0};
}

/* ---- Scanning ---- */

typedef struct {
    const kq_index *index;
    kq_bytes prefix;
    kq_bytes after;
    size_t limit;
    GArray *found; /* of kq_entry */
} search;

static bool has_prefix(kq_bytes key, kq_bytes prefix)
{
    return key.size >= prefix.size && memcmp(key.data, prefix.data, prefix.size) == 0;
}

static void gather_table(search *wanted, const table *source, const table *newer)
{
    GHashTableIter iterator;
    kq_entry *candidate;
    if (!source->entries)
        return;
    g_hash_table_iter_init(&iterator, source->entries);
    while (g_hash_table_iter_next(&iterator, (void **)&candidate, NULL))
        if (candidate->value.data && has_prefix(candidate->key, wanted->prefix) &&
            kq_compare_keys(&candidate->key, &wanted->after) > 0 &&
            !table_find(newer, candidate->key))
            g_array_append_val(wanted->found, *candidate);
}

static bool gather_stored(const kq_entry *stored, void *data)
{
    search *wanted = data;
    if (!has_prefix(stored->key, wanted->prefix))
        return false;
    if (!kq_bytes_equal(stored->key, wanted->after) &&
        !table_find(&wanted->index->changes, stored->key) &&
        !table_find(&wanted->index->frozen, stored->key))
        g_array_append_vals(wanted->found, stored, 1);
    return wanted->found->len < wanted->limit;
}

void kq_index_scan(kq_index *index, kq_bytes prefix, kq_bytes after, size_t limit,
                   kq_index_visitor *visit, void *data)
{
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(kq_entry));
    search wanted = {index, prefix, after, limit, found};
    if (index->file)
        kq_index_file_walk(index->file, kq_compare_keys(&after, &prefix) > 0 ? after : prefix,
                           gather_stored, &wanted, &index->damage);
    gather_table(&wanted, &index->frozen, &index->changes);
    gather_table(&wanted, &index->changes, &(table){0});
    g_array_sort(found, kq_compare_keys);
    for (size_t i = 0; i < MIN(limit, found->len); i++)
        visit(g_array_index(found, kq_entry, i).key, g_array_index(found, kq_entry, i).value, data);
}

/* ---- Writing ---- */

void kq_index_freeze(kq_index *index)
{
    g_assert(index->filter && !index->frozen.entries);
    index->frozen = index->changes;
    index->changes = table_new();
}

typedef struct {
    kq_filter *filter;
    size_t count;
    kq_buffer next_key; /* empty at the end */
} lesson;

static bool learn_key(const kq_entry *stored, void *data)
{
    lesson *self = data;
    kq_filter_add(self->filter, stored->key);
    if (++self->count == KEYS_LEARNED_PER_WRITE)
        kq_buffer_append(&self->next_key, stored->key.data, stored->key.size);
    return self->count < KEYS_LEARNED_PER_WRITE;
}

static bool learn_old_keys(kq_index *index, kq_error *err)
{
    lesson next = {index->filter};
    if (!kq_index_file_walk_latest(index->file, kq_buffer_bytes(&index->next_to_learn), learn_key,
                                   &next, err))
        return false;
    kq_buffer_free(&index->next_to_learn);
    index->next_to_learn = next.next_key;
    index->filter_is_whole = next.next_key.size == 0;
    return true;
}

/* Carries the start of its key, so that sorting seldom has to go and look. */
typedef struct {
    uint64_t head[3]; /* compares as the bytes do */
    const kq_entry *entry;
} ranked;

static ranked rank_entry(const kq_entry *entry)
{
    ranked item = {.entry = entry};
    memcpy(item.head, entry->key.data, MIN(entry->key.size, sizeof item.head));
    for (size_t i = 0; i < G_N_ELEMENTS(item.head); i++)
        item.head[i] = GUINT64_FROM_BE(item.head[i]);
    return item;
}

static int compare_ranked(const void *left, const void *right)
{
    const ranked *a = left;
    const ranked *b = right;
    for (size_t i = 0; i < G_N_ELEMENTS(a->head); i++)
        if (a->head[i] != b->head[i])
            return a->head[i] < b->head[i] ? -1 : 1;
    return kq_compare_keys(a->entry, b->entry);
}

/* Release with g_free. */
static const kq_entry **sort_entries(const table *source, guint *count)
{
    const kq_entry **entries =
        (const kq_entry **)g_hash_table_get_keys_as_array(source->entries, count);
    g_autofree ranked *items = g_new(ranked, *count + 1);
    for (guint i = 0; i < *count; i++)
        items[i] = rank_entry(entries[i]);
    qsort(items, *count, sizeof *items, compare_ranked);
    for (guint i = 0; i < *count; i++)
        entries[i] = items[i].entry;
    return entries;
}

bool kq_index_write(kq_index *index, kq_error *err)
{
    guint count;
    g_autofree const kq_entry **entries = sort_entries(&index->frozen, &count);
    return (index->filter_is_whole || learn_old_keys(index, err)) &&
           kq_index_file_write(index->file, entries, count, err);
}

void kq_index_thaw(kq_index *index)
{
    kq_index_file_refresh(index->file, &index->damage);
    table_free(&index->frozen);
}

bool kq_index_copy(kq_index *index, kq_error *err)
{
    return kq_index_file_copy(index->file, err);
}

bool kq_index_adopt_copy(kq_index *index, kq_error *err)
{
    return kq_index_file_adopt_copy(index->file, err);
}
