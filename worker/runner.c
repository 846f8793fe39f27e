#include "worker/runner.h"

#include "common/limits.h"
#include "common/log.h"
#include "common/pack.h"
#include "worker/launcher.h"

enum {
    DEFAULT_MAX_BATCH = 1024,
    DEFAULT_MAX_STREAMS = 65536
};

/* Kept until the broker shows that it has it. */
typedef struct {
    uint64_t lease;
    uint64_t hello; /* the last that was sent before it */
    GBytes *head;
    GBytes *data;
} sent_result;

struct kq_runner {
    kq_device *device;
    kq_watch *watch;
    kq_shelf *shelf;
    kq_launcher *launcher;
    kq_sender *send;
    void *context;
    kq_hello hello;
    kq_unpacker unpacker;

    uint64_t journal;
    uint64_t grant;
    int64_t heartbeat_us;
    uint64_t last_lease; /* a batch that is not newer is late, and dropped */
    GQueue assignments;
    GQueue results;
    kq_content_id fetching; /* empty unless a pipeline has been asked for */
    uint64_t fetch_hello;   /* the last that was sent before that */
    bool dismissed;
};

kq_runner *kq_runner_new(kq_device *device, const kq_worker_options *options, kq_watch *watch,
                         kq_sender *send, void *context)
{
    uint64_t memory_bytes = options->device.memory_bytes ? options->device.memory_bytes
                                                         : kq_device_get_stats(device).memory_bytes;
    kq_runner *runner = g_new(kq_runner, 1);
    *runner = (kq_runner){.device = device, .watch = watch, .send = send, .context = context};
    runner->shelf = kq_shelf_new(device);
    runner->launcher = kq_launcher_new(device, runner->shelf, watch);
    runner->heartbeat_us = KQ_DEFAULT_HEARTBEAT_US;
    runner->hello = (kq_hello){
        .session = watch->session,
        .description = kq_text(kq_device_description(device)),
        .credit = kq_device_depth(device) + 2,
        .max_batch = options->max_batch ? MIN(options->max_batch, KQ_MAX_BATCH) : DEFAULT_MAX_BATCH,
        .max_streams = options->max_streams ? options->max_streams : DEFAULT_MAX_STREAMS,
        .state_bytes = options->state_bytes ? options->state_bytes : memory_bytes / 4,
        .blame = watch->blame,
        .memory_bytes = memory_bytes,
    };
    runner->hello.blame.cause = kq_text(watch->cause);
    return runner;
}

static void free_result(void *data)
{
    sent_result *result = data;
    g_bytes_unref(result->head);
    g_clear_pointer(&result->data, g_bytes_unref);
    g_free(result);
}

static void forget_work(kq_runner *runner)
{
    g_queue_clear_full(&runner->assignments, (GDestroyNotify)kq_assignment_free);
    g_queue_clear_full(&runner->results, free_result);
}

void kq_runner_free(kq_runner *runner)
{
    kq_launcher_free(runner->launcher);
    kq_shelf_free(runner->shelf);
    forget_work(runner);
    kq_unpacker_free(&runner->unpacker);
    g_free(runner);
}

size_t kq_runner_job_count(const kq_runner *runner)
{
    size_t count = 0;
    for (const GList *link = runner->assignments.head; link; link = link->next)
        count += ((const kq_assignment *)link->data)->count;
    return count;
}

int64_t kq_runner_heartbeat_us(const kq_runner *runner)
{
    return runner->heartbeat_us;
}

/* ---- Sending ---- */

static GBytes *take_bytes(kq_buffer *buffer)
{
    GBytes *bytes = g_bytes_new_take(buffer->data, buffer->size);
    *buffer = (kq_buffer){0};
    return bytes;
}

static GBytes *encode(const kq_runner *runner, kq_work *message)
{
    kq_buffer head = {0};
    message->worker = runner->watch->worker;
    message->grant = runner->grant;
    kq_work_encode(message, &head);
    return take_bytes(&head);
}

static void send_once(const kq_runner *runner, kq_work *message)
{
    g_autoptr(GBytes) head = encode(runner, message);
    runner->send(runner->context, head, NULL);
}

