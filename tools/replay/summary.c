#include "tools/replay/summary.h"

#include <inttypes.h>

#include "tools/cli/print.h"

static const kq_column step_columns[] = {
    {"step", "step", KQ_CELL_NUMBER},
    {"op", "op"},
    {"name", "name"},
    {"dtype", "dtype"},
    {"shape", "shape"},
    {"min", "min", KQ_CELL_NUMBER},
    {"max", "max", KQ_CELL_NUMBER},
    {"mean", "mean", KQ_CELL_NUMBER},
    {"nan", "nan", KQ_CELL_NUMBER},
    {"inf", "inf", KQ_CELL_NUMBER},
    {"us", "time_us", KQ_CELL_NUMBER},
    {"error", "error", KQ_CELL_NUMBER},
    {0},
};

static const kq_column worst_columns[] = {
    {"worst jobs", "job", KQ_CELL_NUMBER},
    {"error", "error", KQ_CELL_NUMBER},
    {"relative error", "relative_error", KQ_CELL_NUMBER},
    {0},
};

static json_t *json_of_error(double error)
{
    return kq_json_of_number(error, false);
}

static json_t *json_of_worst(const kq_replay_report *report)
{
    json_t *rows = json_array();
    for (const kq_moved_job *job = report->worst; job < report->worst + KQ_WORST_JOBS; job++)
        if (job->job)
            json_array_append_new(rows,
                                  json_pack("{s:I, s:o, s:o}", "job", (json_int_t)job->job, "error",
                                            json_of_error(job->error), "relative_error",
                                            json_of_error(job->relative_error)));
    return rows;
}

/* --- JSON ----------------------------------------------------------------------------------- */

static void put_count(json_t *json, const char *key, uint64_t count)
{
    json_object_set_new(json, key, json_integer((json_int_t)count));
}

static void put_text(json_t *json, const char *key, const char *text)
{
    if (*text)
        json_object_set_new(json, key, kq_json_of_text(text));
}

static void put_lead(json_t *json, const char *key, const kq_lead *lead)
{
    if (!lead->job)
        return;
    json_t *fields = json_object();
    put_count(fields, "job", lead->job);
    put_text(fields, "message", lead->message);
    if (*lead->output) {
        put_text(fields, "output", lead->output);
        put_count(fields, "element", lead->element);
        json_object_set_new(fields, "error", json_of_error(lead->error));
    }
    json_object_set_new(json, key, fields);
}

static void put_other_platform(json_t *json, const kq_replay_report *report)
{
    json_t *fields = json_object();
    put_count(fields, "jobs", report->foreign);
    put_text(fields, "recorded", report->recorded_platform);
    put_text(fields, "here", report->replay_platform);
    json_object_set_new(json, "other_platform", fields);
}

void kq_summary_print_json(const kq_replay_options *options, const kq_replay_result *result)
{
    const kq_replay_report *report = &result->report;
    json_auto_t *json = json_object();
    put_count(json, "replayed", kq_replayed_count(report));
    put_count(json, "identical", report->identical);
    put_count(json, "different", report->different);
    put_count(json, "close", report->close);
    put_count(json, "failed_again", report->failed_again);
    put_count(json, "skipped", report->skipped);
    put_count(json, "changed", report->changed);
    json_object_set_new(json, "largest_error", json_of_error(report->largest_error));
    json_object_set_new(json, "largest_relative_error",
                        json_of_error(report->largest_relative_error));
    json_object_set_new(json, "worst", json_of_worst(report));
    json_object_set_new(json, "seconds", json_real(result->seconds));
    put_text(json, "device", report->device);
    put_text(json, "stray_crash", report->stray_crash);
    put_lead(json, "first_difference", &report->first_difference);
    put_lead(json, "first_failure", &report->first_failure);
    put_lead(json, "first_not_finite", &report->first_not_finite);
    put_lead(json, "first_skipped", &report->first_skipped);
    if (report->foreign)
        put_other_platform(json, report);
    if (result->inspection) {
        json_t *inspection = json_copy(result->inspection);
        if (!kq_replay_wants_inspection(options))
            json_object_del(inspection, "steps");
        json_object_set_new(json, "inspection", inspection);
    }
    kq_print_rounded_json(json);
}

