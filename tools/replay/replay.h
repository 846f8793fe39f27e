/* Runs a journal's done jobs again and compares what comes out with what was recorded. It only
 * reads the folder, so it is safe beside a live broker. */
#pragma once

#include "kernels/device.h"

typedef struct {
    const char *dir;
    uint64_t job;       /* only this one, unless 0 */
    const char *stream; /* only streams of this name, unless NULL */

    /* Opened when the first job is found. `cpu_if_recorded_so` swaps in the CPU if that job ran on
     * one. */
    kq_device_options device;
    bool cpu_if_recorded_so;

    size_t max_states; /* of streams, kept on the device; 0 picks a default */
} kq_replay_options;

typedef struct {
    uint64_t replayed; /* the sum of the next three */
    uint64_t identical;
    uint64_t different;
    uint64_t not_comparable; /* recorded on another platform */
    uint64_t skipped;        /* this device cannot run them */

    uint64_t first_job; /* the lowest id among the different */
    char *first_output; /* NULL if it failed or only its state differs */
    char *first_difference;

    double largest_error;    /* among the not comparable; absolute, and NaN if one of them failed */
    char *recorded_platform; /* these two of the first that was not comparable */
    char *replay_platform;

    char *skip_reason; /* of the first that was skipped */
    char *device;      /* NULL if no job needed one */
} kq_replay_report;

/* Differences are in the report, and are not a failure. Clear the report either way. */
bool kq_replay(const kq_replay_options *options, kq_replay_report *report, kq_error *err);
void kq_replay_report_clear(kq_replay_report *report);
