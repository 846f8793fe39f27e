#include "tools/replay/verdict.h"

#include <glib.h>
#include <inttypes.h>

static bool outranks(const kq_lead *lead, uint64_t id)
{
    return lead->job == 0 || id < lead->job;
}

/* Says whether the job became the lead. */
static bool KQ_PRINTF(3) offer(kq_lead *lead, uint64_t id, const char *format, ...)
{
    if (!outranks(lead, id))
        return false;
    *lead = (kq_lead){.job = id};
    va_list args;
    va_start(args, format);
    g_vsnprintf(lead->message, sizeof lead->message, format, args);
    va_end(args);
    return true;
}

void kq_replay_skip(kq_replay_report *report, uint64_t id, kq_bytes reason)
{
    report->skipped++;
    offer(&report->first_skipped, id, "%.*s", KQ_TEXT(reason));
}

static void judge_failure(kq_replay_report *report, uint64_t id, kq_bytes was, kq_bytes is)
{
    if (was.data && is.data) {
        report->failed_again++;
        offer(&report->first_failure, id, "%.*s", KQ_TEXT(is));
        return;
    }
    report->different++;
    if (is.data)
        offer(&report->first_difference, id, "it was done, and now fails: %.*s", KQ_TEXT(is));
    else
        offer(&report->first_difference, id, "it is now done, but had failed: %.*s", KQ_TEXT(was));
}

static void note_not_finite(kq_replay_report *report, uint64_t id, const kq_ending *replayed)
{
    if (!outranks(&report->first_not_finite, id))
        return;
    const kq_port *output = kq_find_not_finite(&replayed->layout->outputs, replayed->outputs);
    const kq_port *port = output || !replayed->next_state
                              ? output
                              : kq_find_not_finite(&replayed->layout->state, replayed->next_state);
    if (port)
        offer(&report->first_not_finite, id, "%s %s holds NaN or Inf",
              output ? "the output" : "the next state", port->name);
}

static void note_movement(kq_replay_report *report, uint64_t id, const kq_gap *gap)
{
    report->changed++;
    report->largest_error = MAX(report->largest_error, gap->largest_error);
    report->largest_relative_error =
        MAX(report->largest_relative_error, gap->largest_relative_error);
    kq_moved_job moved = {id, gap->largest_error, gap->largest_relative_error};
    for (kq_moved_job *held = report->worst; held < report->worst + KQ_WORST_JOBS; held++) {
        if (held->job && held->error >= moved.error)
            continue;
        kq_moved_job displaced = *held;
        *held = moved;
        moved = displaced;
    }
}

static void note_outputs_differ(kq_replay_report *report, uint64_t id, const kq_gap *gap)
{
    kq_lead *lead = &report->first_difference;
    if (!outranks(lead, id))
        return;
    g_autofree char *words = kq_gap_describe(gap);
    offer(lead, id, "%s", words);
    g_strlcpy(lead->output, gap->name, sizeof lead->output);
    lead->element = gap->element;
    lead->error = gap->largest_error;
}

static void note_state_differs(kq_replay_report *report, uint64_t id, const kq_ending *recorded,
                               const kq_ending *replayed)
{
    bool is_before = replayed->state_before != recorded->state_before;
    offer(&report->first_difference, id,
          "its stream's state %s it had the digest %016" PRIx64 ", and now has %016" PRIx64,
          is_before ? "before" : "after",
          is_before ? recorded->state_before : recorded->state_after,
          is_before ? replayed->state_before : replayed->state_after);
}

void kq_replay_judge(kq_replay_report *report, const kq_terms *terms, const kq_ending *recorded,
                     const kq_ending *replayed)
{
    if (outranks(&report->first_replayed, terms->id))
        report->first_replayed.job = terms->id;
    report->foreign += terms->is_foreign;
    if (recorded->failure.data || replayed->failure.data) {
        judge_failure(report, terms->id, recorded->failure, replayed->failure);
        return;
    }
    note_not_finite(report, terms->id, replayed);
    kq_gap gap = kq_gap_between(&recorded->layout->outputs, recorded->outputs,
                                &replayed->layout->outputs, replayed->outputs, terms->tolerance);
    bool state_differs =
        terms->compares_state && (replayed->state_before != recorded->state_before ||
                                  replayed->state_after != recorded->state_after);
    if (gap.changed)
        note_movement(report, terms->id, &gap);
    if (gap.exceeding) {
        report->different++;
        note_outputs_differ(report, terms->id, &gap);
    } else if (state_differs && !terms->tolerance) {
        report->different++;
        note_state_differs(report, terms->id, recorded, replayed);
    } else if (gap.changed || state_differs || terms->is_foreign) {
        report->close++;
    } else {
        report->identical++;
    }
}
