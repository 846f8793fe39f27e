#include "broker/upkeep.h"

#include <inttypes.h>

#include "broker/background.h"
#include "broker/core/pruning.h"
#include "common/clock.h"
#include "common/log.h"
#include "journal/rewrite.h"
#include "journal/segments.h"

#define LOOK_US (250 * KQ_MS)
#define AFTER_FAILURE_US (60 * KQ_SECOND)

typedef enum {
    RESTING,
    ROLLING, /* until the journal has begun a new file */
    PLANNING,
    CHECKPOINTING,
    REWRITING,
} phase;

struct kq_upkeep {
    kq_core *core;
    kq_journal *journal;
    kq_storage *storage;
    kq_index *index;
    kq_reserve *reserve;
    kq_background *rewriter;
    kq_retention standing;
    int64_t look_us;  /* when to see whether `standing` calls for anything */
    int64_t retry_us; /* of `failed_erasure` */
    kq_address failed_erasure;
    int64_t roll_time_us; /* on the queue's clock: when the last file was begun for age's sake */
    uint64_t activity;    /* the core's, at that time */

    phase phase;
    uint64_t awaited_end;
    kq_address erased; /* the last erasure that this round removes; 0 if it prunes */
    kq_retention retention;
    bool is_ordered;
    uint64_t horizon;
    kq_pruning *pruning;
    GArray *extents;
    bool copies_index; /* the second half of a round that erases */
    uint64_t bytes_before;
    kq_error failure; /* of the rewrite */
};

/* ---- Where to cut ---- */

static bool note_time(const kq_event *event, void *time_us, kq_error *err G_GNUC_UNUSED)
{
    *(int64_t *)time_us = event->time_us;
    return true;
}

/* The time of a segment's last event; -1 if it has none that can be read. */
static int64_t last_time_us(kq_journal *journal, const kq_segment_span *span)
{
    int64_t time_us = -1;
    uint64_t length = span->end_block - span->name.first_block;
    kq_error ignored;
    for (uint64_t count = 1; time_us < 0 && count < 2 * length; count *= 2)
        kq_journal_walk(journal, span->end_block - MIN(count, length), span->end_block,
                        (kq_event_filter){KQ_ALL_EVENTS, note_time, &time_us}, &ignored);
    return time_us;
}

/* The first file holds what earlier rounds carried forward, and each round copies it again. So
 * unless an operator asks, a round waits until it can free a fair part of that much. */
static uint64_t find_horizon(const kq_upkeep *self)
{
    g_autoptr(GArray) list = kq_segments_list(self->storage);
    const kq_segment_span *spans = (const kq_segment_span *)list->data;
    uint64_t carried_bytes = list->len && spans[0].name.generation ? spans[0].size_bytes : 0;
    uint64_t left_bytes = self->storage->size_bytes(self->storage);
    uint64_t old_bytes = 0;
    guint count = 0;
    for (; count + 1 < list->len; count++) {
        bool is_surplus = self->retention.bytes && left_bytes > self->retention.bytes;
        if (!is_surplus &&
            !(self->retention.has_age && last_time_us(self->journal, &spans[count]) <=
                                             kq_core_time_us(self->core) - self->retention.age_us))
            break;
        old_bytes += spans[count].size_bytes;
        left_bytes -= MIN(left_bytes, spans[count].size_bytes);
    }
    bool is_worth_it = self->is_ordered || (old_bytes > carried_bytes &&
                                            old_bytes - carried_bytes >= carried_bytes / 4);
    return count > 0 && is_worth_it ? spans[count - 1].end_block : 0;
}

/* ---- On the rewriter's thread ---- */

static bool try_rewrite(kq_upkeep *self, kq_error *err)
{
    if (!self->erased)
        return kq_segments_keep(self->storage, self->horizon, self->extents, err);
    return self->copies_index ? kq_index_copy(self->index, err)
                              : kq_segments_drop(self->storage, self->extents, err);
}

/* A failure ends the round and not the broker. */
static bool rewrite(void *item, void *data G_GNUC_UNUSED, kq_error *err G_GNUC_UNUSED)
{
    kq_upkeep *self = item;
    bool ok;
    do
        ok = try_rewrite(self, &self->failure);
    while (!ok && kq_reserve_relieve(self->reserve, &self->failure));
    if (ok)
        self->failure.code = KQ_OK;
    return true;
}

/* ---- A round ---- */

static void end_round(kq_upkeep *self, kq_error *failure)
{
    uint64_t bytes_after = self->storage->size_bytes(self->storage);
    uint64_t freed_bytes =
        self->extents ? self->bytes_before - MIN(bytes_after, self->bytes_before) : 0;
    if (failure) {
        kq_error_prefix(failure, self->erased ? "erased data is still in the files" : "prune");
        kq_log(KQ_ERROR, "%s", failure->message);
        self->retry_us = kq_clock_us() + AFTER_FAILURE_US;
        self->look_us = MAX(self->look_us, self->retry_us);
    } else if (!self->erased && self->extents) {
        kq_log(KQ_INFO, "pruned %" PRIu64 " bytes", freed_bytes);
    }
    self->failed_erasure = failure ? self->erased : 0;
    if (self->erased)
        kq_core_scrubbed(self->core, self->erased, failure);
    else
        kq_core_pruned(self->core, freed_bytes, failure);
    g_clear_pointer(&self->pruning, kq_pruning_free);
    g_clear_pointer(&self->extents, g_array_unref);
    self->copies_index = false;
    self->phase = RESTING;
}

