/* The things that events refer to by number: pipeline versions, queues, platforms and keys. */
#pragma once

#include "broker/core/model.h"

void kq_catalog_init(kq_core *core);
void kq_catalog_clear(kq_core *core);

/* NULL for a number that names nothing. */
static inline void *kq_numbered(const GPtrArray *things, uint64_t number)
{
    return number < things->len ? things->pdata[number] : NULL;
}

/* NULL if it is retired, or was lost in a salvage. */
static inline kq_version *kq_version_in_service(const kq_core *core, uint64_t number)
{
    kq_version *version = kq_numbered(core->versions, number);
    return version && !version->is_retired ? version : NULL;
}

/* Whether events may be missing from what is being folded, by pruning, erasure or salvage. */
static inline bool kq_folds_gaps(const kq_core *core)
{
    return !core->serving && kq_journal_storage(core->journal)->has_gaps;
}

/* Adds stand-ins for the queues up to that number whose events were lost. */
void kq_queues_fill_gap(kq_core *core, uint64_t number);

/* Applies a pipeline, activated, retired, queue, platform or key event. */
bool kq_catalog_apply(kq_core *core, const kq_event *event, kq_error *err);

const kq_family *kq_family_find(const kq_core *core, kq_bytes name, kq_error *err);

/* Takes "NAME" or "NAME@VERSION". */
kq_version *kq_version_find(const kq_core *core, kq_bytes reference, kq_error *err);
kq_version *kq_version_with_id(const kq_core *core, kq_bytes content_id); /* of those in service */

/* NULL if there is none. */
kq_queue *kq_queue_find(const kq_core *core, kq_bytes name);
kq_queue *kq_queue_require(const kq_core *core, kq_bytes name, kq_error *err);

/* What the ledger files a job under. Any of the four may be absent. */
kq_tags kq_tags_of(const kq_queue *queue, const kq_family *family, kq_bytes stream, kq_bytes group);

/* These journal a queue or platform that is new. */
kq_queue *kq_queue_ensure(kq_core *core, kq_bytes name);
uint64_t kq_platform_ensure(kq_core *core, const char *text);

/* The form lasts until the next kq_forms_trim, or for as long as it is held. */
kq_form *kq_form_get(kq_core *core, kq_version *version, const kq_dims *dims, kq_error *err);
kq_form *kq_form_of_event(kq_core *core, const kq_accepted_event *accepted, kq_error *err);
kq_form *kq_form_hold(kq_core *core, kq_form *form);
void kq_form_release(kq_core *core, kq_form *form);
void kq_forms_trim(kq_core *core);

static inline kq_bytes kq_form_dims(const kq_form *form)
{
    size_t count = form->version->signature->dim_count;
    return (kq_bytes){count ? form->dims.values : NULL, count * sizeof form->dims.values[0]};
}

/* The most that a job adds to the disk beside its inputs. LMDB rounds large values up to pages. */
static inline uint64_t kq_form_owed_bytes(const kq_form *form)
{
    enum {
        EVENT_BYTES = 512,
        PAGE_BYTES = 4096
    };
    uint64_t size_bytes = form->layout->outputs.size + form->layout->state.size;
    return size_bytes + MIN(size_bytes, (uint64_t)PAGE_BYTES) + EVENT_BYTES;
}
