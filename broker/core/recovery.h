/* Rebuilds the folded state: the index's checkpoint, then the journal's events since. */
#pragma once

#include "broker/core/model.h"

bool kq_recover(kq_core *core, kq_error *err);
