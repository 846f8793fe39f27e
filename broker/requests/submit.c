/* `submit` and `run`. Every job is checked before the first is journaled. */
#include "broker/core/apply.h"
#include "broker/core/catalog.h"
#include "broker/core/history.h"
#include "broker/requests/handlers.h"
#include "broker/requests/inputs.h"
#include "broker/requests/scope.h"
#include "broker/requests/waiters.h"

enum {
    JOBS_READ_AHEAD = 8
};

typedef struct {
    kq_bytes pipeline;
    kq_list jobs;
    kq_bytes queue;
    uint64_t producer;
    uint64_t seq;
    uint64_t follows;
    kq_list like;
    kq_optional wait_ms;
    bool terse;
    bool frames;
} submission;

enum {
    WAITING_FIELDS = 3 /* the last ones, which `submit` does not take */
};

static const kq_field run_fields[] = {
    KQ_PIPELINE_FIELD(submission, .required = true),
    KQ_FIELD(submission, jobs, KQ_LIST, .required = true, .max = KQ_MAX_REQUEST_JOBS),
    KQ_QUEUE_FIELD(submission),
    KQ_FIELD(submission, producer, KQ_UINT, .min = 1),
    KQ_FIELD(submission, seq, KQ_UINT, .min = 1),
    KQ_FIELD(submission, follows, KQ_UINT),
    KQ_FIELD(submission, like, KQ_LIST, .max = KQ_MAX_PORTS),
    KQ_FIELD(submission, wait_ms, KQ_OPTIONAL, .max = KQ_MAX_MS),
    KQ_FIELD(submission, terse, KQ_FLAG),
    KQ_FIELD(submission, frames, KQ_FLAG),
};

typedef struct {
    kq_job_source source;
    kq_optional seed;
    kq_list after;
    kq_accepted_event job;
    kq_bytes packed; /* its inputs */
    bool is_new;     /* else job.id is the job that it repeats */
} draft;

#define JOB_FIELD(member, ...) KQ_NAMED_FIELD(#member, draft, job.member, __VA_ARGS__)
#define JOB_LABEL(member) JOB_FIELD(member, KQ_STRING, .min = 1, .max = KQ_MAX_LABEL_BYTES)

static const kq_field job_fields[] = {
    KQ_NAMED_FIELD("inputs", draft, source.map, KQ_ANY),
    JOB_LABEL(key),
    JOB_LABEL(stream),
    JOB_LABEL(group),
    KQ_FIELD(draft, seed, KQ_OPTIONAL),
    JOB_FIELD(priority, KQ_INT),
    JOB_FIELD(delay_ms, KQ_UINT, .max = KQ_MAX_MS),
    JOB_FIELD(deadline_ms, KQ_UINT, .min = 1, .max = KQ_MAX_MS),
    JOB_FIELD(timeout_ms, KQ_UINT, .min = 1, .max = UINT32_MAX),
    JOB_FIELD(max_attempts, KQ_UINT, .min = 1, .max = KQ_MAX_ATTEMPTS),
    KQ_FIELD(draft, after, KQ_LIST, .max = KQ_MAX_PARENTS),
};

/* A job that is just a string names its stream. */
static const kq_field step_fields[] = {JOB_LABEL(stream)};

typedef struct {
    kq_call *call;
    submission request;
    kq_version *version;
    kq_pattern pattern;
    draft *drafts;
    GHashTable *keys; /* this request's new keys, to their drafts */
    uint64_t next_id;
    uint64_t resent_end; /* for a resend, the id after the last that its first sending made */
    uint64_t new_count;
    uint64_t new_bytes;
    uint64_t owed_bytes;
} intake;

