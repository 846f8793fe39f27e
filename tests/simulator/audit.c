/* Reads the journal with no help from the broker's code, and holds it, the broker's counts and all
 * that the producer was told against the promises. */
#include <inttypes.h>

#include "common/limits.h"
#include "common/pack.h"
#include "tests/simulator/world.h"

typedef struct {
    GArray *values; /* its state at each position */
    uint64_t last_input;
    uint64_t blocked_by;
} stream_model;

typedef struct {
    sim_world *world;
    GHashTable *jobs;  /* id to sim_job; each leaves at its outcome */
    GHashTable *seeds; /* id to seed */
    uint64_t counts[KQ_STATUS_COUNT];
    uint64_t unjust_charges;
    GHashTable *queues; /* id to its queue's number */
    uint64_t paused;    /* a bit for each such number */
    uint64_t grouped_count;
    stream_model streams[SIM_PIPELINES][SIM_STREAMS];
} auditor;

static void check(auditor *audit, bool holds, const sim_job *job, const char *complaint)
{
    if (!holds)
        sim_complain(audit->world, "job %" PRIu64 " %s", job->id, complaint);
}

/* Promise 4: each step moves the state once, in the order sent, whatever happened on the way. */
static void check_output(auditor *audit, const sim_job *job, uint64_t position)
{
    stream_model *stream = &audit->streams[job->pipeline][job->stream];
    uint64_t seed = GPOINTER_TO_SIZE(g_hash_table_lookup(audit->seeds, GSIZE_TO_POINTER(job->id)));
    uint64_t state = g_array_index(stream->values, uint64_t, stream->values->len - 1);
    check(audit, job->output == sim_compute(job->input, seed, state), job, "has a wrong output");
    if (job->pipeline == 0)
        return;
    check(audit, position == stream->values->len, job, "has a wrong position");
    check(audit, job->is_retry || job->input >= stream->last_input, job, "ran out of order");
    check(audit, !stream->blocked_by, job, "passed a failed job");
    stream->last_input = MAX(stream->last_input, job->input);
    g_array_append_val(stream->values, job->output);
}

/* Promise 5: a job pays for its own faults, exactly, and for no other job's. */
static void check_outcome(auditor *audit, const sim_job *job)
{
    sim_conduct conduct = sim_conduct_of(job->input);
    bool ran_to_its_end = job->status == KQ_DONE || (job->status == KQ_FAILED && !job->has_parent);
    check(audit, job->status != KQ_CANCELLED || job->may_be_cancelled, job,
          "was cancelled unasked");
    check(audit, job->status != KQ_EXPIRED || job->may_expire, job, "expired with no deadline");
    check(audit, job->status != KQ_DONE || conduct == SIM_BEHAVES, job, "is done but cannot be");
    check(audit, job->status != KQ_FAILED || conduct != SIM_BEHAVES || job->has_parent, job,
          "failed through no fault of its own");
    if (conduct >= SIM_CRASHES && ran_to_its_end)
        check(audit, job->attempts == SIM_BAD_JOB_ATTEMPTS, job, "was not given its attempts");
    else if (conduct < SIM_CRASHES && job->attempts > 0)
        audit->unjust_charges +=
            job->attempts - (job->status == KQ_DONE || job->status == KQ_FAILED);
}

/* Promise 1: one outcome, and it is the one that the producer was told. */
static void audit_finished(auditor *audit, const kq_finished_event *finished)
{
    const sim_job *job = g_hash_table_lookup(audit->jobs, GSIZE_TO_POINTER(finished->id));
    if (!job) {
        sim_complain(audit->world, "job %" PRIu64 " has two outcomes", finished->id);
        return;
    }
    g_hash_table_remove(audit->jobs, GSIZE_TO_POINTER(job->id));
    audit->counts[finished->status]++;
    check(audit, job->status == finished->status && job->attempts == finished->attempts, job,
          "has another outcome in the journal");
    check(audit, !job->shown_status || job->shown_status == job->status, job,
          "was shown with another outcome");
    check_outcome(audit, job);
    if (job->status == KQ_DONE)
        check_output(audit, job, finished->position);
    if (job->status == KQ_FAILED && job->pipeline == 1)
        audit->streams[1][job->stream].blocked_by = job->id;
}

