#include "tools/replay/batcher.h"

#include "common/limits.h"
#include "worker/launcher.h"

#define BATCH_JOBS 1024
#define BATCH_BYTES (16 * KQ_MIB)
#define MAX_FILLING_BATCHES 64
#define MAX_FILLING_BYTES (128 * KQ_MIB)

/* What a job is judged by. The recorded outputs or failure are its part of `recorded`. */
typedef struct {
    kq_terms terms; /* with no id if it is not judged */
    kq_ending ending;
    size_t offset;
} expectation;

typedef struct {
    uint64_t number; /* batches run in this order */
    const kq_variant *variant;
    size_t count;
    size_t capacity;
    size_t size_bytes;
    kq_buffer orders;
    kq_buffer data;
    kq_buffer expectations;
    kq_buffer recorded;
    kq_assignment *assignment; /* once it is full */
} batch;

struct kq_batcher {
    kq_shelf *shelf;
    kq_launcher *launcher;
    kq_replay_report *report;
    bool reads_states;
    bool is_lost; /* the device */

    uint64_t last_number;
    GQueue filling;
    size_t filling_bytes;
    GQueue running;

    uint64_t last_tenure;
    kq_buffer releases; /* a kq_order for each state that was given up */
};

static void free_batch(void *data)
{
    batch *self = data;
    g_clear_pointer(&self->assignment, kq_assignment_free);
    kq_buffer_free(&self->orders);
    kq_buffer_free(&self->data);
    kq_buffer_free(&self->expectations);
    kq_buffer_free(&self->recorded);
    g_free(self);
}

kq_batcher *kq_batcher_new(kq_device *device, kq_watch *watch, kq_replay_report *report,
                           bool reads_states)
{
    kq_batcher batcher = {
        .shelf = kq_shelf_new(device), .report = report, .reads_states = reads_states};
    batcher.launcher = kq_launcher_new(device, batcher.shelf, watch);
    return g_memdup2(&batcher, sizeof batcher);
}

void kq_batcher_free(kq_batcher *batcher)
{
    kq_error unused;
    if (!batcher)
        return;
    while (!batcher->is_lost && kq_launcher_flights(batcher->launcher) > 0)
        batcher->is_lost = !kq_launcher_finish(batcher->launcher, &unused);
    kq_launcher_free(batcher->launcher);
    kq_shelf_free(batcher->shelf);
    g_queue_clear_full(&batcher->running, free_batch);
    g_queue_clear_full(&batcher->filling, free_batch);
    kq_buffer_free(&batcher->releases);
    g_free(batcher);
}

/* --- Running -------------------------------------------------------------------------------- */

static void judge_job(kq_batcher *batcher, const batch *self, size_t index)
{
    const kq_assignment *assignment = self->assignment;
    const kq_report *report = &assignment->reports[index];
    const kq_seat *seat = &assignment->seats[index];
    expectation *expected = (expectation *)self->expectations.data + index;
    if (!expected->terms.id)
        return;
    kq_ending replayed = {.layout = self->variant->layout,
                          .outputs = seat->outputs,
                          .state_before = report->state_before,
                          .state_after = report->state_after};
    if (seat->order.flags & KQ_SNAPSHOT)
        replayed.next_state = seat->outputs + assignment->output_bytes;
    if (report->verdict != KQ_VERDICT_DONE)
        replayed.failure = kq_text(assignment->causes.data + report->cause);
    expected->ending.outputs = self->recorded.data + expected->offset;
    if (expected->ending.failure.data)
        expected->ending.failure.data = expected->ending.outputs;

    if (report->verdict == KQ_VERDICT_NO_STATE)
        kq_replay_skip(batcher->report, expected->terms.id,
                       kq_text("an earlier job of its stream could not run"));
    else if (report->verdict == KQ_VERDICT_NO_ROOM && !expected->ending.failure.data)
        kq_replay_skip(batcher->report, expected->terms.id, replayed.failure);
    else
        kq_replay_judge(batcher->report, &expected->terms, &expected->ending, &replayed);
}

