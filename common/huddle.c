#include "common/huddle.h"

#include <glib.h>
#include <sched.h>
#include <sys/prctl.h>

#include "common/clock.h"

#define SHORT_WAIT_US 2000
#define CROWDED_US 150       /* a yield that takes longer shows that others need the CPU */
#define EXCUSED_US KQ_SECOND /* of pauses at a time, since every host has its hiccups */
#define LONGEST_PAUSE_US (10 * KQ_SECOND)
#define ZMQ_THREAD_NAME "ZMQbg/IO"

enum {
    PROOF_WAITS = 16,   /* fewer may be a lull in heavy traffic, or stray jobs */
    LONG_WAIT_COST = 8, /* in short ones; one hiccup does not end a huddle that has lasted */
    PAUSE_FACTOR = 100, /* times what the slow yield cost */
    ANY_CPU = -1
};

static _Thread_local struct {
    bool is_allowed;
    unsigned short_waits;
    int64_t resume_us;
} self;

void kq_huddle_allow(bool is_allowed)
{
    self.is_allowed = is_allowed;
}

static bool is_huddling(void)
{
    return self.is_allowed && self.short_waits >= PROOF_WAITS && kq_clock_us() >= self.resume_us;
}

static bool yield_briefly(void)
{
    int64_t start_us = kq_clock_us();
    sched_yield();
    int64_t now_us = kq_clock_us();
    if (now_us - start_us < CROWDED_US)
        return true;
    int64_t pause_us = MIN(PAUSE_FACTOR * (now_us - start_us), LONGEST_PAUSE_US);
    self.resume_us = MAX(self.resume_us, now_us - EXCUSED_US) + pause_us;
    return false;
}

void kq_huddle_wait(kq_waiter *wait, void *data, int64_t deadline_us)
{
    int64_t start_us = kq_clock_us();
    int64_t sleep_us = is_huddling() ? MIN(start_us + SHORT_WAIT_US, deadline_us) : start_us;
    bool has_news = false;
    while (!has_news && kq_clock_us() < sleep_us && yield_briefly())
        has_news = wait(data, 0);
    if (!has_news)
        has_news = wait(data, deadline_us);
    if (!self.is_allowed)
        self.short_waits = 0;
    else if (kq_clock_us() - start_us >= SHORT_WAIT_US)
        self.short_waits -= MIN(self.short_waits, LONG_WAIT_COST);
    else if (has_news)
        self.short_waits = MIN(self.short_waits + 1, 2 * PROOF_WAITS);
}

typedef struct {
    zmq_pollitem_t *items;
    size_t count;
} item_list;

static bool poll_items(void *data, int64_t deadline_us)
{
    const item_list *list = data;
    return zmq_poll(list->items, (int)list->count, kq_poll_timeout_ms(deadline_us)) != 0;
}

void kq_huddle_poll(zmq_pollitem_t *items, size_t count, int64_t deadline_us)
{
    kq_huddle_wait(poll_items, &(item_list){items, count}, deadline_us);
}

/* A message that is dropped may be given back on any thread, and only ZeroMQ's own are moved. */
static void move_to(int cpu)
{
    static _Thread_local int home = ANY_CPU;
    static _Thread_local cpu_set_t anywhere;
    char name[16] = "";
    if (cpu == home || prctl(PR_GET_NAME, name) != 0 || !g_str_has_prefix(name, ZMQ_THREAD_NAME))
        return;
    if (home == ANY_CPU && sched_getaffinity(0, sizeof anywhere, &anywhere) != 0)
        return;
    cpu_set_t one;
    CPU_ZERO(&one);
    if (cpu != ANY_CPU)
        CPU_SET(cpu, &one);
    if (sched_setaffinity(0, sizeof one, cpu == ANY_CPU ? &anywhere : &one) == 0)
        home = cpu;
}

typedef struct {
    void (*give_back)(void *);
    void *owner;
    int cpu;
} loan;

static void end_loan(void *data G_GNUC_UNUSED, void *hint)
{
    g_autofree loan *terms = hint;
    terms->give_back(terms->owner);
    move_to(terms->cpu);
}

void kq_huddle_lend(zmq_msg_t *message, kq_bytes bytes, void (*give_back)(void *), void *owner)
{
    loan *terms = g_new(loan, 1);
    *terms = (loan){give_back, owner,
                    is_huddling() && bytes.size <= KQ_HUDDLE_BYTES ? sched_getcpu() : ANY_CPU};
    if (zmq_msg_init_data(message, (void *)bytes.data, bytes.size, end_loan, terms) != 0)
        g_error("out of memory");
}
