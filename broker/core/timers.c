#include "broker/core/timers.h"

#include "broker/core/model.h"

static int compare(const void *left, const void *right, void *data G_GNUC_UNUSED)
{
    const kq_timer *a = left;
    const kq_timer *b = right;
    if (a->at_us != b->at_us)
        return a->at_us < b->at_us ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

void kq_timer_set(kq_core *core, kq_timer *timer, int64_t at_us)
{
    kq_timer_cancel(timer);
    if (at_us == KQ_NEVER)
        return;
    timer->at_us = at_us;
    timer->order = ++core->timer_count;
    timer->place = g_sequence_insert_sorted(core->timers, timer, compare, NULL);
}

void kq_timer_cancel(kq_timer *timer)
{
    g_clear_pointer(&timer->place, g_sequence_remove);
}

static kq_timer *earliest(const kq_core *core)
{
    GSequenceIter *first = g_sequence_get_begin_iter(core->timers);
    return g_sequence_iter_is_end(first) ? NULL : g_sequence_get(first);
}

int64_t kq_timers_next_us(const kq_core *core)
{
    const kq_timer *timer = earliest(core);
    return timer ? timer->at_us : KQ_NEVER;
}

bool kq_timers_fire_one(kq_core *core)
{
    kq_timer *timer = earliest(core);
    if (!timer || timer->at_us > core->now_us)
        return false;
    kq_timer_cancel(timer);
    timer->fire(core, timer->data);
    return true;
}
