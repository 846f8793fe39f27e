/* The part of the folded state that grows with history, and so lives in the index and not in
 * memory: where each job's events are, keys, requests and idle streams. With the totals it is a
 * whole checkpoint. */
#pragma once

#include "common/limits.h"
#include "journal/event.h"
#include "journal/index.h"

typedef struct kq_ledger kq_ledger;

kq_ledger *kq_ledger_new(kq_index *index);
void kq_ledger_free(kq_ledger *ledger);
kq_index *kq_ledger_index(const kq_ledger *ledger);

typedef struct {
    uint64_t journal;   /* its id */
    uint64_t end_block; /* the checkpoint reflects the blocks before this */
    uint64_t epoch;
    uint64_t last_id;
    kq_address last_event;
    int64_t time_us; /* of the last event */
    int64_t wall_us;
    uint64_t counts[KQ_STATUS_COUNT]; /* of the jobs that are there */
    kq_compacted_event reach;
} kq_totals;

bool kq_ledger_get_totals(kq_ledger *ledger, kq_totals *totals);

/* Records the totals and freezes the index. */
void kq_ledger_freeze(kq_ledger *ledger, const kq_totals *totals);

/* A fact is the latest event about a version, queue, platform or key. Facts are visited by type and
 * then by number, which is an order in which they can be applied. */
void kq_ledger_set_fact(kq_ledger *ledger, const kq_event *event, uint64_t number);
void kq_ledger_list_facts(kq_ledger *ledger, kq_buffer *addresses);

typedef struct {
    kq_status status;
    kq_address accepted; /* 0 if the job is not there, and then unknown or erased */
    kq_address last;     /* its outcome, else its last return, else 0 */
    bool is_retried;
    bool is_claimed;
} kq_job_entry;

enum {
    KQ_TAG_COUNT = 4
};

/* Short digests of a job's queue, pipeline, stream and group. In a search, 0 matches any. */
typedef struct {
    uint16_t values[KQ_TAG_COUNT];
} kq_tags;

kq_job_entry kq_ledger_job(kq_ledger *ledger, uint64_t id);
void kq_ledger_prefetch_job(kq_ledger *ledger, uint64_t id);
void kq_ledger_add_job(kq_ledger *ledger, const kq_event *accepted, kq_tags tags);

/* A `last` of 0 keeps the one that it has. */
void kq_ledger_move_job(kq_ledger *ledger, uint64_t id, kq_status status, kq_address last);

/* Leaves nothing of a finished job but `mark`, which is KQ_UNKNOWN or KQ_ERASED. */
void kq_ledger_forget_job(kq_ledger *ledger, uint64_t id, kq_status mark);

/* What other jobs need of one that they named. */
typedef struct {
    int64_t holds; /* by those that may yet run */
    int64_t links; /* by those that are there and took an output */
    uint64_t last_child;
    kq_address last_use; /* the last outcome of any of them */
} kq_claims;

kq_claims kq_ledger_claims(kq_ledger *ledger, uint64_t id);
void kq_ledger_set_claims(kq_ledger *ledger, uint64_t id, const kq_claims *claims);

/* How many of a version's jobs are there. */
uint64_t kq_ledger_version_jobs(kq_ledger *ledger, uint64_t version);
void kq_ledger_set_version_jobs(kq_ledger *ledger, uint64_t version, uint64_t count);

typedef struct {
    unsigned statuses; /* a bit for each that is wanted */
    kq_tags tags;
    int64_t since_us; /* bounds on the wall time of acceptance */
    int64_t until_us;
    bool rises;
    uint64_t next_id; /* 0 once there is none left to look at */
    uint64_t last_id;
    int64_t effort_left; /* in jobs looked at */
} kq_search;

/* The next job that has a wanted status and may match the rest; 0 once the ids or the effort have
 * run out. */
uint64_t kq_ledger_search(kq_ledger *ledger, kq_search *search);

/* Appends the unfinished jobs' ids, rising. */
void kq_ledger_list_unfinished(kq_ledger *ledger, kq_buffer *ids);

void kq_ledger_expect_key(kq_ledger *ledger, const char *pipeline, kq_bytes key); /* a hint */

/* These two map to a job's id, or to 0. Setting a key to 0 removes it. */
uint64_t kq_ledger_key(kq_ledger *ledger, const char *pipeline, kq_bytes key);
void kq_ledger_set_key(kq_ledger *ledger, const char *pipeline, kq_bytes key, uint64_t id);
uint64_t kq_ledger_retry(kq_ledger *ledger, uint64_t id);
void kq_ledger_set_retry(kq_ledger *ledger, uint64_t id, uint64_t retry_id);

/* False if no such request was accepted. */
bool kq_ledger_request(kq_ledger *ledger, uint64_t producer, uint64_t seq,
                       kq_request_event *request);
void kq_ledger_set_request(kq_ledger *ledger, const kq_request_event *request);

/* Leaves a note of the producer's highest `seq` that is forgotten, until that note is itself. */
void kq_ledger_forget_request(kq_ledger *ledger, const kq_request_event *request, int64_t time_us);
uint64_t kq_ledger_forgotten_seq(kq_ledger *ledger, uint64_t producer);
void kq_ledger_forget_producers(kq_ledger *ledger, int64_t before_us);

typedef struct {
    uint64_t version; /* of its last step or state; 0 if there is no such stream */
    uint64_t position;
    uint64_t digest;
    kq_address since; /* its first event */
    kq_address last_step;
    kq_address last_state; /* its last state event, which was at `state_position` */
    uint64_t state_position;
    uint64_t blocked_by; /* a failed job */

    kq_address diverged; /* the event that says why */
    bool has_digest;     /* false at the initial state, which only devices know */
    bool adopting;
    uint8_t padding[6];
} kq_stream_record;

/* A key of the index. A stream's is its pipeline's name and then its own. */
typedef struct {
    size_t size;
    uint8_t data[2 + KQ_MAX_NAME_BYTES + KQ_MAX_LABEL_BYTES];
} kq_ledger_name;

/* With a NULL pipeline or an absent stream it is a prefix of all the streams below it. */
kq_bytes kq_ledger_stream_key(kq_ledger_name *room, const char *pipeline, kq_bytes stream);
const char *kq_ledger_stream_pipeline(kq_bytes key);
kq_bytes kq_ledger_stream_name(kq_bytes key);

kq_stream_record kq_ledger_stream(kq_ledger *ledger, kq_bytes key);

/* Where a record was last written, which spares the next write a lookup. Starts as {0}. */
typedef struct {
    void *value;
    uint64_t freeze_count;
} kq_ledger_place;

void kq_ledger_set_stream(kq_ledger *ledger, kq_bytes key, const kq_stream_record *record,
                          kq_ledger_place *place);
