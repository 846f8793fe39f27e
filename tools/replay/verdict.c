#include "tools/replay/verdict.h"

#include <inttypes.h>
#include <math.h>

#include "tools/replay/catalog.h"

double kq_worse_error(double a, double b)
{
    return isnan(a) || a > b ? a : b;
}

static void compare_port(const kq_port *port, const char *expected, const char *actual,
                         kq_output_gap *gap)
{
    size_t element_bytes = kq_dtype_size(port->dtype);
    for (size_t at = port->offset; at < port->offset + port->size; at += element_bytes) {
        if (memcmp(expected + at, actual + at, element_bytes) == 0)
            continue;
        kq_number was = kq_number_load(port->dtype, expected + at);
        kq_number is = kq_number_load(port->dtype, actual + at);
        if (!gap->port)
            *gap = (kq_output_gap){port, (at - port->offset) / element_bytes, was, is, 0};
        if (!isnan(was) || !isnan(is))
            gap->largest_error = kq_worse_error(gap->largest_error, (double)fabsl(is - was));
    }
}

kq_output_gap kq_output_gap_of(const kq_ports *ports, const void *expected, const void *actual)
{
    kq_output_gap gap = {0};
    for (size_t i = 0; i < ports->count; i++)
        compare_port(&ports->ports[i], expected, actual, &gap);
    return gap;
}

static char *describe(const kq_replay_record *record, const kq_task *task, const kq_output_gap *gap)
{
    if (task->failure)
        return g_strdup_printf("it was done, and now fails: %s", task->failure);
    if (gap->port)
        return g_strdup_printf("element %zu of output %s was %.17Lg, and is now %.17Lg",
                               gap->element, gap->port->name, gap->expected, gap->actual);
    bool is_before = task->state_before != record->state_before;
    return g_strdup_printf(
        "its stream's state %s it had the digest %016" PRIx64 ", and now has %016" PRIx64,
        is_before ? "before" : "after", is_before ? record->state_before : record->state_after,
        is_before ? task->state_before : task->state_after);
}

static bool is_identical(const kq_replay_record *record, const kq_task *task,
                         const kq_layout *layout)
{
    bool states_match = !task->state || (task->state_before == record->state_before &&
                                         task->state_after == record->state_after);
    return !task->failure && states_match &&
           kq_digest((kq_bytes){task->outputs, layout->outputs.size}) == record->outputs.digest;
}

bool kq_replay_judge(kq_replay_report *report, kq_journal *journal, const kq_replay_record *record,
                     const kq_task *task, const kq_layout *layout, kq_error *err)
{
    if (record->role == KQ_REPLAY_PRELUDE)
        return true;
    report->replayed++;
    if (record->role == KQ_REPLAY_FOREIGN) {
        report->not_comparable++;
    } else if (is_identical(record, task, layout)) {
        report->identical++;
        return true;
    } else if (report->different++ > 0 && report->first_job < record->id) {
        return true;
    }

    g_autofree void *recorded = kq_replay_load_payload(journal, &record->outputs, err);
    if (!recorded)
        return kq_fail_in(err, "the outputs of job %" PRIu64, record->id);
    kq_output_gap gap = task->failure ? (kq_output_gap){.largest_error = NAN}
                                      : kq_output_gap_of(&layout->outputs, recorded, task->outputs);
    if (record->role == KQ_REPLAY_FOREIGN) {
        report->largest_error = kq_worse_error(report->largest_error, gap.largest_error);
        return true;
    }
    g_free(report->first_output);
    g_free(report->first_difference);
    report->first_job = record->id;
    report->first_output = gap.port ? g_strdup(gap.port->name) : NULL;
    report->first_difference = describe(record, task, &gap);
    return true;
}
