#include "worker/launcher.h"

#include "common/clock.h"

#define STALL_US (30 * KQ_SECOND)     /* an idle executor shows life more often than this */
#define SHARED_GRACE_US (500 * KQ_MS) /* a batch may take longer than any one of its jobs may */
#define PREPARE_US (600 * KQ_SECOND)  /* for loading and compiling, which no run limit covers */

enum {
    KEPT_PIPELINES = 256
};

typedef struct {
    uint64_t tenure; /* first: the key of `residents` */
    kq_state *state;
    uint64_t launch; /* the last that it was put in */
} resident;

/* Covers an assignment's jobs from `first` up to `end`, with a task for each that can run. */
typedef struct {
    kq_launch launch;
    kq_assignment *assignment;
    size_t first;
    size_t end;
    uint64_t limit_ms;
} flight;

struct kq_launcher {
    kq_device *device;
    kq_shelf *shelf;
    kq_watch *watch;
    GHashTable *residents;
    GQueue flights;
    uint64_t launch_count;
    int64_t oldest_since_us;
    bool crowded; /* memory ran out, so the next launch waits for an empty device */
};

static void free_resident(void *data)
{
    resident *held = data;
    kq_state_free(held->state);
    g_free(held);
}

static void free_flight(void *data)
{
    flight *trip = data;
    g_free(trip->launch.tasks);
    g_free(trip);
}

kq_launcher *kq_launcher_new(kq_device *device, kq_shelf *shelf, kq_watch *watch)
{
    kq_launcher *launcher = g_new(kq_launcher, 1);
    *launcher = (kq_launcher){.device = device, .shelf = shelf, .watch = watch};
    launcher->residents = g_hash_table_new_full(g_int64_hash, g_int64_equal, free_resident, NULL);
    return launcher;
}

void kq_launcher_free(kq_launcher *launcher)
{
    g_queue_clear_full(&launcher->flights, free_flight);
    g_hash_table_unref(launcher->residents);
    g_free(launcher);
}

size_t kq_launcher_flights(const kq_launcher *launcher)
{
    return launcher->flights.length;
}

void kq_launcher_forget_states(kq_launcher *launcher)
{
    g_hash_table_remove_all(launcher->residents);
}

/* ---- The watch ---- */

/* `alone` goes off first and on last, so that a death in between blames no single job. */
static void publish(kq_launcher *launcher)
{
    kq_watch *watch = launcher->watch;
    const flight *oldest = g_queue_peek_head(&launcher->flights);
    const flight *newest = g_queue_peek_tail(&launcher->flights);
    watch->alone = false;
    if (!oldest) {
        watch->first_lease = 0;
        watch->limit_ms = 0;
        watch->deadline_us = kq_clock_us() + STALL_US;
        return;
    }
    bool is_single = oldest->end - oldest->first == 1;
    int64_t limit_us = oldest->limit_ms ? (int64_t)oldest->limit_ms * KQ_MS : PREPARE_US;
    watch->deadline_us = launcher->oldest_since_us + limit_us + (is_single ? 0 : SHARED_GRACE_US);
    watch->limit_ms = oldest->limit_ms;
    watch->oldest_job = is_single ? oldest->assignment->seats[oldest->first].order.id : 0;
    watch->last_lease = newest->assignment->lease;
    watch->first_lease = oldest->assignment->lease;
    watch->alone = is_single && oldest == newest;
}

void kq_launcher_rest(kq_launcher *launcher)
{
    if (launcher->flights.length > 0)
        return;
    kq_shelf_trim(launcher->shelf, KEPT_PIPELINES);
    publish(launcher);
}

static void board(kq_launcher *launcher, flight *trip)
{
    if (launcher->flights.length == 0)
        launcher->oldest_since_us = kq_clock_us();
    g_queue_push_tail(&launcher->flights, trip);
    publish(launcher);
}

static void unboard(kq_launcher *launcher)
{
    g_queue_pop_tail(&launcher->flights);
    publish(launcher);
}

/* ---- Starting ---- */

bool kq_launcher_can_start(const kq_launcher *launcher, const kq_assignment *assignment)
{
    if (launcher->flights.length == 0)
        return true;
    const flight *newest = launcher->flights.tail->data;
    return assignment->version.text[0] && !assignment->solo && !newest->assignment->solo &&
           !launcher->crowded && launcher->flights.length < kq_device_depth(launcher->device);
}