/* --- Text ----------------------------------------------------------------------------------- */

static void print_counts(const kq_replay_report *report)
{
    g_autoptr(GString) line = g_string_new(NULL);
    if (report->identical || report->foreign == 0)
        g_string_append_printf(line, "%" PRIu64 " identical, ", report->identical);
    if (report->close || report->foreign)
        g_string_append_printf(line, "%" PRIu64 " within the tolerance, ", report->close);
    g_string_append_printf(line, "%" PRIu64 " different", report->different);
    if (report->failed_again)
        g_string_append_printf(line, ", %" PRIu64 " failed again", report->failed_again);
    if (report->skipped)
        g_string_append_printf(line, ", %" PRIu64 " skipped", report->skipped);
    kq_print_line("%s", line->str);
}

static void print_platforms(const kq_replay_options *options, const kq_replay_report *report)
{
    kq_print_line("%" PRIu64 " ran on another platform, and are held to --atol %g and --rtol %g",
                  report->foreign, options->tolerance.absolute, options->tolerance.relative);
    kq_print_line("  recorded on: %s", report->recorded_platform);
    kq_print_line("  replayed on: %s", report->replay_platform);
}

static void print_movement(const kq_replay_report *report)
{
    json_auto_t *worst = json_of_worst(report);
    kq_print_line("%" PRIu64
                  " changed; the largest error is %.3g, and the largest relative one %.3g",
                  report->changed, report->largest_error, report->largest_relative_error);
    if (report->changed > 1)
        kq_print_table(worst_columns, worst);
}

static void print_lead(const kq_lead *lead, const char *claim)
{
    if (lead->job)
        kq_print_line("job %" PRIu64 " is the first %s: %s", lead->job, claim, lead->message);
}

static size_t count_files(const json_t *rows)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        count += json_object_get(json_array_get(rows, i), "file") != NULL;
    return count;
}

static void print_inspection(const kq_replay_options *options, const json_t *inspection)
{
    json_int_t job = json_integer_value(json_object_get(inspection, "job"));
    const json_t *rows = json_object_get(inspection, "steps");
    const json_t *findings = json_object_get(inspection, "findings");
    if (options->shows_steps) {
        kq_print_line("the steps of job %lld:", job);
        kq_print_table(step_columns, rows);
    }
    if (options->dump_dir)
        kq_print_line("saved %zu tensors of job %lld in %s", count_files(rows), job,
                      options->dump_dir);
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        const char *message = json_string_value(json_object_get(finding, "message"));
        const char *op = json_string_value(json_object_get(finding, "op"));
        json_int_t step = json_integer_value(json_object_get(finding, "step"));
        if (op)
            kq_print_line("job %lld: step %lld (%s) %s", job, step, op, message);
        else
            kq_print_line("job %lld: %s", job, message);
    }
}

void kq_summary_print_text(const kq_replay_options *options, const kq_replay_result *result)
{
    const kq_replay_report *report = &result->report;
    uint64_t count = kq_replayed_count(report);
    if (count + report->skipped == 0) {
        kq_print_line("there are no done jobs to replay");
        return;
    }
    kq_print_line("replayed %" PRIu64 " job%s on %s in %.2f s", count, count == 1 ? "" : "s",
                  report->device, result->seconds);
    print_counts(report);
    if (report->foreign)
        print_platforms(options, report);
    if (report->changed)
        print_movement(report);
    print_lead(&report->first_skipped, "to be skipped");
    print_lead(&report->first_failure, "to fail again");
    print_lead(&report->first_not_finite, "that is not finite");
    if (result->inspection)
        print_inspection(options, result->inspection);
}
