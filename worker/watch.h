/* Memory that a supervisor shares with its executor. The executor keeps it saying what is on the
 * device, so that the supervisor knows whom to blame when it dies without a word. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "common/work.h"
#include "worker/gauges.h"

typedef struct {
    /* The supervisor sets these before it starts an executor. */
    uint64_t worker;
    uint64_t session;
    kq_blame blame; /* for the last executor's death; `cause` is below */
    char cause[sizeof(kq_error)];

    /* The executor sets these. */
    kq_gpu_uuid gpu; /* before `opened` */
    atomic_bool opened;
    _Atomic int64_t deadline_us; /* it is to be killed if this passes */
    _Atomic uint64_t grant;
    _Atomic uint64_t first_lease; /* 0 when nothing is on the device */
    _Atomic uint64_t last_lease;
    _Atomic uint64_t oldest_job; /* if the oldest launch has only one */
    atomic_bool alone;           /* nothing else is on the device */
    _Atomic uint64_t limit_ms;   /* the run limit behind the deadline, if one is */
    kq_error failure;            /* its last words, if it has any */
} kq_watch;

/* After the executor's death: turns what it left into the blame that its successor reports, and
 * readies the watch for that one. */
void kq_watch_blame(kq_watch *watch, const char *cause, bool overran);
