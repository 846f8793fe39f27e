/* The pipeline versions and platforms that a journal has named so far. */
#pragma once

#include <glib.h>

#include "journal/journal.h"
#include "kernels/device.h"

typedef struct {
    kq_pipeline *pipeline;
    const kq_signature *signature;
    kq_payload weights;
    kq_model *model; /* NULL until it is loaded */
    char *platform;  /* on the replay's device; NULL until it is asked for */
} kq_replay_version;

typedef struct {
    kq_journal *journal;
    GPtrArray *versions;
    GPtrArray *platforms;
    size_t model_count;
} kq_replay_catalog;

void kq_replay_catalog_init(kq_replay_catalog *catalog, kq_journal *journal);
void kq_replay_catalog_clear(kq_replay_catalog *catalog);

bool kq_replay_note_version(kq_replay_catalog *catalog, const kq_pipeline_event *event,
                            kq_error *err);
bool kq_replay_note_platform(kq_replay_catalog *catalog, const kq_platform_event *event,
                             kq_error *err);

kq_replay_version *kq_replay_find_version(const kq_replay_catalog *catalog, uint64_t number,
                                          kq_error *err);
const char *kq_replay_find_platform(const kq_replay_catalog *catalog, uint64_t number,
                                    kq_error *err);

bool kq_replay_load_model(kq_replay_catalog *catalog, kq_replay_version *version, kq_device *device,
                          kq_error *err);
void kq_replay_unload_models(kq_replay_catalog *catalog); /* No launch may be in flight. */

/* A checked copy of a payload, for g_free. */
void *kq_replay_load_payload(kq_journal *journal, const kq_payload *payload, kq_error *err);
