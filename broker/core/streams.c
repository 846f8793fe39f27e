#include "broker/core/streams.h"

#include "broker/core/catalog.h"
#include "broker/core/fit.h"
#include "broker/core/jobs.h"
#include "broker/core/outcomes.h"
#include "broker/core/rebuild.h"
#include "broker/core/stream_events.h"
#include "broker/core/tenures.h"

/* Snapshots bound the time that a rebuild takes, yet add no more to the journal than the steps
 * do, and take a small part of the device's time. */
enum {
    SNAPSHOT_STEPS = 64,
    MAX_UNSAVED_STEPS = 65536,
    UNSAVED_NS = 250 * 1000 * 1000,
    UNSAVED_NS_PER_STATE_BYTE = 10,
    EVENT_BYTES_PER_STEP = 160,
};

static guint hash_stream(const void *key)
{
    const kq_stream *stream = key;
    return kq_bytes_hash(&stream->name) ^ GPOINTER_TO_UINT(stream->family);
}

static gboolean equal_streams(const void *left, const void *right)
{
    const kq_stream *a = left;
    const kq_stream *b = right;
    return a->family == b->family && kq_bytes_equal(a->name, b->name);
}

void kq_streams_init(kq_core *core)
{
    core->streams = g_hash_table_new_full(hash_stream, equal_streams, g_free, NULL);
}

void kq_streams_clear(kq_core *core)
{
    GHashTableIter iterator;
    kq_stream *stream;
    g_hash_table_iter_init(&iterator, core->streams);
    while (g_hash_table_iter_next(&iterator, (void **)&stream, NULL))
        while (stream->jobs.head)
            kq_job_free(core, stream->jobs.head->data);
    g_hash_table_unref(core->streams);
}

kq_stream *kq_stream_find(const kq_core *core, const kq_family *family, kq_bytes name)
{
    kq_stream wanted;
    wanted.family = family;
    wanted.name = name;
    return g_hash_table_lookup(core->streams, &wanted);
}

kq_stream *kq_stream_get(kq_core *core, const kq_version *version, kq_bytes name)
{
    kq_stream *stream = kq_stream_find(core, version->family, name);
    if (stream)
        return stream;
    kq_ledger_name room;
    kq_bytes key = kq_ledger_stream_key(&room, version->signature->name, name);
    stream = g_malloc0(sizeof *stream + key.size);
    stream->family = version->family;
    stream->key = (kq_bytes){memcpy(stream + 1, key.data, key.size), key.size};
    stream->name = kq_ledger_stream_name(stream->key);
    stream->record = kq_ledger_stream(core->ledger, key);
    g_hash_table_add(core->streams, stream);
    kq_stream_stir(core, stream);
    return stream;
}

void kq_stream_save(kq_core *core, kq_stream *stream)
{
    kq_ledger_set_stream(core->ledger, stream->key, &stream->record, &stream->place);
}

void kq_stream_stir(kq_core *core, kq_stream *stream)
{
    if (stream->stirred_link.data)
        return;
    stream->stirred_link.data = stream;
    g_queue_push_tail_link(&core->stirred, &stream->stirred_link);
}

void kq_stream_break(kq_core *core, kq_stream *stream)
{
    stream->broken = true;
    kq_stream_stir(core, stream);
}

/* ---- The line of jobs ---- */

static kq_job *next_job(const kq_stream *stream)
{
    return KQ_JOB_OF(stream->cursor, stream_link);
}

static void withdraw_offer(kq_core *core, kq_stream *stream)
{
    if (stream->cursor)
        kq_lanes_remove(core, next_job(stream));
}

void kq_stream_add_job(kq_core *core, kq_stream *stream, kq_job *job, bool first)
{
    job->stream = stream;
    job->stream_link = (GList){.data = job};
    if (first) {
        bool overtakes = !kq_stream_is_settled(stream) || (stream->rerun_count && !job->is_rerun);
        withdraw_offer(core, stream);
        g_queue_push_head_link(&stream->jobs, &job->stream_link);
        if (overtakes)
            kq_stream_break(core, stream);
        else
            stream->cursor = &job->stream_link;
    } else {
        g_queue_push_tail_link(&stream->jobs, &job->stream_link);
        if (!stream->cursor)
            stream->cursor = &job->stream_link;
    }
    stream->rerun_count += job->is_rerun;
}

