#include "broker/core/health.h"

#include "broker/core/fit.h"

static bool has_work(const kq_core *core)
{
    GHashTableIter iterator;
    const kq_route *route;
    g_hash_table_iter_init(&iterator, core->routes);
    while (g_hash_table_iter_next(&iterator, (void **)&route, NULL))
        if (!route->queue->paused)
            return true;
    return core->totals.counts[KQ_RUNNING] > 0;
}

static bool has_ready_worker(const kq_core *core)
{
    for (guint i = 0; i < core->workers->len; i++)
        if (kq_worker_is_ready(core, core->workers->pdata[i]))
            return true;
    return false;
}

void kq_health_tick(kq_core *core)
{
    if (!has_work(core))
        core->progress_us = core->now_us;
}

char *kq_health_problem(const kq_core *core)
{
    int64_t stalled_us = core->now_us - core->progress_us;
    if (!has_ready_worker(core))
        return g_strdup("no worker is ready");
    if (stalled_us <= core->options.stall_us || !has_work(core))
        return NULL;
    return g_strdup_printf("there is work, but no worker has finished a batch for %.1f s",
                           (double)stalled_us / KQ_SECOND);
}
