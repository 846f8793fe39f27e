/* A client that submits, cancels, retries and reads, resends until it is answered, and remembers
 * all that it is told. */
#include <inttypes.h>

#include "common/pack.h"
#include "tests/simulator/world.h"

enum {
    PRODUCER = 7,
    MAX_JOBS = 400,
    MAX_OPEN_REQUESTS = 12
};

const char *const sim_pipeline_names[SIM_PIPELINES] = {"plain", "blocking", "skipping"};

#define DEFINITION(name, more)                                                                     \
    "{\"name\": \"" name "\", \"inputs\": {\"x\": {\"dtype\": \"uint64\", \"shape\": []}}, " more  \
    "\"steps\": [{\"op\": \"Identity\", \"in\": [\"x\"], \"out\": [\"y\"]}], \"outputs\": "        \
    "[\"y\"]}"
#define STATE "\"state\": {\"s\": {\"dtype\": \"uint64\", \"shape\": [], \"next\": \"y\"}}, "

static const char *const definitions[SIM_PIPELINES] = {
    DEFINITION("plain", ""),
    DEFINITION("blocking", STATE),
    DEFINITION("skipping", STATE "\"on_failure\": \"skip\", "),
};

static const char *const queue_names[] = {"default", "other"};

typedef enum {
    ADD,
    SUBMIT,
    RUN,
    RESULTS,
    CANCEL,
    RETRY,
    GET_STATE,
    SET_QUEUE,
    SHOW,
    LIST
} kind;

static const char *const op_names[] = {"add_pipeline", "submit", "run",       "results",
                                       "cancel",       "retry",  "get_state", "set_queue",
                                       "job",          "jobs"};

typedef struct {
    kind kind;
    GBytes *bytes;
    size_t first; /* the jobs that it is about */
    size_t count;
    sim_state state;
    bool answered;
} request;

struct sim_producer {
    sim_world *world;
    GArray *jobs;
    GArray *states;
    GArray *requests; /* by their ref */
    size_t open_count;
    size_t first_open;
    uint64_t last_seq;
    bool has_paused;        /* so it resumes its queues for as long as jobs wait */
    GHashTable *dealt_with; /* the failed jobs that it has retried or given up */
    kq_unpacker unpacker;
};

static sim_job *job_at(const sim_producer *producer, size_t index)
{
    return &g_array_index(producer->jobs, sim_job, index);
}

static request *request_at(const sim_producer *producer, size_t ref)
{
    return &g_array_index(producer->requests, request, ref);
}

/* ---- Asking ---- */

static kq_collection begin_request(const sim_producer *producer, kq_buffer *out, kind op)
{
    kq_collection map = kq_begin_map(out);
    kq_pack_string(kq_key(&map, "op"), op_names[op]);
    kq_pack_uint(kq_key(&map, "ref"), producer->requests->len);
    return map;
}

static void send_request(sim_producer *producer, request asked, kq_buffer *out)
{
    asked.bytes = g_bytes_new_take(out->data, out->size);
    g_array_append_val(producer->requests, asked);
    producer->open_count++;
    sim_post(producer->world, &producer->world->client.up, asked.bytes, NULL);
}

static void pack_stream(kq_collection *map, size_t stream)
{
    kq_pack_text(kq_key(map, "stream"), (kq_bytes){&"abcdefgh"[stream], 1});
}

static sim_conduct pick_conduct(sim_world *world)
{
    int roll = sim_below(world, 300);
    return roll < 6    ? SIM_FAILS
           : roll < 10 ? SIM_CRASHES
           : roll < 11 ? SIM_KILLS_WORKER
                       : SIM_BEHAVES;
}

static void pack_extras(sim_producer *producer, kq_collection *map, sim_job *job)
{
    sim_world *world = producer->world;
    uint64_t parent = job_at(producer, sim_below(world, (int)producer->jobs->len))->id;
    g_autofree char *key = g_strdup_printf("key %u", producer->jobs->len);
    job->may_expire = sim_chance(world, 3);
    job->has_parent = parent && sim_chance(world, 4);
    if (sim_chance(world, 20))
        kq_pack_string(kq_key(map, "key"), key);
    if (sim_chance(world, 10))
        kq_pack_int(kq_key(map, "priority"), sim_below(world, 3) - 1);
    if (sim_chance(world, 3))
        kq_pack_uint(kq_key(map, "delay_ms"), sim_below(world, 500));
    if (job->may_expire)
        kq_pack_uint(kq_key(map, "deadline_ms"), 1 + sim_below(world, 300));
    if (job->has_parent)
        kq_pack_ids(kq_key(map, "after"), &parent, 1);
    if (job->input / SIM_CONDUCT_COUNT % SIM_GROUPED_EVERY == 0)
        kq_pack_string(kq_key(map, "group"), SIM_GROUP);
}

