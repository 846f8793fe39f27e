#include "worker/watch.h"

#include <glib.h>

void kq_watch_blame(kq_watch *watch, const char *cause, bool overran)
{
    if (watch->first_lease) {
        watch->blame = (kq_blame){.session = watch->session,
                                  .grant = watch->grant,
                                  .first_lease = watch->first_lease,
                                  .last_lease = watch->last_lease,
                                  .job = watch->alone || overran ? watch->oldest_job : 0};
        g_strlcpy(watch->cause, cause, sizeof watch->cause);
    }
    watch->opened = false;
    watch->first_lease = 0;
    watch->limit_ms = 0;
    watch->failure.code = KQ_OK;
}