static void pack_stats(const kq_device *device, kq_buffer *out)
{
    kq_device_stats stats = kq_device_get_stats(device);
    kq_collection map = kq_begin_map(out);
    kq_pack_uint(kq_key(&map, "launches"), stats.launches);
    kq_pack_uint(kq_key(&map, "graph_launches"), stats.graph_launches);
    kq_pack_uint(kq_key(&map, "captures"), stats.captures);
    kq_pack_uint(kq_key(&map, "evictions"), stats.evictions);
    kq_pack_uint(kq_key(&map, "eager_first_sight"), stats.eager_first_sight);
    kq_pack_uint(kq_key(&map, "eager_graphs_off"), stats.eager_graphs_off);
    kq_pack_uint(kq_key(&map, "eager_capture_failed"), stats.eager_capture_failed);
    kq_pack_uint(kq_key(&map, "eager_plugin"), stats.eager_plugin);
    kq_pack_uint(kq_key(&map, "cache_bytes"), stats.cache_bytes);
    kq_pack_uint(kq_key(&map, "memory_bytes"), stats.memory_bytes);
}

void kq_runner_say_hello(kq_runner *runner)
{
    kq_buffer stats = {0};
    pack_stats(runner->device, &stats);
    runner->hello.number++;
    kq_work message = {KQ_WORK_HELLO, .hello = runner->hello};
    message.hello.stats = kq_buffer_bytes(&stats);
    send_once(runner, &message);
    kq_buffer_free(&stats);
}

static void send_result(kq_runner *runner, sent_result *result)
{
    result->hello = runner->hello.number;
    runner->send(runner->context, result->head, result->data);
}

static void report(kq_runner *runner, kq_assignment *assignment)
{
    kq_work message = {KQ_WORK_RESULT,
                       .result = {assignment->lease,
                                  assignment->device_ns,
                                  {assignment->reports, assignment->count * sizeof(kq_report)},
                                  kq_buffer_bytes(&assignment->causes)}};
    sent_result *result = g_new(sent_result, 1);
    *result = (sent_result){.lease = assignment->lease, .head = encode(runner, &message)};
    if (assignment->outputs.size)
        result->data = take_bytes(&assignment->outputs);
    g_queue_push_tail(&runner->results, result);
    send_result(runner, result);
}

/* ---- Receiving ---- */

static bool begin_grant(kq_runner *runner, const kq_work *message, kq_error *err)
{
    while (kq_launcher_flights(runner->launcher) > 0)
        if (!kq_launcher_finish(runner->launcher, err))
            return false;
    forget_work(runner);
    kq_launcher_forget_states(runner->launcher);
    runner->journal = message->roll.journal;
    runner->grant = message->grant;
    runner->watch->grant = message->grant;
    runner->last_lease = 0;
    runner->fetching = (kq_content_id){0};
    return true;
}

static bool is_wanted(const kq_roll *roll, uint64_t lease)
{
    bool wanted = lease == 0 || lease > roll->last_lease;
    for (size_t i = 0; i < kq_id_count(roll->open); i++)
        wanted |= kq_id_at(roll->open, i) == lease;
    return wanted;
}

static bool knows_lease(const kq_runner *runner, uint64_t lease)
{
    for (const GList *link = runner->assignments.head; link; link = link->next)
        if (((const kq_assignment *)link->data)->lease == lease)
            return true;
    for (const GList *link = runner->results.head; link; link = link->next)
        if (((const sent_result *)link->data)->lease == lease)
            return true;
    return false;
}

/* A result that went out before the hello that this roll answers must have been lost. */
static void review_results(kq_runner *runner, const kq_roll *roll)
{
    for (GList *link = runner->results.head, *next; link; link = next) {
        sent_result *result = link->data;
        next = link->next;
        if (!is_wanted(roll, result->lease)) {
            free_result(result);
            g_queue_delete_link(&runner->results, link);
        } else if (result->hello < roll->hello) {
            send_result(runner, result);
        }
    }
}

static void review_assignments(kq_runner *runner, const kq_roll *roll)
{
    for (GList *link = runner->assignments.head; link; link = link->next) {
        kq_assignment *assignment = link->data;
        if (is_wanted(roll, assignment->lease))
            continue;
        assignment->started = assignment->count;
        assignment->revoked = true;
    }
    for (size_t i = 0; i < kq_id_count(roll->open); i++)
        if (!knows_lease(runner, kq_id_at(roll->open, i)))
            send_once(runner, &(kq_work){KQ_WORK_RESULT, .result.lease = kq_id_at(roll->open, i)});
    runner->last_lease = MAX(runner->last_lease, roll->last_lease);
}

