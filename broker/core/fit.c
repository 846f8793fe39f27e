#include "broker/core/fit.h"

#include "broker/core/catalog.h"

bool kq_worker_is_ready(const kq_core *core, const kq_worker *worker)
{
    return worker->executor && worker->supervisor && worker->session >= worker->newest_session &&
           !worker->draining && worker->aside_until_us <= core->now_us;
}

kq_fit *kq_worker_fit(kq_core *core, kq_worker *worker, const kq_version *version)
{
    if (worker->fits->len <= version->number)
        g_array_set_size(worker->fits, version->number + 1);
    kq_fit *fit = &g_array_index(worker->fits, kq_fit, version->number);
    if (fit->platform || fit->reason)
        return fit;
    kq_error err;
    g_autofree char *platform = kq_pipeline_platform(version->pipeline, worker->description, &err);
    if (platform)
        fit->platform = kq_platform_ensure(core, platform);
    else
        fit->reason = g_strdup(err.message);
    return fit;
}

void kq_worker_forget_fits(kq_worker *worker)
{
    for (guint i = 0; i < worker->fits->len; i++)
        g_free(g_array_index(worker->fits, kq_fit, i).reason);
    g_array_set_size(worker->fits, 0);
}

static bool has_platform(kq_core *core, kq_worker *worker, const kq_route *route)
{
    if (route->owner && route->owner != worker)
        return false;
    uint64_t platform = kq_worker_fit(core, worker, route->version)->platform;
    return platform && (!route->platform || route->platform == platform);
}

/* A job that fits nowhere goes anywhere, to fail there with the bytes needed and available. */
static bool has_room(kq_core *core, const kq_worker *worker, const kq_route *route)
{
    if (worker->memory_bytes >= route->least_bytes)
        return true;
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *other = core->workers->pdata[i];
        if (kq_worker_is_ready(core, other) && other->memory_bytes >= route->least_bytes &&
            has_platform(core, other, route))
            return false;
    }
    return true;
}

static bool is_able(kq_core *core, kq_worker *worker, const kq_route *route)
{
    return has_platform(core, worker, route) && has_room(core, worker, route);
}

size_t kq_route_worker_count(kq_core *core, const kq_route *route)
{
    size_t count = 0;
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *worker = core->workers->pdata[i];
        count += worker->id != route->avoid && kq_worker_is_ready(core, worker) &&
                 is_able(core, worker, route);
    }
    return count;
}

bool kq_worker_serves(kq_core *core, kq_worker *worker, const kq_route *route)
{
    return is_able(core, worker, route) &&
           (worker->id != route->avoid || kq_route_worker_count(core, route) == 0);
}

char *kq_route_obstacle(kq_core *core, const kq_route *route)
{
    bool any_ready = false;
    const char *reason = NULL;
    for (guint i = 0; i < core->workers->len; i++) {
        kq_worker *worker = core->workers->pdata[i];
        if (!kq_worker_is_ready(core, worker))
            continue;
        if (is_able(core, worker, route))
            return NULL;
        any_ready = true;
        reason = reason ? reason : kq_worker_fit(core, worker, route->version)->reason;
    }
    if (!any_ready || route->owner)
        return g_strdup("no worker is ready");
    if (reason && !route->platform)
        return g_strdup_printf("no worker can run it: %s", reason);
    return g_strdup_printf("no worker has the platform that can rebuild the stream's state (%s); "
                           "start one, or accept another with `kernq streams adopt`",
                           (const char *)kq_numbered(core->platforms, route->platform));
}
