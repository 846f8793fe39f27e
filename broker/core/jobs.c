#include "broker/core/jobs.h"

#include "broker/core/catalog.h"
#include "broker/core/history.h"
#include "broker/core/lanes.h"
#include "broker/core/outcomes.h"
#include "broker/core/streams.h"

/* As many as a few leases free, so that their memory is still in the CPU's cache. */
#ifdef __SANITIZE_ADDRESS__
#define SPARE_JOBS 0 /* they would hide a use after free */
#else
#define SPARE_JOBS 4096
#endif

kq_job *kq_job_allocate(kq_core *core)
{
    return core->spare_job_count ? core->spare_jobs[--core->spare_job_count] : g_new(kq_job, 1);
}

static void deallocate(kq_core *core, kq_job *job)
{
    if (job->is_rerun || core->spare_job_count == SPARE_JOBS)
        g_free(job);
    else
        core->spare_jobs[core->spare_job_count++] = job;
}

bool kq_job_init(kq_core *core, kq_job *job, const kq_event *event, kq_error *err)
{
    const kq_accepted_event *accepted = &event->accepted;
    kq_form *form = kq_form_of_event(core, accepted, err);
    kq_queue *queue = kq_numbered(core->queues, accepted->queue);
    if (!form)
        return false;
    if (!queue || accepted->inputs.size > form->layout->inputs.size ||
        MAX(accepted->key.size, accepted->stream.size) > KQ_MAX_LABEL_BYTES)
        return kq_fail(err, KQ_ERR_CORRUPT, "job %" PRIu64 " is not valid", accepted->id);
    *job = (kq_job){
        .id = accepted->id,
        .accepted = event->address,
        .accepted_us = event->time_us,
        .inputs = accepted->inputs,
        .seed = accepted->seed,
        .form = kq_form_hold(core, form),
        .queue = queue,
        .priority = (int32_t)accepted->priority,
        .timeout_ms = accepted->timeout_ms ? accepted->timeout_ms : KQ_DEFAULT_TIMEOUT_MS,
        .max_attempts = accepted->max_attempts ? accepted->max_attempts : KQ_DEFAULT_ATTEMPTS,
        .has_parents = accepted->after.size > 0,
        .has_links = accepted->links.size > 0,
    };
    return true;
}

void kq_job_free(kq_core *core, kq_job *job)
{
    kq_lanes_remove(core, job);
    kq_job_withdraw(core, job);
    if (job->stream)
        kq_stream_remove_job(core, job);
    if (job->extra) {
        kq_timer_cancel(&job->extra->timer);
        g_free(job->extra->doom);
        g_free(job->extra);
    }
    kq_form_release(core, job->form);
    deallocate(core, job);
}

void kq_job_leave_lease(kq_job *job)
{
    if (job->lease)
        g_array_index(job->lease->slots, kq_slot, job->slot).job = NULL;
    job->lease = NULL;
}

void kq_job_withdraw(kq_core *core, kq_job *job)
{
    if (job->lease && job->stream)
        kq_stream_break(core, job->stream);
    kq_job_leave_lease(job);
}

/* ---- Readiness ---- */

bool kq_job_is_held(const kq_core *core, const kq_job *job)
{
    const kq_job_extra *extra = job->extra;
    return extra && (extra->parents_left || extra->doom || extra->not_before_us > core->now_us);
}

static void offer(kq_core *core, kq_job *job)
{
    if (job->stream)
        kq_stream_offer(core, job);
    else if (!job->lane && !kq_job_is_held(core, job))
        kq_lanes_add(core, job);
}

static void review(kq_core *core, void *data)
{
    kq_job *job = data;
    kq_job_extra *extra = job->extra;
    int64_t deadline_us = extra->deadline_us && !extra->attempts ? extra->deadline_us : KQ_NEVER;
    int64_t start_us = extra->not_before_us > core->now_us ? extra->not_before_us : KQ_NEVER;
    if (job->running)
        return;
    if (extra->attempts >= job->max_attempts && !extra->doom)
        extra->doom = kq_job_causes(core, job);
    if (deadline_us <= core->now_us) {
        kq_job_end(core, job, KQ_EXPIRED, NULL);
    } else if (extra->doom && !job->stream) {
        kq_job_end(core, job, KQ_FAILED, extra->doom);
    } else {
        kq_timer_set(core, &extra->timer, MIN(start_us, deadline_us));
        offer(core, job);
    }
}

kq_job_extra *kq_job_extend(kq_job *job)
{
    if (!job->extra) {
        job->extra = g_new0(kq_job_extra, 1);
        job->extra->timer = (kq_timer){.fire = review, .data = job};
    }
    return job->extra;
}

void kq_job_schedule(kq_core *core, kq_job *job)
{
    if (job->extra)
        kq_timer_set(core, &job->extra->timer, core->now_us);
    else
        offer(core, job);
}

void kq_job_doom(kq_core *core, kq_job *job, char *reason)
{
    kq_job_extra *extra = kq_job_extend(job);
    if (extra->doom)
        g_free(reason);
    else
        extra->doom = reason;
    kq_job_schedule(core, job);
}

/* ---- Parents and watchers ---- */

