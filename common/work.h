/* What brokers and workers say to each other. A message is a msgpack row, and for some a second
 * frame of raw data. Any message may be lost, repeated or late.
 *
 * A supervisor sends heartbeats on a connection of its own, so they never queue behind data. Its
 * executor says hello as often, and each hello is answered by a roll of its open leases. Both
 * travel in order with the batches and results, so they reveal any that were lost. */
#pragma once

#include "common/unpack.h"

#define KQ_DEFAULT_HEARTBEAT_US 500000
enum {
    KQ_MISSED_HEARTBEATS = 10
};

typedef enum {
    KQ_WORK_HEARTBEAT, /* supervisor to broker */
    KQ_WORK_PULSE,     /* broker to supervisor */
    KQ_WORK_HELLO,     /* executor to broker */
    KQ_WORK_RESULT,
    KQ_WORK_FETCH,
    KQ_WORK_ROLL, /* broker to executor */
    KQ_WORK_BATCH,
    KQ_WORK_PIPELINE,
    KQ_WORK_TYPE_COUNT,
} kq_work_type;

typedef struct {
    kq_bytes host;
    uint64_t pid;
    uint64_t executor_pid;
    kq_bytes device;
    uint64_t session; /* counts its executors, from 1 */
    bool draining;
    bool gone;       /* its last word */
    kq_bytes fault;  /* why the device does not open, if it does not */
    kq_bytes gauges; /* a msgpack map, for people */
} kq_heartbeat;

typedef struct {
    int64_t heartbeat_us;
    bool drain;
} kq_pulse;

/* What was on the device when an executor died. Its successor reports it, having shown that the
 * device still works. */
typedef struct {
    uint64_t session;
    uint64_t grant;
    uint64_t first_lease;
    uint64_t last_lease;
    uint64_t job; /* if it was alone, or is known to have passed its run limit */
    kq_bytes cause;
} kq_blame;

typedef struct {
    uint64_t session;
    uint64_t number;
    kq_bytes description; /* of the device */
    uint64_t credit;      /* leases that it can usefully hold at once */
    uint64_t max_batch;
    uint64_t max_streams;
    uint64_t state_bytes;
    kq_bytes stats; /* a msgpack map, for people */
    kq_blame blame;
    uint64_t memory_bytes; /* that it may use in all; 0 if that is not known */
} kq_hello;

typedef struct {
    uint64_t journal;
    uint64_t hello; /* the number of the last one heard */
    int64_t heartbeat_us;
    uint64_t last_lease; /* of the leases up to this one, */
    kq_bytes open;       /* only these are still wanted: a uint64_t for each */
    bool dismissed;      /* it has drained and may exit */
} kq_roll;

enum {
    KQ_LOAD_INITIAL = 1, /* begin the tenure with the pipeline's initial state */
    KQ_LOAD_BYTES = 2,   /* or with the state that follows the inputs */
    KQ_SNAPSHOT = 4,     /* return the state after the outputs */
    KQ_RELEASE = 8,      /* end the tenure */
};

/* A tenure is one stay of one stream's state on one executor. */
typedef struct {
    uint64_t id;
    uint64_t seed;
    uint64_t tenure; /* 0 without state */
    uint64_t timeout_ms;
    uint32_t state_bytes;
    uint32_t flags;
} kq_order;

/* Its data is each job's inputs in turn. A batch with no version runs nothing, and only obeys the
 * flags. One with no lease gets no result. */
typedef struct {
    uint64_t lease;
    uint64_t floor; /* results of earlier leases have arrived */
    kq_bytes orders;
    kq_bytes version;
    kq_bytes dims;
    uint64_t input_bytes; /* of each job */
    uint64_t output_bytes;
    bool solo; /* each job runs with nothing else on the device */
} kq_batch;

typedef enum {
    KQ_VERDICT_DONE,
    KQ_VERDICT_FAILED,   /* and would again */
    KQ_VERDICT_NO_ROOM,  /* it does not fit on the device now */
    KQ_VERDICT_NO_STATE, /* its tenure is not here */
} kq_verdict;

typedef struct {
    uint64_t state_before;
    uint64_t state_after;
    uint32_t verdict;
    uint32_t cause; /* an offset in the result's `causes` */
} kq_report;

/* Its data has each job's place filled, whatever the verdict. With no reports it says that the
 * batch never came. */
typedef struct {
    uint64_t lease;
    uint64_t device_ns;
    kq_bytes reports;
    kq_bytes causes; /* NUL-terminated texts */
} kq_result;

/* Asks for a pipeline, and answers: the data is then the definition followed by the weights. */
typedef struct {
    kq_bytes version;
    uint64_t definition_bytes;
    kq_bytes error; /* if the broker cannot read it */
} kq_supply;

typedef struct {
    kq_work_type type;
    uint64_t worker;
    /* Names one attachment of an executor to a broker: the epoch, then a count. It only rises,
     * and leases and tenures mean nothing under any other. */
    uint64_t grant;
    union {
        kq_heartbeat heartbeat;
        kq_pulse pulse;
        kq_hello hello;
        kq_roll roll;
        kq_batch batch;
        kq_result result;
        kq_supply supply;
    };
} kq_work;

/* Tells these messages from clients' requests, and from those of another protocol version. */
bool kq_work_recognise(const kq_value *value);

bool kq_work_decode(kq_work *message, const kq_value *value, kq_error *err);
void kq_work_encode(const kq_work *message, kq_buffer *out);
