/* `prune` and `erase`, which are answered once the files have been rewritten. */
#include "broker/core/catalog.h"
#include "broker/core/erasure.h"
#include "broker/core/history.h"
#include "broker/core/streams.h"
#include "broker/requests/handlers.h"
#include "broker/requests/waiters.h"
#include "journal/rewrite.h"

#define SEAL_POLL_US KQ_MS

enum {
    BLOCKS_PER_STEP = 8
};

typedef struct {
    kq_list ids;
    kq_bytes pipeline;
    kq_bytes stream;
    bool dry_run;
    kq_optional age_ms;
    uint64_t bytes;
} request;

static const kq_field prune_fields[] = {
    KQ_FIELD(request, age_ms, KQ_OPTIONAL, .max = KQ_MAX_MS),
    KQ_FIELD(request, bytes, KQ_UINT, .min = 1),
};

static const kq_field erase_fields[] = {
    KQ_FIELD(request, ids, KQ_LIST, .max = KQ_MAX_REQUEST_JOBS),
    KQ_PIPELINE_FIELD(request),
    KQ_LABEL_FIELD(request, stream),
    KQ_FIELD(request, dry_run, KQ_FLAG),
};

/* It is in one of the core's two lists while it waits for the files. */
typedef struct {
    kq_pending pending;
    kq_retention retention;
    uint64_t job_count;
    bool dry_run;

    kq_erasure *erasure; /* from here on only while a stream's events are searched for */
    kq_timer timer;
    kq_version *version;
    char *stream;
    kq_stream_record record; /* as it was when the search was to end at `end_block` */
    uint64_t next_block;
    uint64_t end_block;
} order;

static void drop(kq_core *core, kq_pending *pending)
{
    order *self = (order *)pending;
    g_queue_remove(&core->prune_orders, self);
    g_queue_remove(&core->erase_orders, self);
    core->pruning_for = core->pruning_for == self ? NULL : core->pruning_for;
    kq_timer_cancel(&self->timer);
    g_clear_pointer(&self->erasure, kq_erasure_free);
    g_free(self->stream);
    kq_pending_end(pending);
    g_free(self);
}

static order *order_new(kq_call *call)
{
    order *self = g_new0(order, 1);
    self->pending.drop = drop;
    kq_pending_begin(&self->pending, call);
    return self;
}

/* `name` is that of the one number in the reply. */
static void answer(kq_core *core, order *self, const char *name, uint64_t number,
                   const kq_error *failure)
{
    kq_buffer out = {0};
    if (failure) {
        kq_reply_error(core, &self->pending.caller, failure, -1);
    } else {
        kq_collection reply = kq_reply_begin(&self->pending.caller, &out);
        kq_pack_uint(kq_key(&reply, name), number);
        kq_describe_reach(core, &reply);
        kq_reply_send(core, &self->pending.caller, &out, NULL);
    }
    drop(core, &self->pending);
}

static bool check_rewritable(const kq_core *core, kq_error *err)
{
    return core->options.can_rewrite ||
           kq_fail(err, KQ_ERR_DENIED, "this journal cannot be rewritten");
}

/* ---- Pruning ---- */

bool kq_handle_prune(kq_call *call, kq_error *err)
{
    request asked = {0};
    if (!kq_record_read_map(KQ_SCHEMA(prune_fields), call->body, &asked, err) ||
        !check_rewritable(call->core, err))
        return false;
    kq_retention retention = call->core->options.retention;
    if (asked.age_ms.given || asked.bytes)
        retention =
            (kq_retention){asked.age_ms.given, (int64_t)asked.age_ms.value * KQ_MS, asked.bytes};
    if (!retention.has_age && !retention.bytes)
        return kq_fail(err, KQ_ERR_INVALID,
                       "say how much to keep: an age or a size, as the broker has no --retain");
    order *self = order_new(call);
    self->retention = retention;
    g_queue_push_tail(&call->core->prune_orders, self);
    return true;
}

bool kq_core_has_orders(const kq_core *core)
{
    return core->prune_orders.head || core->erase_orders.head;
}

bool kq_core_take_prune_order(kq_core *core, kq_retention *retention)
{
    const order *next = core->pruning_for = g_queue_pop_head(&core->prune_orders);
    if (next)
        *retention = next->retention;
    return next != NULL;
}

void kq_core_pruned(kq_core *core, uint64_t freed_bytes, const kq_error *failure)
{
    if (core->pruning_for)
        answer(core, core->pruning_for, "freed_bytes", freed_bytes, failure);
}

/* ---- Erasing ---- */

static void decide(kq_core *core, order *self, kq_stream *stream)
{
    kq_error err;
    self->job_count = kq_erasure_job_count(self->erasure);
    if (!kq_erasure_check(self->erasure, stream, &err)) {
        answer(core, self, NULL, 0, &err);
        return;
    }
    if (!self->dry_run)
        kq_erasure_commit(self->erasure, stream);
    g_clear_pointer(&self->erasure, kq_erasure_free);
    if (self->dry_run || !core->totals.reach.erased)
        answer(core, self, "jobs", self->job_count, NULL);
    else
        g_queue_push_tail(&core->erase_orders, self);
}

