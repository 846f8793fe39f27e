/* A job's inputs as a request gives them, apart from any pipeline. */
#pragma once

#include "broker/requests/pattern.h"

/* Bytes if there is a pattern, and else a map. */
typedef struct {
    const kq_value *map; /* may be NULL if every input has a default */
    kq_pattern *pattern;
    kq_bytes data;
} kq_job_source;

/* Equal for equal inputs, however they were encoded and whatever version they are meant for. */
bool kq_job_source_fingerprint(const kq_job_source *source, uint64_t *fingerprint, kq_error *err);

/* A value of the map that names another job's output. */
typedef struct {
    uint64_t job;
    kq_bytes output;
} kq_reference;

bool kq_value_is_reference(const kq_value *value);
bool kq_value_reference(const kq_value *value, kq_reference *reference, kq_error *err);
