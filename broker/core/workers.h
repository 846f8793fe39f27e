/* Workers: how they join, show that they live, and leave. */
#pragma once

#include "broker/core/model.h"
#include "common/work.h"

void kq_workers_receive(kq_core *core, kq_peer *peer, const kq_work *message, kq_bytes data);

/* Once in each heartbeat period. Silence is counted in these and not by the clock, so a broker
 * that was itself held up loses no worker. */
void kq_workers_tick(kq_core *core);

void kq_workers_unreachable(kq_core *core, const kq_peer *peer);

kq_worker *kq_worker_find(const kq_core *core, uint64_t id);
void kq_worker_drain(kq_core *core, kq_worker *worker);

/* Takes back all leases, suspecting no job. */
void kq_workers_dismiss(kq_core *core);

/* The same, for the workers that use this key. */
void kq_workers_expel(kq_core *core, const kq_member *member);

void kq_workers_clear(kq_core *core); /* after the jobs and streams */
