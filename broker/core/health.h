/* Whether the queue is getting its work done. */
#pragma once

#include "broker/core/model.h"

/* Once in each heartbeat period: time with nothing to do is no stall. */
void kq_health_tick(kq_core *core);

/* NULL if all is well. Release with g_free. */
char *kq_health_problem(const kq_core *core);
