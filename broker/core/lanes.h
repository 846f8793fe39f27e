/* The jobs that are ready to run, in lanes of those that may share a lease. */
#pragma once

#include "broker/core/model.h"

/* What decides which workers may take a job. */
typedef struct {
    kq_queue *queue;
    kq_version *version;
    kq_worker *owner;     /* only this one, which holds its stream */
    uint64_t platform;    /* only those of this platform, which can rebuild its stream */
    uint64_t avoid;       /* not the one with this id, while there is another */
    uint64_t least_bytes; /* only those with this much memory, while there are any */
} kq_route;

/* Hashed as bytes, so it has no padding. */
typedef struct {
    kq_route route;
    kq_form *form;
    int32_t priority;
    uint16_t suspicion;
    uint16_t returned; /* a lane of their own lets returned jobs pass younger ones */
} kq_lane_key;

void kq_lanes_init(kq_core *core);
void kq_lanes_clear(kq_core *core);

void kq_lanes_add(kq_core *core, kq_job *job);
void kq_lanes_remove(kq_core *core, kq_job *job); /* does nothing if it is in none */
const kq_route *kq_lane_route(const kq_lane *lane);

/* The lane that the worker should take from next: of the queue that is furthest behind its share,
 * the one with the highest priority and then the oldest job. */
bool kq_lanes_choose(kq_core *core, kq_worker *worker, kq_lane_key *key);

size_t kq_lanes_count(kq_core *core, const kq_lane_key *key);
kq_job *kq_lanes_first(kq_core *core, const kq_lane_key *key); /* NULL if it is empty */

/* The jobs before this one in a line of them. Far back in a long line it is an estimate. */
uint64_t kq_line_count_ahead(const GQueue *line, const kq_job *job);

/* The same among all the ready jobs of its queue. The job must be in a lane. */
uint64_t kq_lanes_count_ahead(const kq_core *core, const kq_job *job);

/* The jobs of one queue that are ready to run. */
typedef struct {
    uint64_t count;
    const kq_job *oldest; /* of the lanes' first jobs; NULL if there are none */
} kq_backlog;

/* One for each queue, by its number. Release with g_free. */
kq_backlog *kq_lanes_survey(const kq_core *core);

/* Call after taking from a lane, to move it behind those with older jobs. */
void kq_lanes_rerank(kq_core *core, const kq_lane_key *key);
