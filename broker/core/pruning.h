/* Decides what to carry forward from the blocks before a horizon, and forgets the rest. It goes a
 * little at a time, between the broker's other work.
 *
 * What it forgets is still in the files, and would come back with a rebuilt index. So a checkpoint
 * must be durable before the files are rewritten, and nothing is lost if they never are. */
#pragma once

#include <glib.h>

#include "broker/core.h"

typedef struct kq_pruning kq_pruning;

kq_pruning *kq_pruning_new(kq_core *core, uint64_t horizon_block);
void kq_pruning_free(kq_pruning *pruning); /* Accepts NULL. */

/* Once it is done, sets `kept` to the tidy extents to carry forward, which the caller releases. */
bool kq_pruning_step(kq_pruning *pruning, GArray **kept, kq_error *err);
