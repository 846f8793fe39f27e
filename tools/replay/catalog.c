#include "tools/replay/catalog.h"

#include <inttypes.h>

static void free_version(void *data)
{
    kq_replay_version *version = data;
    kq_model_free(version->model);
    kq_pipeline_free(version->pipeline);
    g_free(version->platform);
    g_free(version);
}

void kq_replay_catalog_init(kq_replay_catalog *catalog, kq_journal *journal)
{
    *catalog = (kq_replay_catalog){.journal = journal,
                                   .versions = g_ptr_array_new_with_free_func(free_version),
                                   .platforms = g_ptr_array_new_with_free_func(g_free)};
}

void kq_replay_catalog_clear(kq_replay_catalog *catalog)
{
    g_ptr_array_unref(catalog->versions);
    g_ptr_array_unref(catalog->platforms);
}

void *kq_replay_load_payload(kq_journal *journal, const kq_payload *payload, kq_error *err)
{
    g_autofree void *bytes = g_malloc(payload->size + 1);
    return kq_journal_load(journal, payload, bytes, err) ? g_steal_pointer(&bytes) : NULL;
}

static bool check_is_next(const GPtrArray *list, uint64_t number, const char *kind, kq_error *err)
{
    return number == list->len + 1 ||
           kq_fail(err, KQ_ERR_CORRUPT, "the journal's %s %" PRIu64 " is out of order", kind,
                   number);
}

bool kq_replay_note_version(kq_replay_catalog *catalog, const kq_pipeline_event *event,
                            kq_error *err)
{
    if (!check_is_next(catalog->versions, event->version, "pipeline version", err))
        return false;
    g_autofree char *text = kq_replay_load_payload(catalog->journal, &event->definition, err);
    kq_pipeline *pipeline =
        text ? kq_pipeline_parse((kq_bytes){text, event->definition.size}, err) : NULL;
    if (!pipeline)
        return kq_fail_in(err, "pipeline version %" PRIu64, event->version);
    kq_replay_version version = {.pipeline = pipeline,
                                 .signature = kq_pipeline_signature(pipeline),
                                 .weights = event->weights};
    g_ptr_array_add(catalog->versions, g_memdup2(&version, sizeof version));
    return true;
}

bool kq_replay_note_platform(kq_replay_catalog *catalog, const kq_platform_event *event,
                             kq_error *err)
{
    if (!check_is_next(catalog->platforms, event->number, "platform", err))
        return false;
    g_ptr_array_add(catalog->platforms, kq_bytes_to_string(event->text));
    return true;
}

static void *find(const GPtrArray *list, uint64_t number, const char *kind, kq_error *err)
{
    if (number >= 1 && number <= list->len)
        return list->pdata[number - 1];
    kq_error_set(err, KQ_ERR_CORRUPT, "the journal has no %s %" PRIu64, kind, number);
    return NULL;
}

kq_replay_version *kq_replay_find_version(const kq_replay_catalog *catalog, uint64_t number,
                                          kq_error *err)
{
    return find(catalog->versions, number, "pipeline version", err);
}

const char *kq_replay_find_platform(const kq_replay_catalog *catalog, uint64_t number,
                                    kq_error *err)
{
    return find(catalog->platforms, number, "platform", err);
}

bool kq_replay_load_model(kq_replay_catalog *catalog, kq_replay_version *version, kq_device *device,
                          kq_error *err)
{
    g_autofree void *weights = kq_replay_load_payload(catalog->journal, &version->weights, err);
    if (weights)
        version->model = kq_model_load(device, version->pipeline,
                                       (kq_bytes){weights, version->weights.size}, err);
    if (!version->model)
        return kq_fail_in(err, "pipeline %s", version->signature->name);
    catalog->model_count++;
    return true;
}

void kq_replay_unload_models(kq_replay_catalog *catalog)
{
    for (size_t i = 0; i < catalog->versions->len; i++) {
        kq_replay_version *version = catalog->versions->pdata[i];
        g_clear_pointer(&version->model, kq_model_free);
    }
    catalog->model_count = 0;
}