static bool take_roll(kq_runner *runner, const kq_work *message, kq_error *err)
{
    const kq_roll *roll = &message->roll;
    if ((roll->journal != runner->journal || message->grant > runner->grant) &&
        !begin_grant(runner, message, err))
        return false;
    if (message->grant != runner->grant)
        return true;
    runner->heartbeat_us = MAX(roll->heartbeat_us, 1000);
    runner->dismissed |= roll->dismissed;
    if (roll->hello > runner->fetch_hello) /* the pipeline would have come before this roll */
        runner->fetching = (kq_content_id){0};
    review_results(runner, roll);
    review_assignments(runner, roll);
    return true;
}

static void take_batch(kq_runner *runner, const kq_batch *batch, GBytes *data)
{
    if (batch->lease && batch->lease <= runner->last_lease)
        return;
    runner->last_lease = MAX(runner->last_lease, batch->lease);
    while (runner->results.head &&
           ((sent_result *)runner->results.head->data)->lease < batch->floor)
        free_result(g_queue_pop_head(&runner->results));
    kq_assignment *assignment = kq_assignment_new(batch, data);
    if (assignment)
        g_queue_push_tail(&runner->assignments, assignment);
    else
        kq_log(KQ_WARN, "the broker sent a malformed batch");
}

bool kq_runner_receive(kq_runner *runner, kq_bytes head, GBytes *data, kq_error *err)
{
    kq_work message;
    const kq_value *value = kq_unpack(&runner->unpacker, head, err);
    if (!value || !kq_work_decode(&message, value, err)) {
        kq_log(KQ_WARN, "%s", err->message);
    } else if (message.type == KQ_WORK_ROLL) {
        return take_roll(runner, &message, err);
    } else if (message.type == KQ_WORK_BATCH && message.grant == runner->grant) {
        take_batch(runner, &message.batch, data);
    } else if (message.type == KQ_WORK_PIPELINE) {
        kq_shelf_put(runner->shelf, &message.supply, data);
        runner->fetching = (kq_content_id){0};
    }
    return true;
}

/* ---- Running ---- */

static void report_finished(kq_runner *runner)
{
    kq_assignment *oldest;
    while ((oldest = g_queue_peek_head(&runner->assignments)) && kq_assignment_is_over(oldest)) {
        if (oldest->lease && !oldest->revoked)
            report(runner, oldest);
        kq_assignment_free(g_queue_pop_head(&runner->assignments));
    }
}

static bool has_pipeline(kq_runner *runner, const kq_assignment *assignment)
{
    if (!assignment->version.text[0] || kq_shelf_has(runner->shelf, &assignment->version))
        return true;
    if (!g_str_equal(runner->fetching.text, assignment->version.text)) {
        runner->fetching = assignment->version;
        runner->fetch_hello = runner->hello.number;
        send_once(runner,
                  &(kq_work){KQ_WORK_FETCH, .supply.version = kq_text(runner->fetching.text)});
    }
    return false;
}

/* Assignments start in order, as they may share streams. */
static kq_assignment *next_to_start(kq_runner *runner)
{
    const GList *link = runner->assignments.head;
    while (link && ((kq_assignment *)link->data)->started == ((kq_assignment *)link->data)->count)
        link = link->next;
    kq_assignment *next = link ? link->data : NULL;
    return next && has_pipeline(runner, next) && kq_launcher_can_start(runner->launcher, next)
               ? next
               : NULL;
}

bool kq_runner_step(kq_runner *runner, kq_runner_state *state, kq_error *err)
{
    bool in_flight = kq_launcher_flights(runner->launcher) > 0;
    kq_assignment *next = NULL;
    bool ok = true;
    *state = KQ_RUNNER_BUSY;
    if (in_flight && kq_device_ready(runner->device))
        ok = kq_launcher_finish(runner->launcher, err);
    else if ((next = next_to_start(runner)))
        ok = kq_launcher_start(runner->launcher, next, err);
    else if (in_flight)
        *state = KQ_RUNNER_WAITING;
    else
        *state = runner->dismissed ? KQ_RUNNER_DISMISSED : KQ_RUNNER_IDLE;
    if (*state == KQ_RUNNER_IDLE)
        kq_launcher_rest(runner->launcher);
    if (ok)
        report_finished(runner);
    return ok;
}
