/* Moments as people type them. */
#pragma once

#include <stdint.h>

#include "common/error.h"

/* Takes ISO 8601 ("2027-01-02", "2027-01-02 14:05", "2027-01-02T14:05:30.5Z"), the last time that
 * a clock showed "14:05", or a span before `now_us` ("90s", "10m", "2h", "3d"). Without a zone it
 * is local time. Both times count from 1970. */
bool kq_parse_time(const char *text, int64_t now_us, int64_t *wall_us, kq_error *err);

bool kq_parse_span(const char *text, int64_t *span_us); /* false if it is not one */
