/* The examples that `kernq bench` knows by name, and how it runs each unless told otherwise. */
#pragma once

#include <stdint.h>

#include "common/error.h"

typedef struct {
    const char *name;
    const char *dim;    /* as for --dim; may be NULL */
    const char *values; /* as for --values; may be NULL */
    double tolerance;   /* between the CPU's result and any device's */
} kq_workload;

const kq_workload *kq_workload_find(const char *name, kq_error *err);

/* The path of its pipeline file, among the examples installed with this program. For g_free. */
char *kq_workload_pipeline_path(const kq_workload *workload, const char *program, kq_error *err);
