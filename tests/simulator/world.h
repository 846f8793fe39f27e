/* The real broker core and real runners, joined by a network, a disk and a clock that a seed
 * controls. The same seed always gives the same run. */
#pragma once

#include "broker/core.h"
#include "tests/simulator/device.h"
#include "tests/support/memory_disk.h"
#include "worker/runner.h"

enum {
    SIM_WORKERS = 3,
    SIM_PIPELINES = 3,
    SIM_STREAMS = 4,
    SIM_GROUPED_EVERY = 5,
    SIM_BAD_JOB_ATTEMPTS = 2
};

#define SIM_GROUP "some"
#define SIM_HEARTBEAT_US 100000

/* The first has no state; a failure blocks a stream of the second, and not of the third. */
extern const char *const sim_pipeline_names[SIM_PIPELINES];

typedef struct sim_world sim_world;

/* One connection to the broker. */
typedef struct {
    sim_world *world;
    uint64_t address;
    GQueue up; /* of sim_packet */
    GQueue down;
} sim_link;

typedef struct {
    GBytes *head;
    GBytes *data;
} sim_packet;

typedef struct {
    sim_link control;
    sim_link data;
    kq_watch watch;
    kq_device *device;
    kq_runner *runner; /* NULL between executors */
    bool draining;
} sim_worker;

typedef struct {
    kq_journal *journal;
    kq_index *index;
    kq_core *core;     /* NULL while it is down */
    kq_commit *commit; /* sealed and not yet settled */
    bool is_written;
    size_t synced_blocks; /* all that a lying disk would keep through a crash */
} sim_broker;

/* What the producer sent, and all that it was ever told. */
typedef struct {
    uint64_t id; /* 0 until it is acknowledged */
    size_t pipeline;
    size_t stream;
    uint64_t input;
    kq_status status;       /* the outcome that it has seen, if any */
    kq_status shown_status; /* likewise, in a listing or timeline */
    uint64_t attempts;
    uint64_t output;
    bool may_be_cancelled;
    bool may_expire;
    bool has_parent;
    bool is_retry;
    char reason[80]; /* why it last waited */
} sim_job;

typedef struct sim_producer sim_producer;

typedef struct {
    uint32_t seed;
    const char *index_dir; /* if not NULL, brokers write and load checkpoints there */
    bool lying_disk;       /* a planted bug: a crash loses the last commit */
} sim_options;

struct sim_world {
    sim_options options;
    GRand *random;
    kq_error verdict; /* the first broken promise */
    int64_t now_us;
    int64_t wall_skew_us;
    int64_t beat_us;
    uint64_t last_address;

    int mishap_percent; /* of messages that are lost, repeated or late */
    bool has_outages;   /* processes also die through no job's fault */
    uint64_t outages;
    uint64_t max_streams; /* that a worker has room for */
    int worker_count;
    int stream_count;

    memory_disk disk;
    sim_broker broker;
    sim_worker workers[SIM_WORKERS];
    sim_link client;
    sim_producer *producer;
};

/* Runs one whole story. False, with the broken promise, if the queue misbehaved. */
bool sim_run(const sim_options *options, kq_error *err);

void sim_complain(sim_world *world, const char *format, ...) KQ_PRINTF(2);

static inline int sim_below(sim_world *world, int bound)
{
    return g_rand_int_range(world->random, 0, bound);
}

static inline bool sim_chance(sim_world *world, int percent)
{
    return sim_below(world, 100) < percent;
}

/* network.c */
void sim_link_connect(sim_world *world, sim_link *link); /* drops what was under way */
void sim_link_clear(sim_link *link);
void sim_post(sim_world *world, GQueue *queue, GBytes *head, GBytes *data);
void sim_post_buffer(sim_world *world, GQueue *queue, kq_buffer *head);
void sim_packet_free(void *data);
kq_bytes sim_bytes(GBytes *bytes);

/* broker.c */
void sim_broker_start(sim_world *world);
void sim_broker_halt(sim_world *world, bool cleanly);
void sim_broker_hear(sim_world *world, sim_link *link);
void sim_broker_think(sim_world *world);
void sim_broker_advance_commit(sim_world *world);

/* worker.c */
void sim_worker_start(sim_world *world, sim_worker *worker);
void sim_worker_clear(sim_worker *worker);
void sim_worker_beat(sim_world *world, sim_worker *worker);
void sim_worker_act(sim_world *world, sim_worker *worker);
void sim_worker_crash_executor(sim_worker *worker, const char *cause);

/* producer.c */
sim_producer *sim_producer_new(sim_world *world);
void sim_producer_free(sim_producer *producer);
void sim_producer_act(sim_producer *producer);    /* sends something new */
void sim_producer_resend(sim_producer *producer); /* and unblocks what has failed */
void sim_producer_hear(sim_producer *producer);
bool sim_producer_is_done(const sim_producer *producer);
const GArray *sim_producer_jobs(const sim_producer *producer);
const GArray *sim_producer_states(const sim_producer *producer);

/* A state that get_state gave. */
typedef struct {
    size_t pipeline;
    size_t stream;
    uint64_t position;
    uint64_t value;
} sim_state;

/* audit.c: holds the journal and all that the producer saw against the promises. */
void sim_audit(sim_world *world);
