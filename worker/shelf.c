#include "worker/shelf.h"

typedef struct {
    char *version;
    GList link;
    char *error;  /* from the broker, in place of the data */
    GBytes *data; /* the definition and the weights, until they are loaded */
    size_t definition_bytes;
    kq_pipeline *pipeline;
    kq_model *model;
} entry;

struct kq_shelf {
    kq_device *device;
    GHashTable *entries;
    GQueue by_use; /* most recent first */
};

static void free_entry(void *data)
{
    entry *held = data;
    kq_model_free(held->model);
    kq_pipeline_free(held->pipeline);
    g_clear_pointer(&held->data, g_bytes_unref);
    g_free(held->error);
    g_free(held->version);
    g_free(held);
}

static void drop(kq_shelf *shelf, entry *held)
{
    g_queue_unlink(&shelf->by_use, &held->link);
    g_hash_table_remove(shelf->entries, held->version);
}

kq_shelf *kq_shelf_new(kq_device *device)
{
    kq_shelf *shelf = g_new0(kq_shelf, 1);
    shelf->device = device;
    shelf->entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_entry);
    return shelf;
}

void kq_shelf_free(kq_shelf *shelf)
{
    g_hash_table_unref(shelf->entries);
    g_free(shelf);
}

bool kq_shelf_has(const kq_shelf *shelf, const kq_content_id *version)
{
    return g_hash_table_contains(shelf->entries, version->text);
}

void kq_shelf_put(kq_shelf *shelf, const kq_supply *supply, GBytes *data)
{
    g_autofree char *version = kq_bytes_to_string(supply->version);
    bool is_whole = data && supply->definition_bytes <= g_bytes_get_size(data);
    if (g_hash_table_contains(shelf->entries, version) || !(is_whole || supply->error.data))
        return;
    entry *held = g_new0(entry, 1);
    held->version = g_steal_pointer(&version);
    held->link.data = held;
    held->error = supply->error.data ? kq_bytes_to_string(supply->error) : NULL;
    held->data = is_whole ? g_bytes_ref(data) : NULL;
    held->definition_bytes = supply->definition_bytes;
    g_hash_table_insert(shelf->entries, held->version, held);
    g_queue_push_head_link(&shelf->by_use, &held->link);
}

static bool load(kq_shelf *shelf, entry *held, kq_error *err)
{
    if (held->error)
        return kq_fail(err, KQ_ERR_CORRUPT, "%s", held->error);
    kq_bytes all;
    all.data = g_bytes_get_data(held->data, &all.size);
    kq_bytes weights =
        kq_bytes_slice(all, held->definition_bytes, all.size - held->definition_bytes);
    held->pipeline = kq_pipeline_parse(kq_bytes_slice(all, 0, held->definition_bytes), err);
    if (held->pipeline)
        held->model = kq_model_load(shelf->device, held->pipeline, weights, err);
    g_clear_pointer(&held->data, g_bytes_unref);
    return held->model != NULL;
}

kq_model *kq_shelf_model(kq_shelf *shelf, const kq_content_id *version, kq_error *err)
{
    entry *held = g_hash_table_lookup(shelf->entries, version->text);
    if (!held->model && !load(shelf, held, err)) {
        drop(shelf, held);
        return NULL;
    }
    g_queue_unlink(&shelf->by_use, &held->link);
    g_queue_push_head_link(&shelf->by_use, &held->link);
    return held->model;
}

bool kq_shelf_trim(kq_shelf *shelf, size_t keep)
{
    bool any = shelf->by_use.length > keep;
    while (shelf->by_use.length > keep)
        drop(shelf, shelf->by_use.tail->data);
    return any;
}