static void pack_job(sim_producer *producer, size_t pipeline, kq_buffer *out)
{
    sim_world *world = producer->world;
    sim_conduct conduct = pick_conduct(world);
    sim_job fresh = {.pipeline = pipeline,
                     .stream = sim_below(world, world->stream_count),
                     .input = (uint64_t)producer->jobs->len * SIM_CONDUCT_COUNT + conduct};
    g_array_append_val(producer->jobs, fresh);
    kq_collection map = kq_begin_map(out);
    kq_collection inputs = kq_begin_map(kq_key(&map, "inputs"));
    kq_pack_uint(kq_key(&inputs, "x"), fresh.input);
    kq_pack_uint(kq_key(&map, "max_attempts"), conduct < SIM_CRASHES ? 100 : SIM_BAD_JOB_ATTEMPTS);
    if (pipeline > 0)
        pack_stream(&map, fresh.stream);
    pack_extras(producer, &map, job_at(producer, producer->jobs->len - 1));
}

static void submit(sim_producer *producer)
{
    sim_world *world = producer->world;
    size_t pipeline = sim_below(world, SIM_PIPELINES);
    request asked = {sim_chance(world, 50) ? SUBMIT : RUN, .first = producer->jobs->len,
                     .count = 1 + sim_below(world, 12)};
    kq_buffer out = {0};
    kq_collection map = begin_request(producer, &out, asked.kind);
    kq_pack_string(kq_key(&map, "pipeline"), sim_pipeline_names[pipeline]);
    kq_pack_string(kq_key(&map, "queue"), queue_names[sim_chance(world, 20)]);
    kq_pack_uint(kq_key(&map, "producer"), PRODUCER);
    kq_pack_uint(kq_key(&map, "follows"), producer->last_seq);
    kq_pack_uint(kq_key(&map, "seq"), ++producer->last_seq);
    if (asked.kind == RUN)
        kq_pack_uint(kq_key(&map, "wait_ms"), sim_below(world, 300));
    kq_collection jobs = kq_begin_array(kq_key(&map, "jobs"));
    for (size_t i = 0; i < asked.count; i++)
        pack_job(producer, pipeline, kq_item(&jobs));
    send_request(producer, asked, &out);
}

static void ask_about(sim_producer *producer, kind op, size_t first, size_t count)
{
    kq_buffer out = {0};
    kq_collection map = begin_request(producer, &out, op);
    kq_collection ids = kq_begin_array(kq_key(&map, "ids"));
    for (size_t i = first; i < first + count; i++) {
        kq_pack_uint(kq_item(&ids), job_at(producer, i)->id);
        job_at(producer, i)->may_be_cancelled |= op == CANCEL;
    }
    send_request(producer, (request){op, .first = first, .count = count}, &out);
}

static void get_state(sim_producer *producer, const sim_job *job)
{
    kq_buffer out = {0};
    kq_collection map = begin_request(producer, &out, GET_STATE);
    kq_pack_string(kq_key(&map, "pipeline"), sim_pipeline_names[job->pipeline]);
    pack_stream(&map, job->stream);
    send_request(producer, (request){GET_STATE, .state = {job->pipeline, job->stream}}, &out);
}

static void set_queue(sim_producer *producer, size_t queue, bool paused)
{
    kq_buffer out = {0};
    kq_collection map = begin_request(producer, &out, SET_QUEUE);
    kq_pack_string(kq_key(&map, "queue"), queue_names[queue]);
    kq_pack_bool(kq_key(&map, "paused"), paused);
    kq_pack_uint(kq_key(&map, "weight"), 1 + sim_below(producer->world, 5));
    producer->has_paused |= paused;
    send_request(producer, (request){.kind = SET_QUEUE}, &out);
}

/* What an operator does meanwhile. */
static void operate(sim_producer *producer, size_t index)
{
    sim_world *world = producer->world;
    kind op = SET_QUEUE + sim_below(world, 3);
    if (op == SET_QUEUE) {
        set_queue(producer, sim_below(world, G_N_ELEMENTS(queue_names)), sim_chance(world, 60));
        return;
    }
    kq_buffer out = {0};
    kq_collection map = begin_request(producer, &out, op);
    kq_pack_uint(kq_key(&map, op == SHOW ? "id" : "cursor"), job_at(producer, index)->id);
    if (op == LIST)
        kq_pack_uint(kq_key(&map, "limit"), 5);
    send_request(producer, (request){op, .first = index}, &out);
}

