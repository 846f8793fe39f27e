/* Which workers can run what. */
#pragma once

#include "broker/core/lanes.h"

/* Attached, and neither draining nor set aside. */
bool kq_worker_is_ready(const kq_core *core, const kq_worker *worker);

/* The worker must be attached. Journals its platform if that is new. */
kq_fit *kq_worker_fit(kq_core *core, kq_worker *worker, const kq_version *version);
void kq_worker_forget_fits(kq_worker *worker);

bool kq_worker_serves(kq_core *core, kq_worker *worker, const kq_route *route);

/* Counts the ready workers, but the one to avoid, that could take the route's jobs. */
size_t kq_route_worker_count(kq_core *core, const kq_route *route);

/* Why no worker takes the route's jobs, or NULL if one does. Release with g_free. */
char *kq_route_obstacle(kq_core *core, const kq_route *route);
