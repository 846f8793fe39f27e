/* libkernq: the C client of the kernq job queue.
 *
 *     kernq_error err;
 *     kernq_client *client = kernq_open(NULL, &err);
 *
 *     float x[256] = {0};
 *     kernq_input input = {"x", .tensor = {KERNQ_FLOAT32, 1, {256}, x, sizeof x}};
 *     kernq_job job = {.inputs = &input, .input_count = 1};
 *     kernq_batch batch = {.pipeline = "score", .jobs = &job, .count = 1};
 *     kernq_result *result = kernq_run(client, &batch, &err);
 *     if (result && result->status == KERNQ_DONE)
 *         use(result->outputs[0].tensor.data);
 *
 *     kernq_results_free(result);
 *     kernq_close(client);
 *
 * Errors    A call that fails gives false or NULL and fills in `err`, which may be NULL. A job
 *           that fails is not a failed call: it is a result with that status.
 * Memory    Every argument is copied before the call returns. Zero is the default of every field.
 * Threads   Any number of threads may share a client, and their jobs then share requests. The
 *           library has no global state. A client does not survive fork().
 * Restarts  After a lost connection the client resends what was not answered, and the broker
 *           recognises what it already has, so no job is added twice.
 * Order     The jobs of a stream are accepted in the order of the calls on one client. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KERNQ_VERSION "0.1.0"
#define KERNQ_API __attribute__((visibility("default")))

/* The KERNQ_VERSION that the library was built with. */
KERNQ_API const char *kernq_version(void);

/* --- Errors --------------------------------------------------------------------------------- */

typedef enum {
    KERNQ_OK,
    KERNQ_INVALID,     /* the input is wrong */
    KERNQ_NOT_FOUND,   /* no such pipeline, job or stream */
    KERNQ_CONFLICT,    /* it contradicts something recorded, such as the job of the same key */
    KERNQ_TOO_LARGE,   /* past one of the broker's limits */
    KERNQ_FULL,        /* the queue had no room for as long as the call could wait */
    KERNQ_DENIED,      /* not allowed */
    KERNQ_UNAVAILABLE, /* something that it needs was missing for as long as the call could wait */
    KERNQ_CORRUPT,     /* stored data is damaged */
    KERNQ_IO,          /* a system call failed, here or in the broker */
    KERNQ_NO_BROKER,   /* nothing listens at the endpoint */
    KERNQ_TIMEOUT,     /* the broker did not answer in time */
    KERNQ_CLOSED,      /* kernq_close came first */
} kernq_code;

typedef struct {
    kernq_code code;
    ptrdiff_t job;      /* the index within the call of the job at fault, or -1 */
    bool in_doubt;      /* the call may have taken effect; if false, it changed nothing */
    char message[1024]; /* UTF-8, for people */
} kernq_error;

/* Such as "not_found" or "no_broker". */
KERNQ_API const char *kernq_code_name(kernq_code code);

/* --- Clients -------------------------------------------------------------------------------- */

typedef struct kernq_client kernq_client;

typedef struct {
    /* Where the broker is: the first of `endpoint`, the socket in `dir`, $KERNQ_ENDPOINT, and the
     * socket in the default folder, which is $KERNQ_DIR or else $XDG_STATE_HOME/kernq. */
    const char *endpoint;
    const char *dir;

    uint64_t connect_ms; /* how long a call waits for the first connection; 2 s */

    /* How long a call waits for a lost broker to return, and for an answer where it has no
     * `timeout_ms` field; 60 s. A large request gets a second more for each MiB. */
    uint64_t patience_ms;

    /* Asynchronous calls wait while this much is not yet accepted; 256 MiB. */
    size_t window_bytes;

    /* A tcp:// endpoint needs a file from `kernq keys create`; $KERNQ_KEY. Once the broker has
     * refused the key, every call fails with KERNQ_DENIED. */
    const char *key_file;
    bool insecure; /* in place of a key, for a broker that runs with --insecure */

    /* For loading many jobs with no gap: calls are accepted in order, and once one is refused or
     * runs out of time, all that are not yet accepted fail with its error. Calls share no requests.
     */
    bool chained;
} kernq_options;

/* Returns at once, so a missing broker shows in the first call. `options` may be NULL. */
KERNQ_API kernq_client *kernq_open(const kernq_options *options, kernq_error *err);

