/* Memory that a replay shares with the child processes that do its work. Whenever one dies, this
 * tells how far it came, what killed it, and where the next one goes on. */
#pragma once

#include "tools/replay/verdict.h"
#include "worker/watch.h"

enum {
    KQ_MAX_CRASHES = 1024
};

typedef struct {
    kq_watch watch;
    _Atomic double progress; /* from 0 to 1 */

    /* Jobs are numbered from 1 in the order of their cues. */
    kq_replay_report report; /* of the jobs up to `settled` */
    uint64_t settled;
    uint64_t reached;
    uint64_t solo_until; /* a batch crashed, so jobs run alone up to here */

    struct {
        uint64_t id; /* 0 unless a job is running alone */
        bool is_judged;
        bool had_failed;
    } alone;

    uint64_t crashed[KQ_MAX_CRASHES]; /* the ids of jobs that end the process */
    size_t crash_count;

    /* Of an inspection. */
    struct {
        size_t number; /* from 1; 0 between runs */
        char op[KQ_REPORT_TEXT_BYTES];
        char run[KQ_REPORT_TEXT_BYTES]; /* empty for the job as it was replayed */
    } step;
    int notes_fd; /* a JSON object a line: rows of the table of steps, and findings */
} kq_logbook;