static void audit_accepted(auditor *audit, const kq_accepted_event *accepted)
{
    const sim_job *job = g_hash_table_lookup(audit->jobs, GSIZE_TO_POINTER(accepted->id));
    if (!job) {
        sim_complain(audit->world, "job %" PRIu64 " is a duplicate", accepted->id);
        return;
    }
    stream_model *stream = &audit->streams[job->pipeline][job->stream];
    g_hash_table_insert(audit->seeds, GSIZE_TO_POINTER(job->id), GSIZE_TO_POINTER(accepted->seed));
    g_hash_table_insert(audit->queues, GSIZE_TO_POINTER(job->id),
                        GSIZE_TO_POINTER(accepted->queue));
    audit->grouped_count += job->input / SIM_CONDUCT_COUNT % SIM_GROUPED_EVERY == 0;
    if (accepted->retry_of == stream->blocked_by)
        stream->blocked_by = 0;
}

static void audit_queue(auditor *audit, const kq_queue_event *queue)
{
    audit->paused &= ~((uint64_t)1 << queue->number);
    audit->paused |= (uint64_t)queue->paused << queue->number;
}

static void audit_leased(auditor *audit, const kq_leased_event *leased)
{
    for (size_t i = 0; i < kq_id_count(leased->jobs); i++) {
        uint64_t id = kq_id_at(leased->jobs, i);
        size_t queue = GPOINTER_TO_SIZE(g_hash_table_lookup(audit->queues, GSIZE_TO_POINTER(id)));
        if (audit->paused >> queue & 1)
            sim_complain(audit->world, "job %" PRIu64 " started while its queue was paused", id);
    }
}

static bool audit_event(const kq_event *event, void *data, kq_error *err G_GNUC_UNUSED)
{
    auditor *audit = data;
    if (event->type == KQ_EVENT_ACCEPTED)
        audit_accepted(audit, &event->accepted);
    else if (event->type == KQ_EVENT_QUEUE)
        audit_queue(audit, &event->queue);
    else if (event->type == KQ_EVENT_LEASED)
        audit_leased(audit, &event->leased);
    else if (event->type == KQ_EVENT_FINISHED)
        audit_finished(audit, &event->finished);
    else if (event->type == KQ_EVENT_STREAM && event->stream.change == KQ_STREAM_UNBLOCKED)
        audit->streams[1][*(const char *)event->stream.stream.data - 'a'].blocked_by = 0;
    else if (event->type == KQ_EVENT_STREAM)
        sim_complain(audit->world, "a stream diverged: %.*s", KQ_TEXT(event->stream.reason));
    return true;
}

static void check_states(auditor *audit)
{
    const GArray *states = sim_producer_states(audit->world->producer);
    for (guint i = 0; i < states->len; i++) {
        const sim_state *seen = &g_array_index(states, sim_state, i);
        const GArray *values = audit->streams[seen->pipeline][seen->stream].values;
        if (seen->position >= values->len ||
            g_array_index(values, uint64_t, seen->position) != seen->value)
            sim_complain(audit->world, "a state read at position %" PRIu64 " is wrong",
                         seen->position);
    }
}

static const kq_value *ask(sim_world *world, kq_buffer *request, kq_unpacker *unpacker)
{
    kq_error err;
    sim_link_connect(world, &world->client);
    sim_post_buffer(world, &world->client.up, request);
    sim_broker_hear(world, &world->client);
    while (!world->client.down.head) {
        sim_broker_advance_commit(world);
        sim_broker_think(world);
    }
    const sim_packet *packet = world->client.down.head->data;
    return kq_unpack(unpacker, sim_bytes(packet->head), &err);
}

