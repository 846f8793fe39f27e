/* Compares one job's replay with its record, and sums the verdicts up. */
#pragma once

#include "common/status.h"
#include "tools/replay/gap.h"

enum {
    KQ_WORST_JOBS = 5,
    KQ_REPORT_TEXT_BYTES = sizeof(kq_error),
};

/* The job of the lowest id that showed something; 0 if none did. */
typedef struct {
    uint64_t job;
    char message[KQ_REPORT_TEXT_BYTES];
    char output[KQ_REPORT_TEXT_BYTES]; /* empty unless it is about one element */
    uint64_t element;
    double error;
} kq_lead;

typedef struct {
    uint64_t job;
    double error; /* the largest of its outputs */
    double relative_error;
} kq_moved_job;

/* It holds no pointers, so processes can share it. Starts as {0}. */
typedef struct {
    uint64_t identical; /* each replayed job is one of these four */
    uint64_t close;
    uint64_t different;
    uint64_t failed_again;
    uint64_t skipped;

    uint64_t changed; /* jobs with other bits in their outputs */
    double largest_error;
    double largest_relative_error;
    kq_moved_job worst[KQ_WORST_JOBS];

    kq_lead first_replayed;
    kq_lead first_difference;
    kq_lead first_failure;
    kq_lead first_not_finite;
    kq_lead first_skipped;

    uint64_t foreign;                             /* jobs that were recorded on another platform */
    char recorded_platform[KQ_REPORT_TEXT_BYTES]; /* these two of the first */
    char replay_platform[KQ_REPORT_TEXT_BYTES];
    char device[KQ_REPORT_TEXT_BYTES];
    char stray_crash[KQ_REPORT_TEXT_BYTES]; /* of a batch whose jobs then each passed alone */
} kq_replay_report;

static inline uint64_t kq_replayed_count(const kq_replay_report *report)
{
    return report->identical + report->close + report->different + report->failed_again;
}

/* How a job ended, in the record or in the replay. */
typedef struct {
    kq_bytes failure; /* present unless it was done */
    const kq_layout *layout;
    const void *outputs;
    const void *next_state; /* may be NULL */
    uint64_t state_before;
    uint64_t state_after;
} kq_ending;

typedef struct {
    uint64_t id;
    bool is_foreign;
    bool compares_state;           /* by its digests */
    const kq_tolerance *tolerance; /* NULL if the bits must match */
} kq_terms;

void kq_replay_judge(kq_replay_report *report, const kq_terms *terms, const kq_ending *recorded,
                     const kq_ending *replayed);

void kq_replay_skip(kq_replay_report *report, uint64_t id, kq_bytes reason);