/* Sorts out a failure to run the jobs from `started` up to `end`. */
static bool cope(kq_launcher *launcher, kq_assignment *assignment, size_t end, const kq_error *err)
{
    if (err->code == KQ_ERR_DEVICE)
        return false;
    if (err->code == KQ_ERR_MEMORY) {
        launcher->crowded = launcher->flights.length > 0;
        if (launcher->crowded)
            return true;
        if (assignment->prepared && end - assignment->started > 1) {
            assignment->launch_limit = (end - assignment->started) / 2;
            return true;
        }
        if (kq_shelf_trim(launcher->shelf, kq_shelf_has(launcher->shelf, &assignment->version)))
            return true;
    }
    kq_verdict verdict = err->code == KQ_ERR_MEMORY ? KQ_VERDICT_NO_ROOM : KQ_VERDICT_FAILED;
    kq_assignment_refuse(assignment, assignment->started, end, verdict, err->message);
    assignment->started = end;
    return true;
}

/* The time that this takes counts against no job's run limit. */
static bool prepare(kq_launcher *launcher, kq_assignment *assignment, kq_error *err)
{
    flight stand_in = {.assignment = assignment, .end = assignment->launch_limit};
    int64_t began_us = kq_clock_us();
    int64_t since_us = launcher->oldest_since_us;
    launcher->oldest_since_us += PREPARE_US;
    board(launcher, &stand_in);
    kq_model *model = kq_shelf_model(launcher->shelf, &assignment->version, err);
    assignment->prepared = model && kq_model_prepare(model, &assignment->dims, err);
    if (!assignment->prepared && err->code == KQ_ERR_DEVICE) {
        g_queue_pop_tail(&launcher->flights);
        return false;
    }
    launcher->oldest_since_us = since_us + (kq_clock_us() - began_us);
    unboard(launcher);
    return assignment->prepared || cope(launcher, assignment, assignment->count, err);
}

static bool load_state(kq_launcher *launcher, kq_model *model, const kq_assignment *assignment,
                       kq_seat *seat, kq_error *err)
{
    kq_order *order = &seat->order;
    kq_bytes bytes = {0};
    if (order->flags & KQ_LOAD_BYTES)
        bytes = (kq_bytes){seat->inputs + assignment->input_bytes, order->state_bytes};
    kq_state *state = kq_state_new(model, bytes, err);
    if (!state)
        return false;
    resident *held = g_new(resident, 1);
    *held = (resident){.tenure = order->tenure, .state = state};
    g_hash_table_add(launcher->residents, held);
    return true;
}

static void add_task(flight *trip, const kq_seat *seat, const resident *held)
{
    trip->launch.tasks[trip->launch.count++] = (kq_task){
        .inputs = seat->inputs,
        .outputs = seat->outputs,
        .seed = seat->order.seed,
        .state = held ? held->state : NULL,
        .snapshot = seat->order.flags & KQ_SNAPSHOT ? seat->outputs + trip->assignment->output_bytes
                                                    : NULL};
    trip->limit_ms = MIN(trip->limit_ms, seat->order.timeout_ms);
}

/* Extends the flight up to the first stream that is in it already. */
static bool gather(kq_launcher *launcher, flight *trip, size_t most, kq_error *err)
{
    kq_assignment *assignment = trip->assignment;
    uint64_t launch = ++launcher->launch_count;
    for (; trip->end < trip->first + most; trip->end++) {
        kq_seat *seat = &assignment->seats[trip->end];
        uint64_t tenure = seat->order.tenure;
        if (tenure && (seat->order.flags & (KQ_LOAD_BYTES | KQ_LOAD_INITIAL)) &&
            !g_hash_table_contains(launcher->residents, &tenure) &&
            !load_state(launcher, trip->launch.model, assignment, seat, err)) {
            trip->end++;
            return false;
        }
        resident *held = tenure ? g_hash_table_lookup(launcher->residents, &tenure) : NULL;
        if (held && held->launch == launch)
            break;
        if (held)
            held->launch = launch;
        if (held || !tenure)
            add_task(trip, seat, held);
        else
            kq_assignment_refuse(assignment, trip->end, trip->end + 1, KQ_VERDICT_NO_STATE, "");
    }
    return true;
}

