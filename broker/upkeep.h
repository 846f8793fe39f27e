/* Rewrites the journal's files while the broker serves: to prune, by its retention or on request,
 * and to remove what has been erased. */
#pragma once

#include "broker/core.h"
#include "broker/reserve.h"

typedef struct kq_upkeep kq_upkeep;

kq_upkeep *kq_upkeep_new(kq_core *core, kq_journal *journal, kq_index *index, kq_reserve *reserve,
                         kq_retention retention, int wake_fd);
void kq_upkeep_free(kq_upkeep *upkeep); /* Accepts NULL. Waits for a rewrite under way. */

/* What it needs of the index's checkpoints. */
typedef enum {
    KQ_NEEDS_NOTHING,
    KQ_NEEDS_CHECKPOINT, /* of all up to now, at once */
    KQ_NEEDS_PAUSE,      /* it is copying the index */
} kq_upkeep_need;

kq_upkeep_need kq_upkeep_needs(const kq_upkeep *upkeep);

/* Takes a short step, and says when the next is due. `checkpoint_end` is how far the index's file
 * reaches, or 0 while a checkpoint is under way. It fails only if the broker cannot go on. */
bool kq_upkeep_advance(kq_upkeep *upkeep, uint64_t checkpoint_end, int64_t *next_us, kq_error *err);
