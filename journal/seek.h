/* Finds events with no index. Ids and times rise with the address, so bisecting the blocks lands on
 * or near an event, and a search outwards from there does the rest. */
#pragma once

#include "journal/journal.h"

/* Where something lies, as seen from one event. */
typedef enum {
    KQ_SIDE_UNKNOWN,
    KQ_SIDE_EARLIER,
    KQ_SIDE_LATER, /* or at that very event */
} kq_side;

typedef struct {
    kq_side (*point)(const kq_event *event, uint64_t target);
    uint64_t target;
    kq_side guess; /* for a long run of events that tell nothing */
} kq_compass;

/* The last block that the compass puts before its target, or else the first block. */
bool kq_journal_bisect(kq_journal *journal, kq_compass compass, uint64_t *block, kq_error *err);

/* Visits blocks ever further from the `hints`, until `visit` stops it or there are none left. */
bool kq_journal_search(kq_journal *journal, const uint64_t *hints, size_t hint_count,
                       kq_event_filter filter, kq_error *err);

/* A block at or before the job's acceptance. */
bool kq_journal_find_acceptance(kq_journal *journal, uint64_t id, uint64_t *block, kq_error *err);

/* The address of a job's outcome. If it has none, that is 0 and `status` says why. */
bool kq_journal_find_outcome(kq_journal *journal, uint64_t id, kq_address *address,
                             kq_status *status, kq_error *err);