static bool read_parents(kq_call *call, draft *job, kq_error *err)
{
    size_t link_count = kq_link_count(job->job.links);
    size_t count = job->after.count + link_count;
    if (count == 0)
        return true;
    const uint64_t *listed = kq_call_read_ids(call, job->after, "after", err);
    if (!listed)
        return false;
    uint64_t *parents = kq_call_allocate(call, count * sizeof *parents);
    for (size_t i = 0; i < count; i++) {
        parents[i] = i < link_count ? kq_link_at(job->job.links, i).job : listed[i - link_count];
        if (!kq_scope_check_job(call, parents[i], err) ||
            !kq_job_check_present(call->core, parents[i], err))
            return kq_fail_in(err, "after");
    }
    job->job.after = (kq_bytes){parents, count * sizeof *parents};
    return true;
}

static bool draft_new_job(intake *in, draft *job, kq_error *err)
{
    const kq_signature *signature = in->version->signature;
    kq_inputs inputs;
    if (job->job.priority != (int32_t)job->job.priority)
        return kq_fail(err, KQ_ERR_INVALID, "priority: expected a 32-bit integer, got %" PRId64,
                       job->job.priority);
    if (signature->state_bytes && !job->job.stream.size)
        return kq_fail(err, KQ_ERR_INVALID, "stream: the pipeline %s has state, so a job needs one",
                       signature->name);
    if (!kq_inputs_read(in->call, in->version, &job->source, &inputs, err))
        return false;
    job->packed = inputs.packed;
    job->job.links = inputs.links;
    job->job.dims = kq_form_dims(inputs.form);
    job->job.id = in->next_id++;
    job->job.seed = job->seed.value;
    if (!job->seed.given) /* below 2^53, which every language's numbers can hold */
        job->job.seed = kq_digest_seeded((kq_bytes){&job->job.id, sizeof job->job.id},
                                         in->call->core->totals.journal) >>
                        11;
    job->is_new = true;
    in->new_count++;
    in->new_bytes += inputs.packed.size;
    in->owed_bytes += kq_form_owed_bytes(inputs.form);
    return read_parents(in->call, job, err);
}

static bool repeat(draft *job, const kq_accepted_event *original, kq_error *err)
{
    const char *difference = NULL;
    if (job->job.fingerprint != original->fingerprint)
        difference = "other inputs";
    else if (!kq_bytes_equal(job->job.stream, original->stream))
        difference = "another stream";
    else if (job->seed.given && job->seed.value != original->seed)
        difference = "another seed";
    job->job.id = original->id;
    return !difference || kq_fail(err, KQ_ERR_CONFLICT, "key: \"%.*s\" was used before with %s",
                                  KQ_TEXT(job->job.key), difference);
}

static bool draft_keyed_job(intake *in, draft *job, kq_error *err)
{
    kq_core *core = in->call->core;
    kq_event original;
    if (!kq_job_source_fingerprint(&job->source, &job->job.fingerprint, err))
        return false;
    uint64_t id = kq_ledger_key(core->ledger, in->version->signature->name, job->job.key);
    if (id)
        return kq_journal_read(core->journal, kq_ledger_job(core->ledger, id).accepted,
                               KQ_EVENT_ACCEPTED, &original, err) &&
               repeat(job, &original.accepted, err);
    if (!in->keys)
        in->keys = g_hash_table_new(kq_bytes_hash, kq_bytes_match);
    const draft *earlier = g_hash_table_lookup(in->keys, &job->job.key);
    if (earlier)
        return repeat(job, &earlier->job, err);
    g_hash_table_insert(in->keys, &job->job.key, job);
    return draft_new_job(in, job, err);
}

/* The first sending gave its new jobs consecutive ids, whether or not they had keys. */
static bool recognise_job(intake *in, draft *job, kq_error *err)
{
    kq_ledger *ledger = in->call->core->ledger;
    job->job.id = job->job.key.size
                      ? kq_ledger_key(ledger, in->version->signature->name, job->job.key)
                      : in->next_id;
    in->next_id += job->job.id == in->next_id;
    return (job->job.id > 0 && in->next_id <= in->resent_end) ||
           kq_fail(err, KQ_ERR_CONFLICT, "seq: %" PRIu64 " was used before for another request",
                   in->request.seq);
}