/* Whether taking it out of line will leave nothing to decide, as the worker has further steps. */
static bool ends_in_mid_run(const kq_job *job)
{
    const kq_stream *stream = job->stream;
    return kq_stream_is_first(job) && !kq_stream_is_settled(stream) &&
           job->stream_link.next != stream->cursor && stream->rerun_count == 0 &&
           !stream->readers && !stream->record.blocked_by;
}

void kq_stream_remove_job(kq_core *core, kq_job *job)
{
    kq_stream *stream = job->stream;
    if (!ends_in_mid_run(job))
        kq_stream_stir(core, stream);
    if (stream->cursor == &job->stream_link)
        stream->cursor = job->stream_link.next;
    g_queue_unlink(&stream->jobs, &job->stream_link);
    stream->rerun_count -= job->is_rerun;
}

void kq_stream_offer(kq_core *core, kq_job *job)
{
    if (job->stream->cursor == &job->stream_link)
        kq_stream_stir(core, job->stream);
}

void kq_stream_route(const kq_job *job, kq_route *route)
{
    const kq_stream *stream = job->stream;
    route->owner = stream->owner;
    if (stream->owner)
        return;
    if (job->is_rerun && !stream->record.adopting)
        route->platform = ((const kq_rerun *)job)->platform;
    const GList *link = &job->stream_link;
    while (link->next && ((const kq_job *)link->data)->is_rerun)
        link = link->next;
    const kq_job_extra *extra = ((const kq_job *)link->data)->extra;
    route->avoid = extra ? extra->avoid : 0;
}

/* ---- Deciding what comes next ---- */

static void rewind_stream(kq_core *core, kq_stream *stream)
{
    withdraw_offer(core, stream);
    for (GList *link = stream->jobs.head; link != stream->cursor; link = link->next)
        if (((kq_job *)link->data)->lease)
            kq_job_requeue(core, link->data);
    for (GList *link = stream->jobs.head; link && stream->rerun_count > 0;) {
        kq_job *job = link->data;
        link = link->next;
        if (job->is_rerun)
            kq_job_free(core, job);
    }
    kq_tenure_abandon(core, stream);
    stream->cursor = stream->jobs.head;
    stream->broken = false;
}

static bool may_run(const kq_core *core, const kq_job *job)
{
    return job &&
           (job->is_rerun || (!job->stream->record.blocked_by && !kq_job_is_held(core, job)));
}

static bool restarts_state(const kq_core *core, const kq_job *job)
{
    const kq_version *current = core->versions->pdata[job->stream->record.version];
    return !job->is_rerun &&
           job->form->version->signature->state_version != current->signature->state_version;
}

static bool suits_owner(kq_core *core, const kq_job *job)
{
    return kq_worker_fit(core, job->stream->owner, job->form->version)->platform != 0;
}

static void answer_readers(kq_core *core, kq_stream *stream)
{
    const kq_stream_record *record = &stream->record;
    if (record->version && !record->diverged && record->state_position < stream->wanted_position)
        return;
    for (const GSList *reader = stream->readers; reader; reader = reader->next)
        kq_timer_set(core, reader->data, core->now_us);
    g_clear_slist(&stream->readers, NULL);
}

/* Gets the state back from its owner by the cheapest way that loses nothing. */
static void vacate(kq_core *core, kq_stream *stream)
{
    bool settled = kq_stream_is_settled(stream);
    if (stream->rerun_count > 0 || (settled && !kq_stream_lacks_snapshot(stream)))
        kq_stream_break(core, stream);
    else if (stream->state_bytes > 0)
        kq_tenure_park(core, stream);
}

/* Each of these two says whether the next job should be in a lane. */
static bool plan_owned(kq_core *core, kq_stream *stream, const kq_job *ready)
{
    bool idle = !ready && kq_stream_is_settled(stream);
    if (ready && ready->is_rerun && !suits_owner(core, ready)) {
        kq_rebuild_refuse(core, stream, "no one worker can run all the versions of its last steps");
        return false;
    }
    if (stream->evicted || (stream->readers && stream->rerun_count == 0) ||
        (ready && !suits_owner(core, ready)) ||
        (idle && (stream->visiting || stream->state_bytes == 0))) {
        vacate(core, stream);
        return false;
    }
    kq_tenure_set_idle(core, stream, idle);
    return ready != NULL;
}