void sim_producer_act(sim_producer *producer)
{
    sim_world *world = producer->world;
    if (producer->first_open < SIM_PIPELINES || producer->open_count >= MAX_OPEN_REQUESTS)
        return;
    size_t count = producer->jobs->len;
    size_t recent = count ? count - 1 - sim_below(world, (int)MIN(count, 40)) : 0;
    int roll = sim_below(world, 13);
    if (count == 0 || !job_at(producer, recent)->id || roll < 6) {
        if (count < MAX_JOBS)
            submit(producer);
    } else if (roll >= 10) {
        operate(producer, recent);
    } else if (roll < 9 || job_at(producer, recent)->pipeline == 0) {
        ask_about(producer, roll < 8 ? CANCEL : RESULTS, recent, 1);
    } else {
        get_state(producer, job_at(producer, recent));
    }
}

static bool needs_dealing_with(const sim_producer *producer, size_t index)
{
    return job_at(producer, index)->status == KQ_FAILED &&
           !g_hash_table_contains(producer->dealt_with, GSIZE_TO_POINTER(index + 1));
}

static void follow_up(sim_producer *producer)
{
    size_t first_unknown = producer->jobs->len;
    size_t end = 0;
    for (size_t i = 0; i < producer->jobs->len; i++) {
        const sim_job *job = job_at(producer, i);
        if (job->id && !job->status) {
            first_unknown = MIN(first_unknown, i);
            end = i + 1;
        }
        if (!needs_dealing_with(producer, i))
            continue;
        g_hash_table_add(producer->dealt_with, GSIZE_TO_POINTER(i + 1));
        bool retries = !job->has_parent && producer->jobs->len < MAX_JOBS &&
                       producer->open_count < MAX_OPEN_REQUESTS && sim_chance(producer->world, 30);
        ask_about(producer, retries ? RETRY : CANCEL, i, 1);
    }
    if (end > 0 && producer->open_count < 2 * MAX_OPEN_REQUESTS)
        ask_about(producer, RESULTS, first_unknown, end - first_unknown);
    if (producer->has_paused && (end > 0 || producer->open_count > 0) &&
        sim_chance(producer->world, 20))
        set_queue(producer, sim_below(producer->world, G_N_ELEMENTS(queue_names)), false);
}

void sim_producer_resend(sim_producer *producer)
{
    for (size_t ref = producer->first_open; ref < producer->requests->len; ref++)
        if (!request_at(producer, ref)->answered)
            sim_post(producer->world, &producer->world->client.up, request_at(producer, ref)->bytes,
                     NULL);
    follow_up(producer);
}

/* ---- Hearing ---- */

static uint64_t number_in(const kq_value *map, const char *key)
{
    return kq_value_find(map, key)->via.u64;
}

static uint64_t scalar_in(const kq_value *map, const char *key)
{
    return kq_id_at(kq_value_bytes(kq_value_find(kq_value_find(map, key), "data")), 0);
}

static void learn_id(sim_producer *producer, sim_job *job, uint64_t id)
{
    if (job->id && job->id != id)
        sim_complain(producer->world, "a resend made job %" PRIu64 " of job %" PRIu64, id, job->id);
    job->id = id;
}

static void learn_result(sim_producer *producer, sim_job *job, const kq_value *result)
{
    kq_status status = kq_status_from_name(kq_value_bytes(kq_value_find(result, "status")));
    if (number_in(result, "id") == 0)
        return;
    learn_id(producer, job, number_in(result, "id"));
    if (status == KQ_UNKNOWN)
        sim_complain(producer->world, "job %" PRIu64 " was acknowledged and lost", job->id);
    if (status == KQ_QUEUED)
        g_snprintf(job->reason, sizeof job->reason, "%.*s",
                   KQ_TEXT(kq_value_bytes(kq_value_find(result, "reason"))));
    if (status < KQ_DONE)
        return;
    uint64_t output = status == KQ_DONE ? scalar_in(kq_value_find(result, "outputs"), "y") : 0;
    uint64_t attempts = number_in(result, "attempts");
    if (job->status &&
        (job->status != status || job->output != output || job->attempts != attempts))
        sim_complain(producer->world, "the outcome of job %" PRIu64 " changed", job->id);
    job->status = status;
    job->output = output;
    job->attempts = attempts;
}

static void learn_retry(sim_producer *producer, const request *asked, uint64_t id)
{
    sim_job again = *job_at(producer, asked->first);
    again.id = id;
    again.status = KQ_UNKNOWN;
    again.shown_status = KQ_UNKNOWN;
    again.may_be_cancelled = false;
    again.is_retry = true;
    if (!asked->answered)
        g_array_append_val(producer->jobs, again);
}