/* Accepts NULL. Unanswered asynchronous calls get KERNQ_CLOSED, though jobs that were accepted
 * still run. No other thread may be in a call, and a callback may not call it. */
KERNQ_API void kernq_close(kernq_client *client);

/* The endpoint in use. It lives as long as the client. */
KERNQ_API const char *kernq_endpoint(const kernq_client *client);

/* --- Jobs ----------------------------------------------------------------------------------- */

typedef enum {
    KERNQ_BOOL,
    KERNQ_INT8,
    KERNQ_UINT8,
    KERNQ_INT16,
    KERNQ_UINT16,
    KERNQ_INT32,
    KERNQ_UINT32,
    KERNQ_INT64,
    KERNQ_UINT64,
    KERNQ_FLOAT16,
    KERNQ_BFLOAT16,
    KERNQ_FLOAT32,
    KERNQ_FLOAT64,
} kernq_dtype;

#define KERNQ_MAX_RANK 8

typedef struct {
    kernq_dtype dtype;
    int rank;
    int64_t shape[KERNQ_MAX_RANK];
    const void *data; /* row-major; aligned for its dtype when the library supplies it */
    size_t size_bytes;
} kernq_tensor;

typedef enum {
    KERNQ_TENSOR,  /* `tensor`, of the dtype that the pipeline declares */
    KERNQ_REAL,    /* `real`, for an input of shape [] and any dtype that can hold it */
    KERNQ_INTEGER, /* `integer`, likewise */
    KERNQ_OUTPUT,  /* the output named `output` of the earlier job `job`, which it waits for */
} kernq_input_kind;

typedef struct {
    const char *name;
    kernq_input_kind kind;
    kernq_tensor tensor;
    double real;
    int64_t integer;
    uint64_t job;
    const char *output;
} kernq_input;

typedef struct {
    const kernq_input *inputs; /* those that have a default may be left out */
    size_t input_count;
    const char *key;    /* repeating a key gives the original job */
    const char *stream; /* the jobs of a stream run in order and share its state */
    const char *group;  /* a label */
    bool has_seed;      /* if false, the broker assigns one */
    uint64_t seed;
    int64_t priority;      /* higher runs first */
    uint64_t delay_ms;     /* from acceptance; it does not start before */
    uint64_t deadline_ms;  /* from acceptance; it expires if it has not started by then */
    uint64_t timeout_ms;   /* the run limit of one attempt; one hour */
    uint64_t max_attempts; /* 3 */
    const uint64_t *after; /* jobs that must be done first */
    size_t after_count;
} kernq_job;

/* The jobs of one call. All of them are accepted, or none. */
typedef struct {
    const char *pipeline; /* "NAME" or "NAME@VERSION" */
    const char *queue;
    const kernq_job *jobs;
    size_t count; /* 1 to 65,536 */

    /* How long the call may wait, for room in a full queue too; no limit. A run then gives its
     * results as they stand. An answer that the broker still owes gets one second more. */
    uint64_t timeout_ms;
} kernq_batch;

typedef enum {
    KERNQ_UNKNOWN, /* no job has that id */
    KERNQ_QUEUED,
    KERNQ_RUNNING,
    KERNQ_DONE, /* this one and the rest are final */
    KERNQ_FAILED,
    KERNQ_CANCELLED,
    KERNQ_EXPIRED,
    KERNQ_PRUNED, /* these two, like KERNQ_UNKNOWN, come with nothing but the id */
    KERNQ_ERASED,
} kernq_status;

/* Such as "done". */
KERNQ_API const char *kernq_status_name(kernq_status status);

typedef struct {
    const char *name;
    kernq_tensor tensor;
} kernq_output;

typedef struct {
    uint64_t id;
    kernq_status status;
    uint64_t attempts;
    uint64_t seed;
    const char *version;         /* of the pipeline */
    const kernq_output *outputs; /* when done */
    size_t output_count;
    uint64_t digest;    /* when done: of the outputs' bytes */
    const char *error;  /* when failed: each attempt's cause; else NULL */
    const char *reason; /* while queued: what it waits for; else NULL */
} kernq_result;

/* The output of that name, or NULL. */
KERNQ_API const kernq_tensor *kernq_result_output(const kernq_result *result, const char *name);