/* Both tables map a job's id to a GPtrArray: of the ids that wait for it, or of watchers. */
static void enlist(GHashTable *lists, kq_job *job, void *item)
{
    GPtrArray *list = g_hash_table_lookup(lists, GSIZE_TO_POINTER(job->id));
    if (!list) {
        list = g_ptr_array_new();
        g_hash_table_insert(lists, GSIZE_TO_POINTER(job->id), list);
    }
    g_ptr_array_add(list, item);
    job->watched = true;
}

static void hear_of_parent(kq_core *core, kq_job *job, uint64_t parent, kq_status status)
{
    if (status != KQ_DONE)
        kq_job_doom(core, job,
                    g_strdup_printf("it waited for job %" PRIu64 ", which ended as %s", parent,
                                    kq_status_name(status)));
}

static void find_parents(kq_core *core, kq_job *job)
{
    kq_event event;
    kq_error err;
    if (!kq_journal_read(core->journal, job->accepted, KQ_EVENT_ACCEPTED, &event, &err)) {
        kq_job_doom(core, job, g_strdup(err.message));
        return;
    }
    for (size_t i = 0; i < kq_id_count(event.accepted.after); i++) {
        uint64_t id = kq_id_at(event.accepted.after, i);
        kq_job *parent = kq_job_find(core, id);
        if (parent) {
            enlist(core->children, parent, GSIZE_TO_POINTER(job->id));
            kq_job_extend(job)->parents_left++;
        } else {
            hear_of_parent(core, job, id, kq_job_status(core, id));
        }
    }
}

void kq_job_admit(kq_core *core, kq_job *job)
{
    if (job->has_parents)
        find_parents(core, job);
    kq_job_schedule(core, job);
}

void kq_job_watch(kq_core *core, kq_job *job, kq_timer *watcher)
{
    enlist(core->watchers, job, watcher);
}

void kq_job_unwatch(kq_core *core, uint64_t id, kq_timer *watcher)
{
    GPtrArray *watchers = g_hash_table_lookup(core->watchers, GSIZE_TO_POINTER(id));
    if (watchers)
        g_ptr_array_remove(watchers, watcher);
}

void kq_job_announce(kq_core *core, kq_job *job, kq_status status)
{
    if (!job->watched)
        return;
    void *key = GSIZE_TO_POINTER(job->id);
    const GPtrArray *watchers = g_hash_table_lookup(core->watchers, key);
    for (guint i = 0; watchers && i < watchers->len; i++)
        kq_timer_set(core, watchers->pdata[i], core->now_us);

    const GPtrArray *children = g_hash_table_lookup(core->children, key);
    for (guint i = 0; children && i < children->len; i++) {
        kq_job *child = kq_job_find(core, GPOINTER_TO_SIZE(children->pdata[i]));
        if (!child)
            continue;
        hear_of_parent(core, child, job->id, status);
        if (--child->extra->parents_left == 0)
            kq_job_schedule(core, child);
    }
    g_hash_table_remove(core->watchers, key);
    g_hash_table_remove(core->children, key);
}

bool kq_job_resolve_links(kq_core *core, const kq_job *job, kq_buffer *links, kq_error *err)
{
    kq_event event;
    if (!job->has_links)
        return true;
    if (!kq_journal_read(core->journal, job->accepted, KQ_EVENT_ACCEPTED, &event, err))
        return false;
    size_t count = kq_link_count(event.accepted.links);
    kq_buffer_append(links, event.accepted.links.data, event.accepted.links.size);
    for (kq_link *link = (kq_link *)links->data; count-- > 0; link++) {
        kq_address outcome = kq_ledger_job(core->ledger, link->job).last;
        if (!kq_journal_read(core->journal, outcome, KQ_EVENT_FINISHED, &event, err))
            return false;
        link->outputs = event.finished.outputs;
    }
    return true;
}

/* ---- The table ---- */

bool kq_job_read_acceptance(kq_core *core, uint64_t id, kq_event *accepted, kq_error *err)
{
    return kq_job_check_present(core, id, err) &&
           kq_journal_read(core->journal, kq_ledger_job(core->ledger, id).accepted,
                           KQ_EVENT_ACCEPTED, accepted, err);
}

void kq_jobs_init(kq_core *core)
{
    GDestroyNotify free_list = (GDestroyNotify)g_ptr_array_unref;
    kq_roster_init(&core->jobs);
    core->successes = g_new0(kq_success, KQ_RECENT_SUCCESSES);
    core->spare_jobs = g_new(kq_job *, SPARE_JOBS);
    core->children = g_hash_table_new_full(NULL, NULL, NULL, free_list);
    core->watchers = g_hash_table_new_full(NULL, NULL, NULL, free_list);
}

void kq_jobs_clear(kq_core *core)
{
    g_autoptr(GPtrArray) jobs = kq_roster_list(&core->jobs);
    for (guint i = 0; i < jobs->len; i++)
        kq_job_free(core, jobs->pdata[i]);
    kq_roster_clear(&core->jobs);
    while (core->spare_job_count > 0)
        g_free(kq_job_allocate(core));
    g_free(core->spare_jobs);
    g_free(core->successes);
    g_hash_table_unref(core->children);
    g_hash_table_unref(core->watchers);
}
