/* Where a job stands. The numbers are part of the journal's format. */
#pragma once

#include "common/bytes.h"
#include "common/error.h"

typedef enum {
    KQ_UNKNOWN,
    KQ_QUEUED,
    KQ_RUNNING,
    KQ_DONE,
    KQ_FAILED,
    KQ_CANCELLED,
    KQ_EXPIRED,
    KQ_STATUS_COUNT,
    KQ_PRUNED = KQ_STATUS_COUNT, /* these two are for jobs that are no longer there */
    KQ_ERASED,
} kq_status;

const char *kq_status_name(kq_status status);
kq_status kq_status_from_name(kq_bytes name); /* KQ_UNKNOWN for any other word */
bool kq_status_parse(kq_bytes name, kq_status *status, kq_error *err); /* refuses any other */

static inline bool kq_status_is_present(kq_status status)
{
    return status != KQ_UNKNOWN && status < KQ_STATUS_COUNT;
}

static inline bool kq_status_is_pending(kq_status status)
{
    return status == KQ_QUEUED || status == KQ_RUNNING;
}
