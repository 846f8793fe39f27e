/* The fold: the one place where events change state, in serving and in recovery alike. Applying
 * never makes further events; it leaves timers and stirred streams for kq_core_step. */
#pragma once

#include "broker/core/model.h"

/* Fails only if the event contradicts those before it. */
bool kq_apply_event(kq_core *core, const kq_event *event, kq_error *err);

/* Stamps the event with the time, journals it and applies it. */
void kq_emit(kq_core *core, kq_event *event);

/* Brings back an unfinished job that the ledger and the totals already count. */
bool kq_restore_job(kq_core *core, uint64_t id, kq_error *err);
