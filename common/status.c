#include "common/status.h"

static const char *const names[KQ_STATUS_COUNT] = {
    [KQ_UNKNOWN] = "unknown", [KQ_QUEUED] = "queued", [KQ_RUNNING] = "running",
    [KQ_DONE] = "done",       [KQ_FAILED] = "failed", [KQ_CANCELLED] = "cancelled",
    [KQ_EXPIRED] = "expired",
};

const char *kq_status_name(kq_status status)
{
    return names[status];
}

kq_status kq_status_from_name(kq_bytes name)
{
    for (int status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++)
        if (kq_bytes_is(name, names[status]))
            return (kq_status)status;
    return KQ_UNKNOWN;
}
