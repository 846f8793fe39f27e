/* Compares one job's replay with its record. */
#pragma once

#include "journal/journal.h"
#include "tools/replay/replay.h"

typedef enum {
    KQ_REPLAY_EXACT,   /* it ran on this platform, so every bit must match */
    KQ_REPLAY_FOREIGN, /* it ran on another */
    KQ_REPLAY_PRELUDE, /* it runs only to bring a stream's state up to a chosen job */
} kq_replay_role;

typedef struct {
    uint64_t id;
    kq_replay_role role;
    kq_payload outputs;
    uint64_t state_before;
    uint64_t state_after;
} kq_replay_record;

/* Counts the job in the report. Fails only if the recorded outputs are needed and damaged. */
bool kq_replay_judge(kq_replay_report *report, kq_journal *journal, const kq_replay_record *record,
                     const kq_task *task, const kq_layout *layout, kq_error *err);

typedef struct {
    const kq_port *port; /* NULL if all bytes are equal */
    size_t element;      /* the first of that port to differ */
    kq_number expected;
    kq_number actual;
    double largest_error; /* over all ports; NaN if only one side has a NaN */
} kq_output_gap;

/* Compares two sets of packed outputs. */
kq_output_gap kq_output_gap_of(const kq_ports *ports, const void *expected, const void *actual);

/* The greater of two errors, where NaN is the greatest. */
double kq_worse_error(double a, double b);
