/* The core's state. What is marked "folded" changes only by applying events; the rest is
 * scheduling, which starts afresh in each epoch. */
#pragma once

#include <glib.h>
#include <inttypes.h>
#include <stdatomic.h>

#include "broker/core.h"
#include "broker/core/ledger.h"
#include "broker/core/meters.h"
#include "broker/core/roster.h"
#include "broker/core/timers.h"
#include "common/clock.h"
#include "common/limits.h"
#include "kernels/pipeline.h"

typedef struct kq_version kq_version;
typedef struct kq_lane kq_lane;
typedef struct kq_lease kq_lease;
typedef struct kq_stream kq_stream;
typedef struct kq_worker kq_worker;

/* The versions that share a name. Folded. */
typedef struct {
    GPtrArray *versions;
    kq_version *active;
} kq_family;

struct kq_version {
    uint64_t number;
    kq_family *family;
    kq_pipeline *pipeline;
    const kq_signature *signature;
    kq_payload definition;
    kq_payload weights;
    int64_t added_wall_us;
    uint64_t job_count; /* that are there, finished or not */
    bool is_retired;

    double job_ns;      /* recent device time for each job; 0 until one has run */
    double quickest_ns; /* of any lease */
};

/* A version with its dimensions fixed. Jobs of one form can share a batch. */
typedef struct {
    kq_version *version;
    kq_dims dims;
    kq_layout *layout;
    uint64_t least_bytes; /* of device memory that one job needs, rounded down; 0 if it is little */
    size_t users;
    GList unused_link;
} kq_form;

typedef struct {
    uint64_t number; /* folded, down to running_count */
    char *name;
    uint64_t weight;
    bool paused;
    uint64_t job_count;
    uint64_t running_count;
    uint64_t device_ns;
    double spent_ns;     /* device time over weight; the queue that has spent least goes next */
    uint64_t last_lease; /* and of those that tie, the one whose turn was longest ago */
} kq_queue;

/* A key on the allow-list, or one that was. Folded. */
typedef struct {
    uint64_t number;
    uint64_t owner; /* the number of the first key with this name */
    char *name;
    char *public_key;
    kq_role role;
    int64_t since_wall_us; /* when it got that role */
} kq_member;

/* A job that was on a device that crashed is kept ever more strictly apart from others, until a
 * crash can only be its own fault. */
typedef enum {
    KQ_TRUSTED,
    KQ_SOLO,      /* runs with nothing else on the device */
    KQ_EXCLUSIVE, /* and with nothing else on the worker, since whole workers have been lost */
} kq_suspicion;

/* What only some jobs need. */
typedef struct {
    uint64_t attempts; /* folded, down to deadline_us */
    bool spared;
    kq_address returned;
    int64_t not_before_us;
    int64_t deadline_us; /* 0 for none */

    kq_timer timer;
    uint64_t avoid; /* the worker that it failed on */
    size_t parents_left;
    char *doom; /* why it will fail without running */
} kq_job_extra;

struct kq_job {
    uint64_t id;
    kq_address accepted;
    int64_t accepted_us;
    kq_payload inputs;
    uint64_t seed;
    kq_form *form;
    kq_queue *queue;
    kq_job_extra *extra;

    kq_stream *stream;
    GList stream_link;
    kq_lane *lane; /* while it is ready to run */
    GList lane_link;
    kq_lease *lease; /* while a worker has it, in `slot` */

    int32_t priority;
    uint32_t timeout_ms;
    uint16_t slot;
    uint8_t max_attempts;
    uint8_t suspicion;
    bool running : 1; /* folded: its last event is a lease */
    bool has_parents : 1;
    bool has_links : 1;
    bool watched : 1;  /* core->watchers or core->children has its id */
    bool is_rerun : 1; /* it is a kq_rerun, and not in core->jobs */
};

/* A done step of a stream, run again to rebuild the state. */
typedef struct {
    kq_job job;
    uint64_t platform;
    uint64_t position;
    uint64_t outputs_digest;
    uint64_t state_after;
} kq_rerun;

/* In memory only while it has jobs, an owner or a reader. */
struct kq_stream {
    const kq_family *family; /* these two find it in core->streams */
    kq_bytes name;
    kq_bytes key;            /* in the ledger */
    kq_stream_record record; /* folded */
    kq_ledger_place place;

    GQueue jobs;   /* reruns, then its unfinished jobs in order */
    GList *cursor; /* the first of them that no worker has */
    size_t rerun_count;

    kq_worker *owner;
    uint64_t tenure;
    size_t state_bytes;
    GList owner_link; /* in the owner's `idle` or `busy` */
    bool is_idle;
    int64_t idle_since_us;
    kq_lease *parking; /* the lease that fetches its snapshot, in `parking_slot` */
    size_t parking_slot;
    bool visiting;      /* the owner has no room for it, so the state goes back after one job */
    bool evicted;       /* the owner is to give the state back */
    bool leaving;       /* its last snapshot has been ordered */
    bool broken;        /* the owner's state is not the journal's, and must be rebuilt */
    GList stirred_link; /* its data is set while it is in core->stirred */

    uint64_t unsaved_steps; /* since the last snapshot was ordered */
    unsigned bad_snapshots; /* the newest ones, which a rebuild passes over */
    unsigned failed_rebuilds;
    bool rebuild_solo;
    GSList *readers; /* timers, set to now once there is a snapshot from `wanted_position` on */
    uint64_t wanted_position;
};

