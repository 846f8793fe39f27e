/* Turns a worker's result into outcomes and snapshots. */
#pragma once

#include "broker/core/model.h"
#include "common/work.h"

/* A result of a lease that the worker does not hold is ignored. */
void kq_reports_take(kq_core *core, kq_worker *worker, const kq_result *result, kq_bytes data);
