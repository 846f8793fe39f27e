/* A replay is a row of cues that needs nothing else to run. A journal or a bundle gives them, and
 * the player or a new bundle takes them. */
#pragma once

#include "common/record.h"
#include "journal/event.h"

#define KQ_MAX_CUED_VERSIONS 64

/* The numbers are part of the bundle's format. */
typedef enum {
    KQ_CUE_VERSION = 1,
    KQ_CUE_PLATFORM,
    KQ_CUE_FORGET, /* all versions so far */
    KQ_CUE_JOB,
    KQ_CUE_END,
    KQ_CUE_TYPE_END,
} kq_cue_type;

typedef struct {
    uint64_t number;
    kq_bytes definition;
    kq_bytes weights;
} kq_version_cue;

typedef struct {
    uint64_t number;
    kq_bytes text;
} kq_platform_cue;

/* The state that a job starts from. */
typedef enum {
    KQ_START_CONTINUED, /* what the last job in its slot left, or none */
    KQ_START_INITIAL,
    KQ_START_GIVEN,
    KQ_START_SNAPSHOT, /* given, and the same as when continued unless the replay has strayed */
} kq_start;

typedef struct {
    uint64_t id;
    uint64_t version;
    uint64_t platform; /* 0 if no worker lived to report on it */
    uint64_t status;   /* done or failed */
    int64_t wall_us;   /* of its outcome */
    uint64_t seed;
    uint64_t timeout_ms;
    kq_bytes dims;
    kq_bytes inputs;
    kq_bytes outputs;
    kq_bytes error;
    kq_bytes obstacle; /* if present, why it cannot run; it then has no data */

    kq_bytes stream;
    bool is_prelude; /* it runs only to bring the state up to a chosen job */
    uint64_t slot;   /* holds its state. They count from 1, and a new one is the next number */
    uint64_t start;
    kq_bytes state;
    uint64_t state_before;
    uint64_t state_after;

    bool is_stored; /* only inside the reader: `inputs` and `outputs` are yet to be loaded */
    kq_payload stored_inputs;
    kq_payload stored_outputs;
} kq_job_cue;

typedef struct {
    kq_cue_type type;
    double progress; /* of its source, from 0 to 1 */
    union {
        kq_version_cue version;
        kq_platform_cue platform;
        kq_job_cue job;
    };
} kq_cue;

/* The fields of a type of cue. Numbers are held to what the player relies on. */
kq_schema kq_cue_schema(kq_cue_type type);

/* A cue's bytes last as long as the call. Failing with KQ_OK asks for no more cues. */
typedef struct {
    bool (*take)(const kq_cue *cue, void *data, kq_error *err);
    void *data;
} kq_cue_sink;

/* Gives all its cues, the last of which is KQ_CUE_END. Fails if the sink does. */
typedef struct {
    bool (*give)(const void *data, kq_cue_sink sink, kq_error *err);
    const void *data;
} kq_cue_source;
