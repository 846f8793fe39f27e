/* Takes the place of kernels/device.c at link time: a device that is quick to start, finishes when
 * chance says, and misbehaves as each job's input tells it to. */
#pragma once

#include <glib.h>

#include "kernels/device.h"

/* The low bits of a job's one input. */
typedef enum {
    SIM_BEHAVES,
    SIM_FAILS,        /* cleanly, as with a result that is not finite */
    SIM_CRASHES,      /* and takes the executor with it */
    SIM_KILLS_WORKER, /* and the supervisor too */
    SIM_CONDUCT_COUNT,
} sim_conduct;

static inline sim_conduct sim_conduct_of(uint64_t input)
{
    return (sim_conduct)(input % SIM_CONDUCT_COUNT);
}

/* What a job gives, which is also its stream's next state. */
static inline uint64_t sim_compute(uint64_t input, uint64_t seed, uint64_t state)
{
    return (state * 31 + input) * 0x9e3779b97f4a7c15 + seed;
}

kq_device *sim_device_new(GRand *random);
bool sim_device_killed_worker(const kq_device *device);
