#include "tools/replay/cue.h"

#include "common/limits.h"
#include "kernels/pipeline.h"

/* The order of the fields is the bundle's format. A new field goes last. */
#define FIELD(cue, member, ...) KQ_NAMED_FIELD(#member, kq_cue, cue.member, __VA_ARGS__)

static const kq_field version_fields[] = {
    FIELD(version, number, KQ_UINT),
    FIELD(version, definition, KQ_BINARY),
    FIELD(version, weights, KQ_BINARY),
};

static const kq_field platform_fields[] = {
    FIELD(platform, number, KQ_UINT),
    FIELD(platform, text, KQ_STRING),
};

static const kq_field job_fields[] = {
    FIELD(job, id, KQ_UINT, .min = 1, .max = INT64_MAX),
    FIELD(job, version, KQ_UINT),
    FIELD(job, platform, KQ_UINT),
    FIELD(job, status, KQ_UINT, .min = KQ_DONE, .max = KQ_FAILED),
    FIELD(job, wall_us, KQ_INT),
    FIELD(job, seed, KQ_UINT),
    FIELD(job, timeout_ms, KQ_UINT),
    FIELD(job, dims, KQ_BINARY, .max = sizeof(kq_dims)),
    FIELD(job, inputs, KQ_BINARY),
    FIELD(job, outputs, KQ_BINARY),
    FIELD(job, error, KQ_STRING),
    FIELD(job, obstacle, KQ_STRING),
    FIELD(job, stream, KQ_STRING, .max = KQ_MAX_LABEL_BYTES),
    FIELD(job, is_prelude, KQ_FLAG),
    FIELD(job, slot, KQ_UINT),
    FIELD(job, start, KQ_UINT, .max = KQ_START_SNAPSHOT),
    FIELD(job, state, KQ_BINARY),
    FIELD(job, state_before, KQ_UINT),
    FIELD(job, state_after, KQ_UINT),
};

kq_schema kq_cue_schema(kq_cue_type type)
{
    static const kq_schema schemas[KQ_CUE_TYPE_END] = {
        [KQ_CUE_VERSION] = KQ_SCHEMA_OF(version_fields),
        [KQ_CUE_PLATFORM] = KQ_SCHEMA_OF(platform_fields),
        [KQ_CUE_JOB] = KQ_SCHEMA_OF(job_fields),
    };
    return schemas[type];
}
