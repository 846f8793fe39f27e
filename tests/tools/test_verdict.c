/* The differences that no deterministic pipeline can be made to show from end to end. */
#include "journal/segments.h"
#include "tests/support/testing.h"
#include "tools/replay/verdict.h"

#include <math.h>

static kq_port ports[] = {{"a", KQ_FLOAT32, {0}, 0, 4}, {"b", KQ_FLOAT32, {1, {2}}, 4, 8}};
static const kq_layout LAYOUT = {.outputs = {ports, 2, 12}};
static float recorded[] = {NAN, 1, 2};

static kq_replay_report judge_one(const char *folder, kq_task task)
{
    kq_error err;
    kq_replay_report report = {0};
    kq_storage *storage = kq_segments_open_writable(folder, 1 << 20, &err);
    assert_ok(storage, err);
    kq_journal *journal = kq_journal_new(storage);
    kq_payload outputs = kq_journal_store(journal, (kq_bytes){recorded, sizeof recorded});
    kq_replay_record record = {7, KQ_REPLAY_EXACT, outputs, .state_before = 1, .state_after = 2};
    assert_ok(kq_replay_judge(&report, journal, &record, &task, &LAYOUT, &err), err);
    kq_journal_close(journal);
    return report;
}

static void assert_differs(const char *folder, kq_task task, const char *words)
{
    kq_replay_report report = judge_one(folder, task);
    assert_int_equal(report.different, 1);
    assert_int_equal(report.first_job, 7);
    assert_ok(report.first_difference, (kq_error){.message = "no description"});
    assert_contains(report.first_difference, words);
    kq_replay_report_clear(&report);
}

static void equal_outputs_do_not_hide_a_different_state(void **state)
{
    kq_task task = {.outputs = recorded, .state = *state, .state_before = 1, .state_after = 2};
    assert_int_equal(judge_one(*state, task).identical, 1);
    task.state_after = 3;
    assert_differs(*state, task, "state after it");
    task.state_before = 3;
    assert_differs(*state, task, "state before it");
}

static void a_job_that_now_fails_differs(void **state)
{
    assert_differs(*state, (kq_task){.outputs = recorded, .failure = "no"}, "now fails: no");
}

TEST(the_gap_names_the_first_element_and_lets_no_nan_pass)
{
    kq_output_gap gap = kq_output_gap_of(&LAYOUT.outputs, recorded, (float[]){NAN, 1, 2.5F});
    assert_ptr_equal(gap.port, &ports[1]);
    assert_int_equal(gap.element, 1);
    assert_true(gap.largest_error == 0.5);
    gap = kq_output_gap_of(&LAYOUT.outputs, recorded, (float[]){NAN, NAN, 9});
    assert_true(isnan(gap.largest_error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(equal_outputs_do_not_hide_a_different_state),
        folder_test(a_job_that_now_fails_differs),
        cmocka_unit_test(the_gap_names_the_first_element_and_lets_no_nan_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