/* Of the jobs with that status, or of the group if it is KQ_UNKNOWN. */
static size_t count_listed(sim_world *world, kq_status status, kq_unpacker *unpacker)
{
    kq_buffer request = {0};
    kq_collection map = kq_begin_map(&request);
    kq_pack_string(kq_key(&map, "op"), "jobs");
    kq_pack_bool(kq_key(&map, "ids_only"), true);
    kq_pack_uint(kq_key(&map, "limit"), KQ_MAX_REQUEST_JOBS);
    if (status == KQ_UNKNOWN) {
        kq_pack_string(kq_key(&map, "group"), SIM_GROUP);
    } else {
        kq_pack_array(kq_key(&map, "status"), 1);
        kq_pack_string(&request, kq_status_name(status));
    }
    return kq_value_find(ask(world, &request, unpacker), "ids")->via.array.size;
}

/* Promise 3: a broker's state is a fold over the journal. */
static void check_counts(auditor *audit)
{
    sim_world *world = audit->world;
    kq_buffer request = {0};
    kq_unpacker unpacker = {0};
    kq_collection map = kq_begin_map(&request);
    kq_pack_string(kq_key(&map, "op"), "status");
    const kq_value *counts = kq_value_find(ask(world, &request, &unpacker), "jobs");
    for (kq_status status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++)
        if (kq_value_find(counts, kq_status_name(status))->via.u64 != audit->counts[status])
            sim_complain(world, "the count of %s jobs is not the journal's",
                         kq_status_name(status));
    for (kq_status status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++)
        if (count_listed(world, status, &unpacker) != audit->counts[status])
            sim_complain(world, "the list of %s jobs is not the journal's", kq_status_name(status));
    if (count_listed(world, KQ_UNKNOWN, &unpacker) != audit->grouped_count)
        sim_complain(world, "the list of a group is not the journal's");
    kq_unpacker_free(&unpacker);
}

static void audit_journal(auditor *audit)
{
    sim_world *world = audit->world;
    kq_error err;
    kq_journal *journal = kq_journal_new(memory_disk_open(&world->disk));
    if (!kq_journal_scan(journal, 0, audit_event, audit, &err))
        sim_complain(world, "%s", err.message);
    kq_journal_close(journal);
    if (g_hash_table_size(audit->jobs) > 0)
        sim_complain(world, "an outcome that the producer saw is not in the journal");
    if (audit->unjust_charges > world->outages * SIM_WORKERS)
        sim_complain(world, "a job was charged for another's fault");
}

void sim_audit(sim_world *world)
{
    auditor audit = {world, g_hash_table_new(NULL, NULL), .seeds = g_hash_table_new(NULL, NULL),
                     .queues = g_hash_table_new(NULL, NULL)};
    const GArray *jobs = sim_producer_jobs(world->producer);
    for (guint i = 0; i < jobs->len; i++) {
        sim_job *job = &g_array_index(jobs, sim_job, i);
        check(&audit, g_hash_table_insert(audit.jobs, GSIZE_TO_POINTER(job->id), job), job,
              "was acknowledged for two different jobs");
    }
    for (size_t i = 0; i < SIM_PIPELINES * SIM_STREAMS; i++) {
        GArray *values = g_array_new(false, true, sizeof(uint64_t));
        audit.streams[i / SIM_STREAMS][i % SIM_STREAMS].values = g_array_set_size(values, 1);
    }
    audit_journal(&audit);
    check_states(&audit);
    check_counts(&audit);
    sim_broker_halt(world, false);
    sim_broker_start(world);
    check_counts(&audit);
    for (size_t i = 0; i < SIM_PIPELINES * SIM_STREAMS; i++)
        g_array_unref(audit.streams[i / SIM_STREAMS][i % SIM_STREAMS].values);
    g_hash_table_unref(audit.jobs);
    g_hash_table_unref(audit.seeds);
    g_hash_table_unref(audit.queues);
}