static void roll(kq_upkeep *self)
{
    kq_segments_roll(self->storage, kq_journal_end(self->journal));
    self->roll_time_us = kq_core_time_us(self->core);
    self->activity = kq_core_activity(self->core);
    self->phase = ROLLING;
}

static void begin_planning(kq_upkeep *self)
{
    self->horizon = find_horizon(self);
    self->pruning = self->horizon ? kq_pruning_new(self->core, self->horizon) : NULL;
    self->phase = PLANNING;
    if (!self->pruning)
        end_round(self, NULL);
}

static void await_checkpoint(kq_upkeep *self)
{
    self->awaited_end = kq_journal_end(self->journal);
    self->phase = CHECKPOINTING;
}

/* A quiet queue would take years to fill a file, so files also end at a part of the age. */
static bool file_is_aged(const kq_upkeep *self)
{
    return self->standing.has_age && kq_core_activity(self->core) != self->activity &&
           kq_core_time_us(self->core) - self->roll_time_us >=
               MAX(self->standing.age_us / 4, KQ_SECOND);
}

static void rest(kq_upkeep *self, int64_t now_us)
{
    kq_error err;
    self->retention = self->standing;
    self->erased = kq_core_erased(self->core);
    if (self->erased && self->erased == self->failed_erasure && now_us < self->retry_us &&
        !kq_core_has_orders(self->core))
        return;
    self->is_ordered = !self->erased && kq_core_take_prune_order(self->core, &self->retention);
    if (self->erased) {

        self->extents = kq_core_erased_extents(self->core, &err);
        if (self->extents)
            roll(self);
        else
            end_round(self, &err);
    } else if (self->is_ordered) {
        roll(self);
    } else if (now_us >= self->look_us) {
        self->look_us = now_us + LOOK_US;
        if (file_is_aged(self))
            roll(self);
        else
            begin_planning(self);
    }
}

/* A file begins with a commit, so an idle broker makes one. */
static void await_roll(kq_upkeep *self)
{
    bool is_idle = kq_journal_durable_end(self->journal) == kq_journal_end(self->journal);
    if (kq_segments_are_rolling(self->storage)) {
        if (is_idle)
            kq_core_restate(self->core);
    } else if (self->erased) {
        await_checkpoint(self);
    } else {
        begin_planning(self);
    }
}

static void plan(kq_upkeep *self)
{
    kq_error err;
    if (!kq_pruning_step(self->pruning, &self->extents, &err))
        end_round(self, &err);
    else if (self->extents)
        await_checkpoint(self);
}

static bool collect(kq_upkeep *self, kq_error *err)
{
    void *item;
    if (!kq_background_collect(self->rewriter, &item, err))
        return false;
    if (!item)
        return true;
    if (self->failure.code != KQ_OK) {
        end_round(self, &self->failure);
    } else if (self->erased && !self->copies_index) {
        kq_journal_drop_cache(self->journal);
        self->copies_index = true;
        self->phase = CHECKPOINTING;
    } else if (self->erased && !kq_index_adopt_copy(self->index, err)) {
        return false;
    } else {
        end_round(self, NULL);
    }
    return true;
}

bool kq_upkeep_advance(kq_upkeep *upkeep, uint64_t checkpoint_end, int64_t *next_us, kq_error *err)
{
    phase before = upkeep->phase;
    if (before == RESTING) {
        rest(upkeep, kq_clock_us());
    } else if (before == ROLLING) {
        await_roll(upkeep);
    } else if (before == PLANNING) {
        plan(upkeep);
    } else if (before == CHECKPOINTING && checkpoint_end >= upkeep->awaited_end) {
        upkeep->bytes_before = upkeep->storage->size_bytes(upkeep->storage);
        upkeep->phase = REWRITING;
        kq_background_push(upkeep->rewriter, upkeep);
    } else if (before == REWRITING && !collect(upkeep, err)) {
        return false;
    }
    if (upkeep->phase != before || upkeep->phase == PLANNING)
        *next_us = 0;
    return true;
}

kq_upkeep_need kq_upkeep_needs(const kq_upkeep *upkeep)
{
    if (upkeep->phase == REWRITING && upkeep->copies_index)
        return KQ_NEEDS_PAUSE;
    return upkeep->phase == CHECKPOINTING ? KQ_NEEDS_CHECKPOINT : KQ_NEEDS_NOTHING;
}

kq_upkeep *kq_upkeep_new(kq_core *core, kq_journal *journal, kq_index *index, kq_reserve *reserve,
                         kq_retention retention, int wake_fd)
{
    kq_upkeep *upkeep = g_new(kq_upkeep, 1);
    *upkeep = (kq_upkeep){core,
                          journal,
                          kq_journal_storage(journal),
                          index,
                          reserve,
                          kq_background_new("kernq-upkeep", rewrite, NULL, wake_fd),
                          retention,
                          .look_us = retention.has_age || retention.bytes ? 0 : KQ_NEVER};
    return upkeep;
}

void kq_upkeep_free(kq_upkeep *upkeep)
{
    if (!upkeep)
        return;
    kq_background_free(upkeep->rewriter, NULL);
    kq_pruning_free(upkeep->pruning);
    g_clear_pointer(&upkeep->extents, g_array_unref);
    g_free(upkeep);
}