/* --- Blocking calls ------------------------------------------------------------------------- */

#define KERNQ_FOREVER UINT64_MAX

/* Returns once the jobs are on disk, with one id for each in `ids`. */
KERNQ_API bool kernq_submit(kernq_client *client, const kernq_batch *batch, uint64_t *ids,
                            kernq_error *err);

/* These three give an array of results in the order asked for. Release it with
 * kernq_results_free, which may come after kernq_close. */

/* Submits, and waits until every job is final. */
KERNQ_API kernq_result *kernq_run(kernq_client *client, const kernq_batch *batch, kernq_error *err);

/* Waits until every job is final or `wait_ms` has passed, which may be 0 or KERNQ_FOREVER. */
KERNQ_API kernq_result *kernq_results(kernq_client *client, const uint64_t *ids, size_t count,
                                      uint64_t wait_ms, kernq_error *err);

/* A job that was already final keeps its outcome. */
KERNQ_API kernq_result *kernq_cancel(kernq_client *client, const uint64_t *ids, size_t count,
                                     kernq_error *err);

KERNQ_API void kernq_results_free(kernq_result *results); /* Accepts NULL. */

/* --- Asynchronous calls --------------------------------------------------------------------- */

/* Called exactly once for each job of a call that gave true, in any order. `index` is the job's
 * place in that call. `err` is NULL on success; otherwise `result` has only `id`, which is 0 unless
 * the job is known to be accepted. Both die when the callback returns.
 *
 * A client's callbacks run one at a time, on its own thread or one that is in a blocking call. They
 * should be brief. They may make asynchronous calls, but not blocking ones. */
typedef void kernq_callback(void *data, size_t index, const kernq_result *result,
                            const kernq_error *err);

/* A call on an idle client is sent at once. Calls in quick succession share requests, and wait at
 * most 1 ms for that, or 10 ms with hundreds of requests in flight. A job that is refused fails
 * only its own call. A slow one delays the results that share its request by at most 100 ms, or
 * half of the time that they have taken. */

/* The result has only `id`, and the status KERNQ_QUEUED. */
KERNQ_API bool kernq_submit_async(kernq_client *client, const kernq_batch *batch,
                                  kernq_callback *callback, void *data, kernq_error *err);

KERNQ_API bool kernq_run_async(kernq_client *client, const kernq_batch *batch,
                               kernq_callback *callback, void *data, kernq_error *err);

KERNQ_API bool kernq_results_async(kernq_client *client, const uint64_t *ids, size_t count,
                                   uint64_t wait_ms, kernq_callback *callback, void *data,
                                   kernq_error *err);

KERNQ_API bool kernq_cancel_async(kernq_client *client, const uint64_t *ids, size_t count,
                                  kernq_callback *callback, void *data, kernq_error *err);

/* Blocks until no asynchronous call is left and the last callback has returned. */
KERNQ_API bool kernq_flush(kernq_client *client, kernq_error *err);

/* --- Pipelines and other requests ----------------------------------------------------------- */

typedef struct {
    const char *definition; /* JSON that names no files; see docs/protocol.md */
    size_t definition_bytes;
    const void *weights;
    size_t weights_bytes;
    bool inactive; /* leave the name's active version as it is */
} kernq_pipeline;

typedef struct {
    char name[65];
    char version[33];
} kernq_pipeline_id;

/* Blocks until it is on disk. Adding the same pipeline again gives the same version. */
KERNQ_API bool kernq_add_pipeline(kernq_client *client, const kernq_pipeline *pipeline,
                                  kernq_pipeline_id *added, kernq_error *err);

typedef struct {
    void *data;
    size_t size_bytes;
} kernq_reply;

/* Sends any request of docs/protocol.md, as one msgpack map without `ref`, and blocks for its
 * reply. A refusal is an error, retryable or not. It is resent after a lost connection, so use
 * the calls above for jobs. On success, release the reply with kernq_reply_free. */
KERNQ_API bool kernq_request(kernq_client *client, const void *request, size_t size_bytes,
                             kernq_reply *reply, kernq_error *err);

KERNQ_API void kernq_reply_free(kernq_reply *reply); /* Leaves it empty, and accepts that. */

#ifdef __cplusplus
}
#endif
