/* Rebuilds the folded state: the index's checkpoint, then the journal's events since. */
#pragma once

#include "broker/core/model.h"

bool kq_recover(kq_core *core, kq_error *err);

/* Freezes the index as the checkpoint of all before `end_block`. */
void kq_freeze(kq_core *core, uint64_t end_block);