static void judge_finished(kq_batcher *batcher)
{
    for (batch *oldest; (oldest = g_queue_peek_head(&batcher->running));) {
        if (!kq_assignment_is_over(oldest->assignment))
            return;
        for (size_t i = 0; i < oldest->count; i++)
            judge_job(batcher, oldest, i);
        free_batch(g_queue_pop_head(&batcher->running));
    }
}

/* The shelf drops a version to make room, or when it fails to load. */
static void supply(kq_batcher *batcher, const kq_edition *edition)
{
    const kq_content_id *version = &edition->signature->version;
    if (!kq_shelf_has(batcher->shelf, version))
        kq_shelf_put(batcher->shelf,
                     &(kq_supply){kq_text(version->text), edition->definition_bytes},
                     edition->package);
}

static kq_assignment *assign(batch *self)
{
    const kq_variant *variant = self->variant;
    kq_batch message = {.lease = self->number,
                        .orders = kq_buffer_bytes(&self->orders),
                        .version = kq_text(variant->edition->signature->version.text),
                        .dims = {&variant->dims, sizeof variant->dims},
                        .input_bytes = variant->layout->inputs.size,
                        .output_bytes = variant->layout->outputs.size};
    g_autoptr(GBytes) data = g_bytes_new_static(self->data.data, self->data.size);
    return kq_assignment_new(&message, data);
}

static bool start_oldest(kq_batcher *batcher, kq_error *err)
{
    batch *self = g_queue_pop_head(&batcher->filling);
    batcher->filling_bytes -= self->size_bytes;
    self->assignment = assign(self);
    g_queue_push_tail(&batcher->running, self);
    while (!batcher->is_lost && self->assignment->started < self->count) {
        supply(batcher, self->variant->edition);
        if (kq_launcher_can_start(batcher->launcher, self->assignment))
            batcher->is_lost = !kq_launcher_start(batcher->launcher, self->assignment, err);
        else
            batcher->is_lost = !kq_launcher_finish(batcher->launcher, err);
    }
    if (!batcher->is_lost)
        judge_finished(batcher);
    return !batcher->is_lost;
}

/* Takes states off the device. The one of an order with KQ_SNAPSHOT goes to `state`. */
static bool release(kq_batcher *batcher, kq_bytes orders, kq_buffer *state, kq_error *err)
{
    kq_assignment *parking = kq_assignment_new(&(kq_batch){.orders = orders}, NULL);
    if (!parking)
        return true;
    batcher->is_lost = !kq_launcher_start(batcher->launcher, parking, err);
    bool ok = !batcher->is_lost && (!state || parking->reports[0].verdict == KQ_VERDICT_DONE ||
                                    kq_fail(err, KQ_ERR_MEMORY, "its state could not be rebuilt"));
    if (ok && state)
        kq_buffer_append(state, parking->outputs.data, parking->outputs.size);
    kq_assignment_free(parking);
    return ok;
}

bool kq_batcher_drain(kq_batcher *batcher, kq_error *err)
{
    while (batcher->filling.length > 0)
        if (!start_oldest(batcher, err))
            return false;
    while (!batcher->is_lost && kq_launcher_flights(batcher->launcher) > 0)
        batcher->is_lost = !kq_launcher_finish(batcher->launcher, err);
    if (batcher->is_lost || !release(batcher, kq_buffer_bytes(&batcher->releases), NULL, err))
        return false;
    batcher->releases.size = 0;
    judge_finished(batcher);
    return true;
}

void kq_batcher_unload_models(kq_batcher *batcher)
{
    kq_shelf_trim(batcher->shelf, 0);
}

/* --- Berths --------------------------------------------------------------------------------- */

void kq_batcher_close_berth(kq_batcher *batcher, kq_berth *berth)
{
    if (berth->is_loaded)
        kq_buffer_append(&batcher->releases, &(kq_order){.tenure = berth->tenure},
                         sizeof(kq_order));
    *berth = (kq_berth){0};
}