/* A summary shows nothing that is not durable, so a final status in one is the job's outcome. */
static void learn_summary(sim_producer *producer, sim_job *job, const kq_value *summary)
{
    kq_status status = kq_status_from_name(kq_value_bytes(kq_value_find(summary, "status")));
    if (number_in(summary, "id") != job->id ||
        (status == KQ_QUEUED) != (kq_value_find(summary, "reason") != NULL))
        sim_complain(producer->world, "job %" PRIu64 " is described wrongly", job->id);
    if (status >= KQ_DONE)
        job->shown_status = status;
}

static void learn(sim_producer *producer, const request *asked, const kq_value *reply)
{
    const kq_value *ids = kq_value_find(reply, "ids");
    const kq_value *results = kq_value_find(reply, "results");
    const kq_value *state = kq_value_find(reply, "state");
    for (size_t i = 0; i < asked->count; i++) {
        if (asked->kind == RETRY)
            learn_retry(producer, asked, ids->via.array.ptr[i].via.u64);
        else if (ids)
            learn_id(producer, job_at(producer, asked->first + i), ids->via.array.ptr[i].via.u64);
        else
            learn_result(producer, job_at(producer, asked->first + i), &results->via.array.ptr[i]);
    }
    if (asked->kind == SHOW)
        learn_summary(producer, job_at(producer, asked->first), kq_value_find(reply, "job"));
    if (asked->kind == LIST)
        learn_summary(producer, job_at(producer, asked->first),
                      kq_value_find(reply, "jobs")->via.array.ptr);
    if (state) {
        sim_state seen = asked->state;
        seen.position = number_in(reply, "position");
        seen.value = state->via.map.size ? scalar_in(state, "s") : 0;
        g_array_append_val(producer->states, seen);
    }
}

static void take_reply(sim_producer *producer, const kq_value *reply)
{
    size_t ref = number_in(reply, "ref");
    const kq_value *error = kq_value_find(reply, "error");
    if (error && !kq_value_find(error, "retryable")->via.boolean)
        sim_complain(producer->world, "a request was refused: %.*s",
                     KQ_TEXT(kq_value_bytes(kq_value_find(error, "message"))));
    if (error)
        return;
    learn(producer, request_at(producer, ref), reply);
    producer->open_count -= !request_at(producer, ref)->answered;
    request_at(producer, ref)->answered = true;
    while (producer->first_open < producer->requests->len &&
           request_at(producer, producer->first_open)->answered)
        producer->first_open++;
}

void sim_producer_hear(sim_producer *producer)
{
    sim_packet *packet = g_queue_pop_head(&producer->world->client.down);
    kq_error err;
    if (!packet)
        return;
    take_reply(producer, kq_unpack(&producer->unpacker, sim_bytes(packet->head), &err));
    sim_packet_free(packet);
}

/* ---- Lifetime ---- */

bool sim_producer_is_done(const sim_producer *producer)
{
    for (size_t i = 0; i < producer->jobs->len; i++)
        if (!job_at(producer, i)->status || needs_dealing_with(producer, i))
            return false;
    return producer->open_count == 0;
}

const GArray *sim_producer_jobs(const sim_producer *producer)
{
    return producer->jobs;
}

const GArray *sim_producer_states(const sim_producer *producer)
{
    return producer->states;
}

sim_producer *sim_producer_new(sim_world *world)
{
    sim_producer *producer = g_new0(sim_producer, 1);
    producer->world = world;
    producer->jobs = g_array_new(false, false, sizeof(sim_job));
    producer->states = g_array_new(false, false, sizeof(sim_state));
    producer->requests = g_array_new(false, false, sizeof(request));
    producer->dealt_with = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < SIM_PIPELINES; i++) {
        kq_buffer out = {0};
        kq_collection map = begin_request(producer, &out, ADD);
        kq_pack_string(kq_key(&map, "definition"), definitions[i]);
        send_request(producer, (request){.kind = ADD}, &out);
    }
    return producer;
}

void sim_producer_free(sim_producer *producer)
{
    for (size_t ref = 0; ref < producer->requests->len; ref++)
        g_bytes_unref(request_at(producer, ref)->bytes);
    g_array_unref(producer->jobs);
    g_array_unref(producer->states);
    g_array_unref(producer->requests);
    g_hash_table_unref(producer->dealt_with);
    kq_unpacker_free(&producer->unpacker);
    g_free(producer);
}
