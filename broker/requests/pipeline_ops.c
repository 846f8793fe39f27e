/* The ops on pipelines. */
#include "broker/core/apply.h"
#include "broker/core/catalog.h"
#include "broker/requests/handlers.h"

typedef struct {
    kq_bytes pipeline;
    kq_bytes definition;
    kq_bytes weights;
    bool activate;
} request;

static const kq_field add_fields[] = {
    KQ_FIELD(request, definition, KQ_STRING, .required = true, .max = KQ_MAX_DEFINITION_BYTES),
    KQ_FIELD(request, weights, KQ_BINARY),
    KQ_FIELD(request, activate, KQ_FLAG),
};

static const kq_field naming_fields[] = {
    KQ_PIPELINE_FIELD(request, .required = true),
};

static void describe(kq_collection *map, const kq_version *version)
{
    kq_pack_string(kq_key(map, "name"), version->signature->name);
    kq_pack_string(kq_key(map, "version"), version->signature->version.text);
    kq_pack_bool(kq_key(map, "active"), version->family->active == version);
    kq_pack_int(kq_key(map, "added_ms"), version->added_wall_us / KQ_MS);
    kq_pack_uint(kq_key(map, "weights_bytes"), version->weights.size);
}

static void activate(kq_core *core, const kq_version *version)
{
    if (version->family->active != version)
        kq_emit(core, &(kq_event){KQ_EVENT_ACTIVATED, .activated.version = version->number});
}

static bool check_weights(const kq_signature *signature, kq_bytes weights, kq_error *err)
{
    if (weights.size != signature->weights_bytes)
        return kq_fail(err, KQ_ERR_INVALID, "weights: expected %zu bytes, got %zu",
                       signature->weights_bytes, weights.size);
    return g_str_equal(kq_content_id_of(weights).text, signature->weights_id.text) ||
           kq_fail(err, KQ_ERR_INVALID, "weights: they are not those that the definition names");
}

/* Streams carry their state from version to version, so it must mean the same to each. */
static bool check_state(const kq_core *core, const kq_signature *signature, kq_error *err)
{
    const kq_family *family = g_hash_table_lookup(core->families, signature->name);
    for (guint i = 0; family && i < family->versions->len; i++) {
        const kq_signature *other = ((const kq_version *)family->versions->pdata[i])->signature;
        if (other->state_version == signature->state_version &&
            other->state_layout != signature->state_layout)
            return kq_fail(err, KQ_ERR_CONFLICT,
                           "state: it differs from that of %s@%.12s; give this version another "
                           "\"state_version\" than %" PRIu64 ", which restarts its streams",
                           other->name, other->version.text, other->state_version);
    }
    return true;
}

/* Versions that differ only in their steps share one copy of the weights. */
static kq_payload store_weights(kq_core *core, const kq_signature *signature, kq_bytes weights)
{
    for (guint number = 1; number < core->versions->len; number++) {
        const kq_version *other = kq_version_in_service(core, number);
        if (other && g_str_equal(other->signature->weights_id.text, signature->weights_id.text))
            return other->weights;
    }
    return kq_journal_store(core->journal, weights);
}

static kq_version *add_version(kq_core *core, const kq_signature *signature, const request *adding,
                               kq_error *err)
{
    kq_version *known = kq_version_with_id(core, kq_text(signature->version.text));
    if (known)
        return known;
    if (!check_weights(signature, adding->weights, err) || !check_state(core, signature, err) ||
        !kq_take_room(core, adding->definition.size + adding->weights.size, err))
        return NULL;
    kq_event event = {KQ_EVENT_PIPELINE, .pipeline.version = core->versions->len};
    event.pipeline.definition = kq_journal_store(core->journal, adding->definition);
    event.pipeline.weights = store_weights(core, signature, adding->weights);
    kq_emit(core, &event);
    return core->versions->pdata[event.pipeline.version];
}

bool kq_handle_add_pipeline(kq_call *call, kq_error *err)
{
    request adding = {.activate = true};
    if (!kq_record_read_map(KQ_SCHEMA(add_fields), call->body, &adding, err))
        return false;
    kq_pipeline *pipeline = kq_pipeline_parse(adding.definition, err);
    if (!pipeline)
        return kq_fail_in(err, "definition");
    const kq_version *version =
        add_version(call->core, kq_pipeline_signature(pipeline), &adding, err);
    kq_pipeline_free(pipeline);
    if (!version)
        return false;
    if (adding.activate)
        activate(call->core, version);
    describe(&call->reply, version);
    return true;
}

static const kq_version *named_version(const kq_call *call, kq_error *err)
{
    request naming = {0};
    if (!kq_record_read_map(KQ_SCHEMA(naming_fields), call->body, &naming, err))
        return NULL;
    return kq_version_find(call->core, naming.pipeline, err);
}

bool kq_handle_use_pipeline(kq_call *call, kq_error *err)
{
    const kq_version *version = named_version(call, err);
    if (!version)
        return false;
    activate(call->core, version);
    describe(&call->reply, version);
    return true;
}

bool kq_handle_pipeline(kq_call *call, kq_error *err)
{
    const kq_version *version = named_version(call, err);
    if (!version)
        return false;
    char *text = kq_call_allocate(call, version->definition.size);
    if (!kq_journal_load(call->core->journal, &version->definition, text, err))
        return false;
    describe(&call->reply, version);
    kq_pack_text(kq_key(&call->reply, "definition"), (kq_bytes){text, version->definition.size});
    return true;
}

bool kq_handle_pipelines(kq_call *call, kq_error *err)
{
    if (!kq_record_read_map((kq_schema){0}, call->body, NULL, err))
        return false;
    const GPtrArray *versions = call->core->versions;
    kq_collection list = kq_begin_array(kq_key(&call->reply, "pipelines"));
    for (guint number = 1; number < versions->len; number++) {
        if (!kq_version_in_service(call->core, number))
            continue;
        kq_collection map = kq_begin_map(kq_item(&list));
        describe(&map, versions->pdata[number]);
    }
    return true;
}
