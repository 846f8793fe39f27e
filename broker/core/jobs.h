/* An unfinished job in memory, and when it is ready to run. */
#pragma once

#include "broker/core/model.h"
#include "common/cache.h"

enum {
    KQ_DEFAULT_ATTEMPTS = 3,
    KQ_DEFAULT_TIMEOUT_MS = 3600 * 1000,
    KQ_LOOKAHEAD_JOBS = 4 /* how far ahead a loop prefetches */
};

static inline kq_job *kq_job_find(kq_core *core, uint64_t id)
{
    return kq_roster_find(&core->jobs, id);
}

static inline uint64_t kq_job_attempts(const kq_job *job)
{
    return job->extra ? job->extra->attempts : 0;
}

/* Memory for kq_job_init to fill in. If that fails, release it with g_free. */
kq_job *kq_job_allocate(kq_core *core);

/* Of any job, finished or not. */
bool kq_job_read_acceptance(kq_core *core, uint64_t id, kq_event *accepted, kq_error *err);

/* Fills in what running it takes, from its acceptance. */
bool kq_job_init(kq_core *core, kq_job *job, const kq_event *accepted, kq_error *err);
void kq_job_free(kq_core *core, kq_job *job); /* takes it out of its lane, lease and stream */
kq_job_extra *kq_job_extend(kq_job *job);

/* Takes it from its worker, if it has one. The state of its stream is then in doubt. */
void kq_job_withdraw(kq_core *core, kq_job *job);

/* Its worker has reported on it, so it leaves its lease and casts no doubt. */
void kq_job_leave_lease(kq_job *job);

/* Once in each epoch: looks up its parents and schedules it. */
void kq_job_admit(kq_core *core, kq_job *job);

/* Sees to it that the job runs, expires or fails as soon as it should. Makes no event. */
void kq_job_schedule(kq_core *core, kq_job *job);

/* Whether it waits for a time or for its parents, or is doomed. */
bool kq_job_is_held(const kq_core *core, const kq_job *job);

/* Has it fail without running, in its turn if it is in a stream. Takes over the reason. */
void kq_job_doom(kq_core *core, kq_job *job, char *reason);

/* A watcher's timer is set to now when the job ends. */
void kq_job_watch(kq_core *core, kq_job *job, kq_timer *watcher);
void kq_job_unwatch(kq_core *core, uint64_t id, kq_timer *watcher);

/* Tells its watchers and the jobs that wait for it. */
void kq_job_announce(kq_core *core, kq_job *job, kq_status status);

/* Appends its links, with the outputs of its parents, which are all done, filled in. */
bool kq_job_resolve_links(kq_core *core, const kq_job *job, kq_buffer *links, kq_error *err);

void kq_jobs_init(kq_core *core);
void kq_jobs_clear(kq_core *core);

/* The job that holds the link, or NULL for NULL, found without touching its memory. */
#define KQ_JOB_OF(link, member)                                                                    \
    ((link) ? (kq_job *)((char *)(link)-offsetof(kq_job, member)) : NULL)

/* A job has mostly left the cache by the time that its turn comes. Accepts NULL. */
static inline void kq_job_prefetch(const kq_job *job)
{
    kq_prefetch(job, sizeof *job);
}

/* Where the roster and the ledger have it. */
static inline void kq_job_prefetch_entries(kq_core *core, uint64_t id)
{
    kq_roster_prefetch(&core->jobs, id);
    kq_ledger_prefetch_job(core->ledger, id);
}

/* Its stream, and the job behind it there. The job itself should have been fetched. */
static inline void kq_job_prefetch_stream(const kq_job *job)
{
    if (!job->stream)
        return;
    kq_prefetch(job->stream, sizeof *job->stream);
    kq_job_prefetch(KQ_JOB_OF(job->stream_link.next, stream_link));
}
