#include "broker/core/catalog.h"

#include "broker/core/apply.h"
#include "broker/core/members.h"
#include "common/spelling.h"

enum {
    KEPT_UNUSED_FORMS = 4096,
    MAX_LOST_NUMBERS = 1 << 20,
    DEFAULT_WEIGHT = 1
};

/* ---- Forms ---- */

static guint hash_form(const void *key)
{
    const kq_form *form = key;
    return (guint)kq_digest_seeded(kq_form_dims(form), form->version->number);
}

static gboolean equal_forms(const void *left, const void *right)
{
    const kq_form *a = left;
    const kq_form *b = right;
    return a->version == b->version && memcmp(&a->dims, &b->dims, sizeof a->dims) == 0;
}

static void free_form(void *data)
{
    kq_form *form = data;
    kq_layout_free(form->layout);
    g_free(form);
}

/* Only three bits are kept, so that many shapes make few routes. */
static uint64_t least_bytes(const kq_form *form)
{
    const kq_layout *layout = form->layout;
    uint64_t bytes = form->version->weights.size + layout->inputs.size + layout->outputs.size +
                     layout->state.size;
    if (bytes < KQ_MIB)
        return 0;
    return bytes & UINT64_MAX << g_bit_storage(bytes >> 3);
}

kq_form *kq_form_get(kq_core *core, kq_version *version, const kq_dims *dims, kq_error *err)
{
    kq_form wanted = {.version = version, .dims = *dims};
    if (core->last_form && equal_forms(core->last_form, &wanted))
        return core->last_form;
    kq_form *form = g_hash_table_lookup(core->forms, &wanted);
    if (!form) {
        wanted.layout = kq_pipeline_layout(version->pipeline, dims, err);
        if (!wanted.layout)
            return NULL;
        form = g_memdup2(&wanted, sizeof wanted);
        form->least_bytes = least_bytes(form);
        form->unused_link.data = form;
        g_hash_table_add(core->forms, form);
        g_queue_push_tail_link(&core->unused_forms, &form->unused_link);
    }
    core->last_form = form;
    return form;
}

kq_form *kq_form_of_event(kq_core *core, const kq_accepted_event *accepted, kq_error *err)
{
    kq_version *version = kq_numbered(core->versions, accepted->version);
    kq_dims dims = {0};
    if (!version || accepted->dims.size > sizeof dims) {
        kq_error_set(err, KQ_ERR_CORRUPT, "job %" PRIu64 " has no valid pipeline", accepted->id);
        return NULL;
    }
    if (accepted->dims.size)
        memcpy(&dims, accepted->dims.data, accepted->dims.size);
    return kq_form_get(core, version, &dims, err);
}

kq_form *kq_form_hold(kq_core *core, kq_form *form)
{
    if (form->users++ == 0)
        g_queue_unlink(&core->unused_forms, &form->unused_link);
    return form;
}

void kq_form_release(kq_core *core, kq_form *form)
{
    if (--form->users == 0)
        g_queue_push_tail_link(&core->unused_forms, &form->unused_link);
}

void kq_forms_trim(kq_core *core)
{
    while (core->unused_forms.length > KEPT_UNUSED_FORMS) {
        core->last_form = NULL;
        g_hash_table_remove(core->forms, g_queue_pop_head_link(&core->unused_forms)->data);
    }
}

/* ---- Applying ---- */

static bool refuse_number(uint64_t number, kq_error *err)
{
    return kq_fail(err, KQ_ERR_CORRUPT, "the number %" PRIu64 " is out of order", number);
}

/* Whether `number` is the next, once those that were lost have been passed over. */
static bool is_next(const kq_core *core, GPtrArray *things, uint64_t number)
{
    if (kq_folds_gaps(core) && number > things->len && number < things->len + MAX_LOST_NUMBERS)
        g_ptr_array_set_size(things, (int)number);
    return number == things->len;
}

static void add_queue(kq_core *core, char *name)
{
    kq_queue *added = g_new(kq_queue, 1);
    *added = (kq_queue){.number = core->queues->len, .name = name, .weight = DEFAULT_WEIGHT};
    g_ptr_array_add(core->queues, added);
}

void kq_queues_fill_gap(kq_core *core, uint64_t number)
{
    while (core->queues->len <= MIN(number, KQ_MAX_QUEUES) && kq_folds_gaps(core))
        add_queue(core, g_strdup_printf("lost-%u", core->queues->len));
}

static kq_family *family_for(kq_core *core, const char *name)
{
    kq_family *family = g_hash_table_lookup(core->families, name);
    if (!family) {
        family = g_new0(kq_family, 1);
        family->versions = g_ptr_array_new();
        g_hash_table_insert(core->families, (char *)name, family);
    }
    return family;
}

