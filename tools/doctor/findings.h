/* The checks of `kernq doctor`. Each appends to a JSON array of findings, which have "check",
 * "verdict", "found" and, unless all is well, "advice". */
#pragma once

#include <jansson.h>

#include "common/error.h"

typedef enum {
    KQ_FINE,
    KQ_WARNING, /* kernq works, but worse than it could */
    KQ_PROBLEM,
} kq_severity;

void kq_find(json_t *findings, const char *check, kq_severity severity, const char *advice,
             const char *format, ...) KQ_PRINTF(5);
bool kq_findings_have_problem(const json_t *findings);

void kq_check_devices(json_t *findings); /* those of --device, each of which it opens */
void kq_check_storage(json_t *findings, const char *dir);