void kq_batcher_open_berth(kq_batcher *batcher, kq_berth *berth, size_t state_bytes)
{
    kq_batcher_close_berth(batcher, berth);
    *berth = (kq_berth){.tenure = ++batcher->last_tenure, .size = state_bytes};
}

bool kq_batcher_fetch_state(kq_batcher *batcher, kq_berth *berth, kq_buffer *state, kq_error *err)
{
    kq_order order = {.tenure = berth->tenure, .state_bytes = berth->size, .flags = KQ_SNAPSHOT};
    *berth = (kq_berth){0};
    return release(batcher, (kq_bytes){&order, sizeof order}, state, err);
}

/* --- Filling -------------------------------------------------------------------------------- */

static batch *new_batch(kq_batcher *batcher, const kq_variant *variant)
{
    const kq_layout *layout = variant->layout;
    size_t job_bytes = layout->inputs.size + layout->outputs.size + layout->state.size;
    size_t fitting = CLAMP(BATCH_BYTES / (job_bytes + 1), 1, BATCH_JOBS);
    batch *self = g_new(batch, 1);
    *self = (batch){.number = ++batcher->last_number,
                    .variant = variant,
                    .capacity = variant->edition->signature->batches ? fitting : 1};
    g_queue_push_tail(&batcher->filling, self);
    return self;
}

/* The oldest that has room and comes after the batch `after`. */
static batch *find_batch(kq_batcher *batcher, const kq_variant *variant, uint64_t after)
{
    for (GList *link = batcher->filling.head; link; link = link->next) {
        batch *self = link->data;
        if (self->variant == variant && self->number > after && self->count < self->capacity)
            return self;
    }
    return new_batch(batcher, variant);
}

static void add_order(kq_batcher *batcher, batch *self, const kq_trial *trial, kq_berth *berth)
{
    kq_order order = {.seed = trial->seed, .timeout_ms = trial->timeout_ms};
    kq_buffer_append(&self->data, trial->inputs.data, trial->inputs.size);
    if (berth) {
        order.tenure = berth->tenure;
        order.state_bytes = (uint32_t)berth->size;
        order.flags = batcher->reads_states ? KQ_SNAPSHOT : 0;
        if (!berth->is_loaded) {
            order.flags |= trial->state.size ? KQ_LOAD_BYTES : KQ_LOAD_INITIAL;
            kq_buffer_append(&self->data, trial->state.data, trial->state.size);
        }
        berth->is_loaded = true;
        berth->last_batch = self->number;
    }
    kq_buffer_append(&self->orders, &order, sizeof order);
}

static void add_expectation(batch *self, const kq_terms *terms, const kq_ending *recorded)
{
    expectation *expected = kq_buffer_extend(&self->expectations, sizeof *expected);
    *expected = (expectation){.offset = self->recorded.size};
    if (!terms)
        return;
    expected->terms = *terms;
    expected->ending = *recorded;
    kq_bytes bytes = recorded->failure.data
                         ? recorded->failure
                         : (kq_bytes){recorded->outputs, recorded->layout->outputs.size};
    kq_buffer_reserve(&self->recorded, bytes.size);
    kq_buffer_append(&self->recorded, bytes.data, bytes.size);
}

static bool is_due(const kq_batcher *batcher, const batch *oldest)
{
    return oldest &&
           (oldest->count == oldest->capacity || batcher->filling.length >= MAX_FILLING_BATCHES ||
            batcher->filling_bytes >= MAX_FILLING_BYTES);
}

bool kq_batcher_add(kq_batcher *batcher, const kq_trial *trial, kq_berth *berth,
                    const kq_terms *terms, const kq_ending *recorded, kq_error *err)
{
    batch *self = find_batch(batcher, trial->variant, berth ? berth->last_batch : 0);
    add_order(batcher, self, trial, berth);
    add_expectation(self, terms, recorded);
    self->count++;
    batcher->filling_bytes += self->data.size + self->recorded.size - self->size_bytes;
    self->size_bytes = self->data.size + self->recorded.size;
    while (is_due(batcher, g_queue_peek_head(&batcher->filling)))
        if (!start_oldest(batcher, err))
            return false;
    return true;
}
