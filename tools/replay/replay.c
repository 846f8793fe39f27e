#include "tools/replay/replay.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "common/clock.h"
#include "tools/replay/isolation.h"
#include "tools/replay/notes.h"
#include "tools/replay/player.h"

static bool run_part(kq_replay_part *part, const kq_replay_options *options, kq_logbook *logbook,
                     kq_error *err)
{
    logbook->watch.first_lease = 0;
    logbook->watch.limit_ms = 0;
    logbook->alone.id = 0;
    return options->in_process ? part(options, logbook, err)
                               : kq_run_isolated(part, options, logbook, err);
}

static void blame_lone_job(kq_logbook *logbook, const char *cause)
{
    kq_ending recorded = {.failure = kq_text(logbook->alone.had_failed ? "" : NULL)};
    if (logbook->alone.is_judged)
        kq_replay_judge(&logbook->report, &(kq_terms){logbook->alone.id}, &recorded,
                        &(kq_ending){.failure = kq_text(cause)});
    logbook->crashed[logbook->crash_count++] = logbook->alone.id;
    logbook->settled = logbook->reached;
    *logbook->report.stray_crash = '\0';
}

/* A crash that is no one job's yet has the jobs since the last settled one run alone. */
static void note_death(kq_logbook *logbook, const char *cause)
{
    if (logbook->alone.id) {
        blame_lone_job(logbook, cause);
        return;
    }
    logbook->solo_until = MAX(logbook->solo_until, logbook->reached);
    g_strlcpy(logbook->report.stray_crash, cause, sizeof logbook->report.stray_crash);
}

static bool judge_all(const kq_replay_options *options, kq_logbook *logbook, kq_error *err)
{
    for (size_t deaths = 0; deaths < KQ_MAX_CRASHES; deaths++) {
        if (run_part(kq_play_all, options, logbook, err))
            return true;
        if (options->in_process || err->code != KQ_ERR_DEVICE || !logbook->watch.first_lease)
            return false;
        note_death(logbook, err->message);
    }
    return kq_fail(err, KQ_ERR_TOO_LARGE, "gave up after %d crashes; select fewer jobs",
                   KQ_MAX_CRASHES);
}

/* 0 if there is nothing to look into. */
static uint64_t choose_subject(const kq_replay_options *options, const kq_replay_report *report)
{
    uint64_t failure = report->first_failure.job;
    uint64_t not_finite = report->first_not_finite.job;
    if (report->first_difference.job)
        return report->first_difference.job;
    if (failure && not_finite)
        return MIN(failure, not_finite);
    if (failure || not_finite)
        return failure ? failure : not_finite;
    if (!kq_replay_wants_inspection(options))
        return 0;
    return report->worst[0].job ? report->worst[0].job : report->first_replayed.job;
}

static void note_crash(const kq_logbook *logbook, const char *cause)
{
    size_t step = logbook->step.number;
    const char *run = logbook->step.run;
    kq_note_finding(logbook->notes_fd, "crash", step, step ? logbook->step.op : NULL,
                    "does not finish%s%s: %s", *run ? " in " : "", run, cause);
}

static json_t *inspect(kq_replay_options options, kq_logbook *logbook, uint64_t id, kq_error *err)
{
    options.reader.selection = (kq_selection){.first_id = id, .last_id = id};
    logbook->notes_fd = kq_notes_open(err);
    if (logbook->notes_fd < 0)
        return NULL;
    bool ok = run_part(kq_play_to_inspect, &options, logbook, err);
    if (!ok && err->code == KQ_ERR_DEVICE) {
        note_crash(logbook, err->message);
    } else if (!ok && !kq_replay_wants_inspection(&options)) {
        kq_note_finding(logbook->notes_fd, "unavailable", 0, NULL, "it cannot be inspected: %s",
                        err->message);
    } else if (!ok) {
        json_decref(kq_notes_collect(logbook->notes_fd));
        kq_error_prefix(err, "job %" PRIu64, id);
        return NULL;
    }
    json_t *notes = kq_notes_collect(logbook->notes_fd);
    json_object_set_new(notes, "job", json_integer((json_int_t)id));
    return notes;
}

bool kq_replay(const kq_replay_options *options, kq_replay_result *result, kq_error *err)
{
    kq_logbook *logbook =
        mmap(NULL, sizeof *logbook, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (logbook == MAP_FAILED)
        return kq_fail_errno(err, "share memory");
    int64_t start_us = kq_clock_us();
    bool ok = judge_all(options, logbook, err);
    *result = (kq_replay_result){logbook->report, (double)(kq_clock_us() - start_us) / KQ_SECOND};
    uint64_t subject = ok ? choose_subject(options, &result->report) : 0;
    if (subject) {
        result->inspection = inspect(*options, logbook, subject, err);
        ok = result->inspection != NULL;
    }
    munmap(logbook, sizeof *logbook);
    return ok;
}
