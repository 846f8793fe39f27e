#include "tools/replay/edition.h"

enum {
    KEPT_VARIANTS = 1024
};

static guint hash_variant(const void *dims)
{
    return kq_bytes_hash(&(kq_bytes){dims, sizeof(kq_dims)});
}

static gboolean variants_match(const void *a, const void *b)
{
    return kq_bytes_equal((kq_bytes){a, sizeof(kq_dims)}, (kq_bytes){b, sizeof(kq_dims)});
}

static void free_variant(void *data)
{
    kq_layout_free(((kq_variant *)data)->layout);
    g_free(data);
}

kq_edition *kq_edition_new(kq_bytes definition, kq_bytes weights, kq_error *err)
{
    kq_pipeline *pipeline = kq_pipeline_parse(definition, err);
    if (!pipeline)
        return NULL;
    const kq_signature *signature = kq_pipeline_signature(pipeline);
    if (weights.size != signature->weights_bytes) {
        kq_error_set(err, KQ_ERR_INVALID, "pipeline %s: expected %zu bytes of weights, got %zu",
                     signature->name, signature->weights_bytes, weights.size);
        kq_pipeline_free(pipeline);
        return NULL;
    }
    kq_buffer package = {0};
    kq_buffer_reserve(&package, definition.size + weights.size);
    kq_buffer_append(&package, definition.data, definition.size);
    kq_buffer_append(&package, weights.data, weights.size);
    kq_edition edition = {
        .pipeline = pipeline,
        .signature = signature,
        .package = g_bytes_new_with_free_func(package.data, package.size, free, package.data),
        .definition_bytes = definition.size,
        .variants = g_hash_table_new_full(hash_variant, variants_match, free_variant, NULL)};
    return g_memdup2(&edition, sizeof edition);
}

void kq_edition_free(kq_edition *edition)
{
    if (!edition)
        return;
    g_hash_table_unref(edition->variants);
    g_bytes_unref(edition->package);
    kq_pipeline_free(edition->pipeline);
    g_free(edition->platform);
    g_free(edition->obstacle);
    g_free(edition);
}

kq_bytes kq_edition_weights(const kq_edition *edition)
{
    kq_bytes package = {g_bytes_get_data(edition->package, NULL)};
    return kq_bytes_slice(package, edition->definition_bytes, edition->signature->weights_bytes);
}

bool kq_edition_try(kq_edition *edition, const char *description)
{
    if (edition->platform || edition->obstacle)
        return edition->platform != NULL;
    kq_error why;
    edition->platform = kq_pipeline_platform(edition->pipeline, description, &why);
    if (!edition->platform)
        edition->obstacle = g_strdup_printf("%s: %s", edition->signature->name, why.message);
    return edition->platform != NULL;
}

const kq_variant *kq_edition_variant(kq_edition *edition, const kq_dims *dims, kq_error *err)
{
    kq_variant *found = g_hash_table_lookup(edition->variants, dims);
    if (found)
        return found;
    for (int i = 0; i < KQ_MAX_DIMS; i++) {
        if (dims->values[i] > kq_pipeline_largest(edition->pipeline)->values[i]) {
            kq_error_set(err, KQ_ERR_INVALID, "its dimensions are past those of its pipeline");
            return NULL;
        }
    }
    kq_variant variant = {*dims, edition, kq_pipeline_layout(edition->pipeline, dims, err)};
    if (!variant.layout)
        return NULL;
    found = g_memdup2(&variant, sizeof variant);
    g_hash_table_add(edition->variants, found);
    return found;
}

void kq_edition_trim(kq_edition *edition)
{
    if (g_hash_table_size(edition->variants) > KEPT_VARIANTS)
        g_hash_table_remove_all(edition->variants);
}
