#include "common/status.h"

#include <glib.h>

#include "common/limits.h"
#include "common/spelling.h"

static const char *const names[KQ_ERASED + 1] = {
    [KQ_UNKNOWN] = "unknown", [KQ_QUEUED] = "queued", [KQ_RUNNING] = "running",
    [KQ_DONE] = "done",       [KQ_FAILED] = "failed", [KQ_CANCELLED] = "cancelled",
    [KQ_EXPIRED] = "expired", [KQ_PRUNED] = "pruned", [KQ_ERASED] = "erased",
};

const char *kq_status_name(kq_status status)
{
    return names[status];
}

kq_status kq_status_from_name(kq_bytes name)
{
    for (int status = KQ_QUEUED; status <= KQ_ERASED; status++)
        if (kq_bytes_is(name, names[status]))
            return (kq_status)status;
    return KQ_UNKNOWN;
}

bool kq_status_parse(kq_bytes name, kq_status *status, kq_error *err)
{
    g_autofree char *word = g_strndup(name.data, MIN(name.size, KQ_MAX_NAME_BYTES));
    *status = kq_status_from_name(name);
    const char *known[KQ_STATUS_COUNT] = {0};
    memcpy(known, names + KQ_QUEUED, (KQ_STATUS_COUNT - KQ_QUEUED) * sizeof *known);
    return kq_status_is_present(*status) || kq_refuse_name(word, known, KQ_ERR_INVALID, err);
}