static bool apply_pipeline(kq_core *core, const kq_event *event, kq_error *err)
{
    const kq_pipeline_event *added = &event->pipeline;
    if (!is_next(core, core->versions, added->version) ||
        added->definition.size > KQ_MAX_DEFINITION_BYTES)
        return refuse_number(added->version, err);
    g_autofree char *text = g_malloc(added->definition.size + 1);
    if (!kq_journal_load(core->journal, &added->definition, text, err))
        return false;
    kq_pipeline *pipeline = kq_pipeline_parse((kq_bytes){text, added->definition.size}, err);
    if (!pipeline)
        return false;
    kq_version *version = g_new(kq_version, 1);
    *version = (kq_version){.number = added->version,
                            .pipeline = pipeline,
                            .signature = kq_pipeline_signature(pipeline),
                            .definition = added->definition,
                            .weights = added->weights,
                            .added_wall_us = event->wall_us,
                            .job_count = kq_ledger_version_jobs(core->ledger, added->version)};
    version->family = family_for(core, version->signature->name);
    g_ptr_array_add(version->family->versions, version);
    g_ptr_array_add(core->versions, version);
    kq_ledger_set_fact(core->ledger, event, version->number);
    return true;
}

static bool apply_activated(kq_core *core, const kq_event *event, kq_error *err)
{
    kq_version *version = kq_numbered(core->versions, event->activated.version);
    if (!version)
        return refuse_number(event->activated.version, err);
    const kq_version *first = version->family->versions->pdata[0];
    version->family->active = version;
    kq_ledger_set_fact(core->ledger, event, first->number);
    return true;
}

static bool apply_retired(kq_core *core, const kq_event *event, kq_error *err)
{
    kq_version *version = kq_numbered(core->versions, event->retired.version);
    if (!version)
        return refuse_number(event->retired.version, err);
    version->is_retired = true;
    if (version->family->active == version)
        version->family->active = NULL;
    kq_ledger_set_fact(core->ledger, event, version->number);
    return true;
}

static bool apply_queue(kq_core *core, const kq_event *event, kq_error *err)
{
    const kq_queue_event *settings = &event->queue;
    kq_queues_fill_gap(core, settings->number);
    if (settings->number == core->queues->len)
        add_queue(core, NULL);
    kq_queue *queue = kq_numbered(core->queues, settings->number);
    if (!queue)
        return refuse_number(settings->number, err);
    g_free(queue->name);
    queue->name = kq_bytes_to_string(settings->name);
    queue->weight = MAX(settings->weight, 1);
    queue->paused = settings->paused;
    kq_ledger_set_fact(core->ledger, event, queue->number);
    return true;
}

static bool apply_platform(kq_core *core, const kq_event *event, kq_error *err)
{
    if (!is_next(core, core->platforms, event->platform.number))
        return refuse_number(event->platform.number, err);
    g_ptr_array_add(core->platforms, kq_bytes_to_string(event->platform.text));
    kq_ledger_set_fact(core->ledger, event, event->platform.number);
    return true;
}

bool kq_catalog_apply(kq_core *core, const kq_event *event, kq_error *err)
{
    switch (event->type) {
    case KQ_EVENT_PIPELINE:
        return apply_pipeline(core, event, err);
    case KQ_EVENT_ACTIVATED:
        return apply_activated(core, event, err);
    case KQ_EVENT_RETIRED:
        return apply_retired(core, event, err);
    case KQ_EVENT_QUEUE:
        return apply_queue(core, event, err);
    case KQ_EVENT_KEY:
        return kq_members_apply(core, event, err);
    default:
        return apply_platform(core, event, err);
    }
}

/* ---- Finding ---- */

const kq_family *kq_family_find(const kq_core *core, kq_bytes name, kq_error *err)
{
    g_autofree char *word = kq_bytes_to_string(name);
    const kq_family *family = g_hash_table_lookup(core->families, word);
    if (family)
        return family;
    g_autofree void **names = g_hash_table_get_keys_as_array(core->families, NULL);
    kq_refuse_name(word, (const char *const *)names, KQ_ERR_NOT_FOUND, err);
    kq_error_set(err, err->code, "pipeline: %s%s", err->message,
                 *names ? "" : "; add one with `kernq pipeline add FILE`");
    return NULL;
}

static kq_version *find_by_prefix(const kq_family *family, const char *name, const char *prefix,
                                  kq_error *err)
{
    kq_version *found = NULL;
    size_t matches = 0;
    for (guint i = 0; i < family->versions->len; i++) {
        kq_version *version = family->versions->pdata[i];
        if (*prefix && !version->is_retired &&
            g_str_has_prefix(version->signature->version.text, prefix)) {
            found = version;
            matches++;
        }
    }
    if (matches == 1)
        return found;
    kq_error_set(err, matches ? KQ_ERR_INVALID : KQ_ERR_NOT_FOUND,
                 "pipeline: %s has %zu versions that start with \"%s\"", name, matches, prefix);
    return NULL;
}