static bool take_off(kq_launcher *launcher, flight *trip, kq_error *err)
{
    board(launcher, trip);
    if (kq_device_start(launcher->device, &trip->launch, err))
        return true;
    if (err->code == KQ_ERR_DEVICE)
        g_queue_pop_tail(&launcher->flights);
    else
        unboard(launcher);
    return false;
}

static bool launch_next(kq_launcher *launcher, kq_assignment *assignment, kq_error *err)
{
    size_t most = MIN(assignment->launch_limit, assignment->count - assignment->started);
    flight *trip = g_new(flight, 1);
    *trip = (flight){.launch = {.model = kq_shelf_model(launcher->shelf, &assignment->version, err),
                                .dims = assignment->dims,
                                .tasks = g_new(kq_task, most)},
                     .assignment = assignment,
                     .first = assignment->started,
                     .end = assignment->started,
                     .limit_ms = UINT32_MAX};
    bool ok = trip->launch.model && gather(launcher, trip, most, err);
    bool flies = ok && trip->launch.count > 0;
    ok = ok && (!flies || take_off(launcher, trip, err));
    size_t end = MAX(trip->end, trip->first + 1);
    if (ok && flies)
        assignment->flights++;
    else
        free_flight(trip);
    if (!ok)
        return cope(launcher, assignment, end, err);
    assignment->started = end;
    return true;
}

/* An assignment with no pipeline only fetches and releases state. */
static bool park(kq_launcher *launcher, kq_assignment *assignment, kq_error *err)
{
    g_autofree kq_state **states = g_new(kq_state *, assignment->count);
    g_autofree void **targets = g_new(void *, assignment->count);
    size_t count = 0;
    for (size_t i = 0; i < assignment->count; i++) {
        const kq_seat *seat = &assignment->seats[i];
        const resident *held = g_hash_table_lookup(launcher->residents, &seat->order.tenure);
        if (!held) {
            kq_assignment_refuse(assignment, i, i + 1, KQ_VERDICT_NO_STATE, "");
        } else if (seat->order.flags & KQ_SNAPSHOT) {
            states[count] = held->state;
            targets[count++] = seat->outputs;
        }
    }
    if (count && !kq_device_read_states(launcher->device, states, targets, count, err)) {
        if (err->code == KQ_ERR_DEVICE)
            return false;
        kq_assignment_refuse(assignment, 0, assignment->count, KQ_VERDICT_NO_STATE, err->message);
    }
    for (size_t i = 0; i < assignment->count; i++)
        g_hash_table_remove(launcher->residents, &assignment->seats[i].order.tenure);
    assignment->started = assignment->count;
    return true;
}

bool kq_launcher_start(kq_launcher *launcher, kq_assignment *assignment, kq_error *err)
{
    launcher->crowded = false;
    if (!assignment->version.text[0])
        return park(launcher, assignment, err);
    if (!assignment->prepared) {
        if (!prepare(launcher, assignment, err))
            return false;
        if (!assignment->prepared)
            return true;
    }
    return launch_next(launcher, assignment, err);
}

/* ---- Finishing ---- */

static void write_reports(kq_launcher *launcher, const flight *trip)
{
    kq_assignment *assignment = trip->assignment;
    const kq_task *task = trip->launch.tasks;
    for (size_t i = trip->first; i < trip->end; i++) {
        kq_report *report = &assignment->reports[i];
        const kq_order *order = &assignment->seats[i].order;
        if (report->verdict != KQ_VERDICT_DONE)
            continue;
        report->state_before = task->state_before;
        report->state_after = task->state_after;
        if (task->failure)
            kq_assignment_refuse(assignment, i, i + 1, KQ_VERDICT_FAILED, task->failure);
        if (order->flags & KQ_RELEASE)
            g_hash_table_remove(launcher->residents, &order->tenure);
        task++;
    }
    assignment->device_ns += (uint64_t)trip->launch.device_ns;
    assignment->flights--;
}

bool kq_launcher_finish(kq_launcher *launcher, kq_error *err)
{
    if (!kq_device_finish(launcher->device, err))
        return false;
    flight *trip = g_queue_pop_head(&launcher->flights);
    launcher->oldest_since_us = kq_clock_us();
    publish(launcher);
    write_reports(launcher, trip);
    free_flight(trip);
    return true;
}