typedef struct {
    kq_erasure *erasure;
    const kq_stream *stream;
} sieve;

static bool sift(const kq_event *event, void *data, kq_error *err G_GNUC_UNUSED)
{
    const sieve *through = data;
    kq_erasure_sift(through->erasure, event, through->stream);
    return true;
}

/* A stream may have had earlier lives under its name, so the whole journal is searched. */
static void search(kq_core *core, void *data)
{
    const unsigned types = KQ_EVENT_BIT(KQ_EVENT_ACCEPTED) | KQ_EVENT_BIT(KQ_EVENT_STATE) |
                           KQ_EVENT_BIT(KQ_EVENT_STREAM);
    order *self = data;
    kq_stream *stream = kq_stream_get(core, self->version, kq_text(self->stream));
    kq_error err;
    if (memcmp(&self->record, &stream->record, sizeof self->record) != 0 && !stream->jobs.head) {
        self->record = stream->record;
        self->end_block = kq_journal_end(core->journal);
    }
    if (self->next_block >= self->end_block) {
        decide(core, self, stream);
        return;
    }
    uint64_t first = self->next_block;
    bool ok = kq_journal_skip_gap(core->journal, &first, &err);
    self->next_block = MIN(first + BLOCKS_PER_STEP, kq_journal_durable_end(core->journal));
    if (!ok ||
        !kq_journal_walk(core->journal, first, self->next_block,
                         (kq_event_filter){types, sift, &(sieve){self->erasure, stream}}, &err))
        answer(core, self, NULL, 0, &err);
    else
        kq_timer_set(core, &self->timer,
                     core->now_us + (first < self->next_block ? 1 : SEAL_POLL_US));
}

static bool add_jobs(kq_call *call, kq_erasure *erasure, kq_list list, kq_error *err)
{
    const uint64_t *ids = kq_call_read_ids(call, list, "ids", err);
    for (size_t i = 0; ids && i < list.count; i++)
        if (!kq_erasure_add_job(erasure, ids[i], err))
            return false;
    return ids != NULL;
}

bool kq_handle_erase(kq_call *call, kq_error *err)
{
    kq_core *core = call->core;
    request asked = {0};
    kq_version *version = NULL;
    if (!kq_record_read_map(KQ_SCHEMA(erase_fields), call->body, &asked, err) ||
        !check_rewritable(core, err))
        return false;
    if (!asked.stream.size != !asked.pipeline.size || !asked.stream.size == !asked.ids.items)
        return kq_fail(err, KQ_ERR_INVALID, "expected either ids, or a pipeline and a stream");
    if (asked.stream.size && !(version = kq_version_find(core, asked.pipeline, err)))
        return false;
    kq_erasure *erasure = kq_erasure_new(core);
    if (!add_jobs(call, erasure, asked.ids, err)) {
        kq_erasure_free(erasure);
        return false;
    }
    order *self = order_new(call);
    self->erasure = erasure;
    self->dry_run = asked.dry_run;
    if (!version) {
        decide(core, self, NULL);
        return true;
    }
    self->version = version;
    self->stream = kq_bytes_to_string(asked.stream);
    self->next_block = KQ_FIRST_BLOCK;
    self->end_block = kq_journal_end(core->journal);
    self->timer = (kq_timer){.fire = search, .data = self};
    kq_timer_set(core, &self->timer, core->now_us);
    return true;
}

GArray *kq_core_erased_extents(kq_core *core, kq_error *err)
{
    g_autoptr(GArray) extents = kq_extents_new();
    kq_event event;
    for (kq_address address = core->totals.reach.erased; address; address = event.erased.previous) {
        if (!kq_journal_read(core->journal, address, KQ_EVENT_ERASED, &event, err))
            return NULL;
        g_array_append_vals(extents, event.erased.extents.data,
                            event.erased.extents.size / sizeof(kq_extent));
    }
    kq_extents_tidy(extents);
    return g_steal_pointer(&extents);
}

void kq_core_scrubbed(kq_core *core, kq_address erased, const kq_error *failure)
{
    kq_compacted_event reach = core->totals.reach;
    if (!failure && reach.erased != erased)
        return; /* more was erased meanwhile */
    reach.erased = 0;
    if (!failure)
        kq_restate_reach(core, reach);
    while (core->erase_orders.head) {
        order *self = core->erase_orders.head->data;
        answer(core, self, "jobs", self->job_count, failure);
    }
    while (failure && core->prune_orders.head) /* they may not overtake an erasure */
        answer(core, core->prune_orders.head->data, NULL, 0, failure);
}