static bool plan_unowned(kq_core *core, kq_stream *stream, const kq_job *ready)
{
    bool wanted = ready || stream->readers || stream->record.adopting;
    if (wanted && stream->rerun_count == 0 && kq_stream_lacks_snapshot(stream) &&
        !kq_rebuild_begin(core, stream))
        return false;
    return may_run(core, next_job(stream));
}

static bool plan(kq_core *core, kq_stream *stream)
{
    kq_job *job = next_job(stream);
    bool settled = kq_stream_is_settled(stream);
    if (job && settled && job->extra && job->extra->doom && !stream->record.blocked_by) {
        kq_job_end(core, job, KQ_FAILED, job->extra->doom);
        return false;
    }
    const kq_job *ready = may_run(core, job) ? job : NULL;
    if (ready && restarts_state(core, ready)) {
        if (settled)
            kq_stream_reset(core, stream, ready->form->version);
        return false;
    }
    if (stream->leaving || stream->record.diverged)
        return false;
    return stream->owner ? plan_owned(core, stream, ready) : plan_unowned(core, stream, ready);
}

static void review(kq_core *core, kq_stream *stream)
{
    if (stream->broken)
        rewind_stream(core, stream);
    stream->stirred_link.data = NULL;
    if (core->serving) {
        answer_readers(core, stream);
        if (!plan(core, stream))
            withdraw_offer(core, stream);
        else if (!next_job(stream)->lane)
            kq_lanes_add(core, next_job(stream));
    }
    if (!stream->stirred_link.data && !stream->jobs.head && !stream->owner && !stream->readers)
        g_hash_table_remove(core->streams, stream);
}

void kq_streams_review(kq_core *core)
{
    while (core->stirred.head)
        review(core, g_queue_pop_head_link(&core->stirred)->data);
}

/* ---- Dispatching ---- */

static bool snapshot_is_due(const kq_job *job)
{
    const kq_layout *layout = job->form->layout;
    uint64_t steps = job->stream->unsaved_steps;
    if (job->is_rerun)
        return !job->stream_link.next || !((const kq_job *)job->stream_link.next->data)->is_rerun;
    size_t step_bytes = layout->inputs.size + layout->outputs.size + EVENT_BYTES_PER_STEP;
    size_t allowed_ns = MAX((size_t)UNSAVED_NS, layout->state.size * UNSAVED_NS_PER_STATE_BYTE);
    return (steps >= SNAPSHOT_STEPS && steps * step_bytes >= layout->state.size) ||
           steps * job->form->version->job_ns >= allowed_ns || steps >= MAX_UNSAVED_STEPS;
}

static uint32_t closing_flags(const kq_job *job)
{
    kq_stream *stream = job->stream;
    stream->unsaved_steps++;
    stream->leaving = stream->visiting && !job->is_rerun;
    if (!stream->leaving && !snapshot_is_due(job))
        return 0;
    stream->unsaved_steps = 0;
    return KQ_SNAPSHOT | (stream->leaving ? KQ_RELEASE : 0);
}

bool kq_stream_dispatch(kq_core *core, kq_job *job, kq_worker *worker, kq_order *order,
                        kq_buffer *data)
{
    kq_stream *stream = job->stream;
    size_t state_bytes = job->form->layout->state.size;
    if (!stream->owner) {
        if (state_bytes && !kq_rebuild_load_base(core, stream, state_bytes, order, data))
            return false;
        kq_tenure_begin(core, stream, worker, state_bytes);
    }
    if (state_bytes) {
        order->tenure = stream->tenure;
        order->state_bytes = (uint32_t)state_bytes;
        order->flags |= closing_flags(job);
    }
    stream->cursor = stream->cursor->next;
    kq_job *next = next_job(stream);
    if (next) /* the one after it has left the cache, and is needed in the next round */
        kq_job_prefetch(KQ_JOB_OF(next->stream_link.next, stream_link));
    if (!stream->leaving && may_run(core, next) && next->form->version == job->form->version &&
        !restarts_state(core, next))
        kq_lanes_add(core, next);
    else if (next)
        kq_stream_stir(core, stream);
    return true;
}
