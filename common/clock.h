/* Time, in microseconds everywhere. */
#pragma once

#include <glib.h>
#include <stdint.h>

#define KQ_MS ((int64_t)1000)
#define KQ_SECOND ((int64_t)1000000)
#define KQ_NEVER INT64_MAX

/* Never jumps, and is shared by the processes of one host. */
static inline int64_t kq_clock_us(void)
{
    return g_get_monotonic_time();
}

/* Since 1970. For people only: nothing is decided by it. */
static inline int64_t kq_wall_us(void)
{
    return g_get_real_time();
}

/* The timeout that makes poll() return at `deadline_us` or just after. */
static inline int kq_poll_timeout_ms(int64_t deadline_us)
{
    if (deadline_us == KQ_NEVER)
        return -1;
    int64_t left_ms = (deadline_us - kq_clock_us() + KQ_MS - 1) / KQ_MS;
    return (int)CLAMP(left_ms, 0, G_MAXINT);
}