static bool claim(kq_call *call, kq_accepted_event *job, kq_error *err)
{
    job->owner = kq_scope_owner(call->caller.peer);
    return !job->owner || (kq_scope_qualify(call, "key", &job->key, err) &&
                           kq_scope_qualify(call, "stream", &job->stream, err) &&
                           kq_scope_qualify(call, "group", &job->group, err));
}

static bool read_job(intake *in, const kq_value *value, draft *job, kq_error *err)
{
    memset(job, 0, sizeof *job);
    bool is_read = value->type == MSGPACK_OBJECT_STR
                       ? kq_record_read_row(KQ_SCHEMA(step_fields), (kq_list){value, 1}, job, err)
                       : kq_record_read_map(KQ_SCHEMA(job_fields), value, job, err);
    if (!is_read || !claim(in->call, &job->job, err))
        return false;
    if (job->job.key.size)
        kq_ledger_expect_key(in->call->core->ledger, in->version->signature->name, job->job.key);
    if (!in->pattern.entries || job->source.map)
        return true;
    job->source.pattern = &in->pattern;
    return kq_pattern_take(&in->pattern, &job->source.data, err);
}

static bool draft_job(intake *in, draft *job, kq_error *err)
{
    if (in->resent_end)
        return recognise_job(in, job, err);
    return job->job.key.size ? draft_keyed_job(in, job, err) : draft_new_job(in, job, err);
}

static bool check_sequence(intake *in, kq_error *err)
{
    const submission *request = &in->request;
    kq_core *core = in->call->core;
    kq_request_event before;
    uint64_t forgotten_seq = kq_ledger_forgotten_seq(core->ledger, request->producer);
    in->next_id = core->totals.last_id + 1;
    if (!request->producer != !request->seq || (request->follows && !request->producer))
        return kq_fail(err, KQ_ERR_INVALID, "producer and seq go together, and follows needs both");
    if (request->producer &&
        kq_ledger_request(core->ledger, request->producer, request->seq, &before)) {
        in->next_id = before.first_id;
        in->resent_end = before.first_id + before.count;
    } else if (request->producer && request->seq <= forgotten_seq) {
        return kq_fail(err, KQ_ERR_CONFLICT,
                       "seq: the outcome is unknown: requests up to %" PRIu64 " have been pruned",
                       forgotten_seq);
    } else if (request->follows > forgotten_seq &&
               !kq_ledger_request(core->ledger, request->producer, request->follows, &before)) {
        return kq_fail(err, KQ_ERR_UNAVAILABLE, "follows: request %" PRIu64 " is not accepted yet",
                       request->follows);
    }
    return true;
}

static bool check_limit(const char *unit, uint64_t held, uint64_t added, uint64_t limit,
                        kq_error *err)
{
    if (added > limit)
        return kq_fail(err, KQ_ERR_TOO_LARGE,
                       "the request adds %" PRIu64 " %s; the whole queue may hold %" PRIu64, added,
                       unit, limit);
    return held + added <= limit ||
           kq_fail(err, KQ_ERR_FULL, "the queue holds %" PRIu64 " %s, and its limit is %" PRIu64,
                   held, unit, limit);
}

static bool check_room(const kq_core *core, uint64_t jobs, uint64_t bytes, kq_error *err)
{
    return check_limit("jobs", core->jobs.count, jobs, core->options.max_jobs, err) &&
           check_limit("bytes", core->queued_bytes, bytes, core->options.max_bytes, err);
}

static bool blame(const intake *in, size_t index)
{
    in->call->job_at_fault = (int64_t)index;
    return false;
}

/* A few jobs are read ahead, so that memory has time to fetch what their keys will need. */
static bool draft_each(intake *in, kq_error *err)
{
    kq_list jobs = in->request.jobs;
    for (size_t i = 0, read = 0; i < jobs.count; i++) {
        for (; read < MIN(i + JOBS_READ_AHEAD, jobs.count); read++)
            if (!read_job(in, &jobs.items[read], &in->drafts[read], err))
                return blame(in, read);
        if (!draft_job(in, &in->drafts[i], err))
            return blame(in, i);
    }
    return true;
}