kq_version *kq_version_find(const kq_core *core, kq_bytes reference, kq_error *err)
{
    g_autofree char *name = kq_bytes_to_string(reference);
    char *prefix = strchr(name, '@');
    if (prefix)
        *prefix++ = '\0';
    const kq_family *family = kq_family_find(core, kq_text(name), err);
    if (!family)
        return NULL;
    if (prefix)
        return find_by_prefix(family, name, prefix, err);
    if (!family->active)
        kq_error_set(err, KQ_ERR_NOT_FOUND,
                     "pipeline: %s has no active version; name one as %s@VERSION", name, name);
    return family->active;
}

kq_version *kq_version_with_id(const kq_core *core, kq_bytes content_id)
{
    for (guint number = 1; number < core->versions->len; number++) {
        kq_version *version = kq_version_in_service(core, number);
        if (version && kq_bytes_is(content_id, version->signature->version.text))
            return version;
    }
    return NULL;
}

kq_queue *kq_queue_find(const kq_core *core, kq_bytes name)
{
    for (guint number = 1; number < core->queues->len; number++) {
        kq_queue *queue = core->queues->pdata[number];
        if (kq_bytes_is(name, queue->name))
            return queue;
    }
    return NULL;
}

kq_queue *kq_queue_require(const kq_core *core, kq_bytes name, kq_error *err)
{
    kq_queue *queue = kq_queue_find(core, name);
    if (queue)
        return queue;
    g_autofree char *word = kq_bytes_to_string(name);
    g_autofree const char **names = g_new0(const char *, core->queues->len);
    for (guint number = 1; number < core->queues->len; number++)
        names[number - 1] = ((const kq_queue *)core->queues->pdata[number])->name;
    kq_refuse_name(word, names, KQ_ERR_NOT_FOUND, err);
    kq_error_prefix(err, "queue");
    return NULL;
}

static uint16_t tag_of_label(kq_bytes label)
{
    return label.size ? 1 + kq_digest(label) % UINT16_MAX : 0;
}

kq_tags kq_tags_of(const kq_queue *queue, const kq_family *family, kq_bytes stream, kq_bytes group)
{
    const kq_version *first = family ? family->versions->pdata[0] : NULL;
    return (kq_tags){{queue ? queue->number : 0, first ? first->number : 0, tag_of_label(stream),
                      tag_of_label(group)}};
}

kq_queue *kq_queue_ensure(kq_core *core, kq_bytes name)
{
    kq_queue *queue = kq_queue_find(core, name);
    if (queue)
        return queue;
    uint64_t number = core->queues->len;
    kq_emit(core, &(kq_event){KQ_EVENT_QUEUE,
                              .queue = {.number = number, .name = name, .weight = DEFAULT_WEIGHT}});
    return core->queues->pdata[number];
}

uint64_t kq_platform_ensure(kq_core *core, const char *text)
{
    uint64_t number = 1;
    while (number < core->platforms->len && g_strcmp0(text, core->platforms->pdata[number]) != 0)
        number++;
    if (number == core->platforms->len)
        kq_emit(core, &(kq_event){KQ_EVENT_PLATFORM, .platform = {number, kq_text(text)}});
    return number;
}

/* ---- Lifetime ---- */

static void free_version(void *data)
{
    kq_version *version = data;
    if (version)
        kq_pipeline_free(version->pipeline);
    g_free(version);
}

static void free_family(void *data)
{
    kq_family *family = data;
    g_ptr_array_unref(family->versions);
    g_free(family);
}

static void free_queue(void *data)
{
    kq_queue *queue = data;
    if (queue)
        g_free(queue->name);
    g_free(queue);
}

static GPtrArray *numbered_new(GDestroyNotify free_item)
{
    GPtrArray *things = g_ptr_array_new_with_free_func(free_item);
    g_ptr_array_add(things, NULL);
    return things;
}

void kq_catalog_init(kq_core *core)
{
    core->versions = numbered_new(free_version);
    core->queues = numbered_new(free_queue);
    core->platforms = numbered_new(g_free);
    core->members = numbered_new(kq_member_free);
    core->families = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_family);
    core->forms = g_hash_table_new_full(hash_form, equal_forms, free_form, NULL);
}

void kq_catalog_clear(kq_core *core)
{
    g_hash_table_unref(core->forms);
    g_hash_table_unref(core->families);
    g_ptr_array_unref(core->members);
    g_ptr_array_unref(core->platforms);
    g_ptr_array_unref(core->queues);
    g_ptr_array_unref(core->versions);
}