/* One place in a lease. */
typedef struct {
    kq_job *job;       /* NULL once withdrawn, and in a lease that only parks streams */
    kq_stream *parked; /* NULL once the tenure has ended some other way */
    uint32_t flags;
    uint32_t state_bytes;
} kq_slot;

struct kq_lease {
    uint64_t number;
    kq_worker *worker;
    kq_form *form; /* NULL if it only parks streams */
    kq_queue *queue;
    kq_suspicion suspicion;
    kq_address event;
    double estimate_ns;
    size_t result_bytes;
    GArray *slots;
};

/* Whether a worker can run a version. */
typedef struct {
    uint64_t platform; /* 0 if it cannot */
    char *reason;
    bool is_loaded; /* it has been given jobs of the version, and so has its weights */
} kq_fit;

struct kq_worker {
    uint64_t id;
    const kq_member *member; /* no other key can speak for it; NULL for the operator */

    kq_peer *supervisor; /* all of this block is as its heartbeats say */
    char *host;
    char *device;
    char *fault;
    kq_buffer gauges;
    uint64_t pid;
    uint64_t executor_pid;
    uint64_t newest_session;
    bool draining;
    unsigned missed;

    kq_peer *executor; /* NULL until one says hello; this block is as it says */
    uint64_t session;
    uint64_t grant;
    uint64_t hello_number;
    char *description;
    kq_buffer stats;
    uint64_t credit;
    uint64_t max_batch;
    uint64_t max_streams;
    uint64_t max_state_bytes;
    uint64_t memory_bytes;

    GArray *fits; /* by version number */
    GQueue leases;
    int64_t progress_us; /* when its oldest lease became so */
    GQueue idle;         /* its streams with no jobs, longest idle first */
    GQueue busy;
    uint64_t state_bytes;
    size_t visitor_count; /* of those streams and bytes, these do not count against its room */
    uint64_t visitor_bytes;
    size_t evicted_count; /* and of the others, these have been asked back */
    uint64_t evicted_bytes;
    kq_buffer drops;   /* of kq_order: tenures to end with no snapshot */
    kq_lease *parking; /* gathers streams to park, until the next dispatch */

    unsigned strikes; /* jobs in a row that failed here and passed elsewhere */
    int64_t aside_until_us;
    bool dismissed;
    uint64_t done;
    uint64_t device_ns;
};

/* What a reply needs of a done job. The latest are kept, as most are asked for at once. */
typedef struct {
    uint64_t id;
    uint64_t seed;
    uint64_t attempts;
    kq_payload outputs;
    kq_form *form;
} kq_success;

enum {
    KQ_RECENT_SUCCESSES = 1 << 16
};

struct kq_peer {
    kq_bytes address;        /* first: the key of core->peers */
    const kq_member *member; /* NULL for the operator */
    gint users;              /* atomic */
    atomic_size_t unsent_bytes;
    size_t held_count; /* of messages that wait for the journal; later ones queue behind them */
    GQueue waiters;    /* its requests that are not answered yet */
    GQueue stalled;    /* those of them that wait only for it to read */
    kq_timer retry;    /* of `stalled` */
    kq_buffer parts;   /* of a large request */
    int64_t heard_us;
};

struct kq_core {
    kq_journal *journal;
    kq_ledger *ledger;
    kq_core_options options;

    kq_totals totals; /* folded, down to `streams` */
    uint64_t queued_bytes;
    uint64_t owed_bytes; /* that the unfinished jobs will yet add to the journal */
    GPtrArray *versions; /* these four by number; item 0 is NULL */
    GPtrArray *queues;
    GPtrArray *platforms;
    GPtrArray *members;
    uint64_t revocations;
    GHashTable *families; /* by name */
    kq_roster jobs;
    GHashTable *streams;

    bool serving; /* false while recovering */
    int64_t now_us;
    int64_t wall_us;
    int64_t clock_offset_us; /* from the caller's clock to the queue's */
    int64_t started_us;
    int64_t progress_us; /* when a batch last finished, or there was nothing to do */
    kq_timers *timers;
    uint64_t timer_count;
    kq_timer tick;

    GHashTable *forms;
    kq_form *last_form;
    GQueue unused_forms;
    GHashTable *lanes;
    GHashTable *routes;
    kq_lane *last_lane;
    double spent_ns;       /* by the queue that went last */
    GHashTable *children;  /* a job's id to the ids that wait for it */
    GHashTable *watchers;  /* a job's id to the timers that its outcome sets off */
    kq_success *successes; /* by id modulo their number */
    kq_job **spare_jobs;
    size_t spare_job_count;
    GQueue stirred; /* streams to review */
    GPtrArray *workers;
    uint64_t grant_count;
    uint64_t last_serial; /* numbers leases and tenures */

    uint64_t room_bytes; /* on the disk, for new work */
    GQueue prune_orders;
    void *pruning_for; /* the order that is being carried out */
    GQueue erase_orders;

    GHashTable *peers;
    bool is_deaf;
    size_t heard_count; /* of messages, since silence was last counted */
    GQueue ready;       /* of kq_letter */
    GQueue held;
    size_t waiting_ids;
    size_t part_bytes;
    kq_unpacker unpacker;
    kq_buffer scratch;
    kq_meters meters;
};