static void announce_payloads(const intake *in)
{
    size_t count = in->pattern.size ? in->request.jobs.count : 0;
    size_t *sizes = kq_call_allocate(in->call, count * sizeof *sizes);
    for (size_t i = 0; i < count; i++)
        sizes[i] = in->pattern.size;
    kq_journal_expect(in->call->core->journal, sizes, count);
}

static bool draft_all(intake *in, kq_error *err)
{
    kq_list jobs = in->request.jobs;
    in->request.producer = kq_scope_producer(in->call->caller.peer, in->request.producer);
    in->version = kq_version_find(in->call->core, in->request.pipeline, err);
    if (!in->version || !check_sequence(in, err) ||
        !kq_pattern_read(in->call, in->request.like, &in->pattern, err))
        return false;
    announce_payloads(in);
    in->drafts = kq_call_allocate(in->call, jobs.count * sizeof *in->drafts);
    if (!draft_each(in, err))
        return false;
    if (!kq_pattern_finish(&in->pattern, err))
        return false;
    return in->new_count == 0 ||
           (kq_call_check_queue(in->call, in->request.queue, err) &&
            check_room(in->call->core, in->new_count, in->new_bytes, err) &&
            kq_take_room(in->call->core, in->new_bytes + in->owed_bytes, err));
}

static uint64_t *accept_all(intake *in)
{
    kq_core *core = in->call->core;
    const submission *request = &in->request;
    uint64_t *ids = kq_call_allocate(in->call, request->jobs.count * sizeof *ids);
    uint64_t queue = in->new_count ? kq_queue_ensure(core, request->queue)->number : 0;
    if (request->producer && !in->resent_end)
        kq_emit(core, &(kq_event){KQ_EVENT_REQUEST,
                                  .request = {request->producer, request->seq,
                                              core->totals.last_id + 1, in->new_count}});
    for (size_t i = 0; i < request->jobs.count; i++) {
        const draft *job = &in->drafts[i];
        ids[i] = job->job.id;
        if (!job->is_new)
            continue;
        kq_event event = {KQ_EVENT_ACCEPTED, .accepted = job->job};
        event.accepted.version = in->version->number;
        event.accepted.queue = queue;
        event.accepted.inputs = kq_journal_store(core->journal, job->packed);
        kq_emit(core, &event);
    }
    return ids;
}

static bool take_jobs(kq_call *call, bool waits, kq_error *err)
{
    kq_schema schema = {run_fields, G_N_ELEMENTS(run_fields) - (waits ? 0 : WAITING_FIELDS)};
    intake in = {.call = call, .request.queue = kq_text(KQ_DEFAULT_QUEUE)};
    bool ok = kq_record_read_map(schema, call->body, &in.request, err) &&
              (!waits || kq_waiters_check_room(call->core, in.request.jobs.count, err)) &&
              draft_all(&in, err);
    g_clear_pointer(&in.keys, g_hash_table_unref);
    if (!ok)
        return false;
    const uint64_t *ids = accept_all(&in);
    kq_optional wait_ms = in.request.wait_ms;
    call->caller.is_terse = in.request.terse;
    call->caller.takes_frames = in.request.frames;
    if (waits)
        kq_waiters_add(call, ids, in.request.jobs.count, wait_ms.given ? wait_ms.value : KQ_MAX_MS);
    else
        kq_pack_ids(kq_key(&call->reply, "ids"), ids, in.request.jobs.count);
    return true;
}

bool kq_handle_submit(kq_call *call, kq_error *err)
{
    return take_jobs(call, false, err);
}

bool kq_handle_run(kq_call *call, kq_error *err)
{
    return take_jobs(call, true, err);
}
