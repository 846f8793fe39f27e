#include "common/status.h"

#include <glib.h>

#include "common/limits.h"
#include "common/spelling.h"

static const char *const names[KQ_STATUS_COUNT + 1] = {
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

bool kq_status_parse(kq_bytes name, kq_status *status, kq_error *err)
{
    g_autofree char *word = g_strndup(name.data, MIN(name.size, KQ_MAX_NAME_BYTES));
    *status = kq_status_from_name(name);
    return *status != KQ_UNKNOWN || kq_refuse_name(word, names + KQ_QUEUED, KQ_ERR_INVALID, err);
}
