/* The differences that no deterministic pipeline can be made to show from end to end. */
#include "tests/support/testing.h"
#include "tools/replay/verdict.h"

#include <math.h>

static kq_port ports[] = {{"a", KQ_FLOAT32, {0}, 0, 4}, {"b", KQ_FLOAT32, {1, {2}}, 4, 8}};
static const kq_layout LAYOUT = {.outputs = {ports, 2, 12}};
static const float OUTPUTS[] = {NAN, 1, 2};
static const kq_ending RECORDED = {
    .layout = &LAYOUT, .outputs = OUTPUTS, .state_before = 1, .state_after = 2};

static kq_replay_report judge_one(kq_terms terms, kq_ending replayed)
{
    kq_replay_report report = {0};
    kq_replay_judge(&report, &terms, &RECORDED, &replayed);
    return report;
}

static void assert_differs(kq_ending replayed, const char *words)
{
    kq_replay_report report = judge_one((kq_terms){7, .compares_state = true}, replayed);
    assert_int_equal(report.different, 1);
    assert_int_equal(report.first_difference.job, 7);
    assert_contains(report.first_difference.message, words);
}

static kq_gap gap_to(const float *actual, const kq_tolerance *tolerance)
{
    return kq_gap_between(&LAYOUT.outputs, OUTPUTS, &LAYOUT.outputs, actual, tolerance);
}

TEST(equal_outputs_do_not_hide_a_different_state)
{
    kq_ending replayed = RECORDED;
    assert_int_equal(judge_one((kq_terms){7, .compares_state = true}, replayed).identical, 1);
    replayed.state_after = 3;
    assert_differs(replayed, "state after it");
    replayed.state_before = 3;
    assert_differs(replayed, "state before it");
}

TEST(a_job_that_now_fails_differs)
{
    assert_differs((kq_ending){.failure = kq_text("no")}, "now fails: no");
}

TEST(the_gap_names_the_first_element_past_the_tolerance)
{
    kq_gap gap = gap_to((float[]){NAN, 1.25F, 2.5F}, &(kq_tolerance){0.25, 0.1});
    assert_string_equal(gap.name, "b");
    assert_int_equal(gap.element, 1);
    assert_int_equal(gap.changed, 2);
    assert_int_equal(gap.exceeding, 1);
    assert_true(gap.largest_error == 0.5 && gap.largest_relative_error == 0.25);
}

TEST(no_tolerance_lets_a_nan_or_an_infinity_pass)
{
    const kq_tolerance any = {1e300, 1e300};
    assert_int_equal(gap_to((float[]){0, NAN, INFINITY}, &any).exceeding, 3);
    assert_int_equal(gap_to((float[]){-NAN, 1, 2}, &any).exceeding, 0);
    assert_int_equal(gap_to((float[]){-NAN, 1, 2}, NULL).exceeding, 1);
}

TEST(every_float_dtype_shows_its_infinities)
{
    kq_error err;
    for (kq_dtype dtype = KQ_FLOAT16; dtype <= KQ_FLOAT64; dtype++) {
        char packed[16];
        size_t size = kq_dtype_size(dtype);
        kq_port port = {"x", dtype, {1, {2}}, 0, 2 * size};
        assert_ok(kq_number_store(-65000, dtype, packed, &err), err);
        assert_ok(kq_number_store(65000, dtype, packed + size, &err), err);
        assert_null(kq_find_not_finite(&(kq_ports){&port, 1}, packed));
        assert_ok(kq_number_store(-INFINITY, dtype, packed + size, &err), err);
        assert_ptr_equal(kq_find_not_finite(&(kq_ports){&port, 1}, packed), &port);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_outputs_do_not_hide_a_different_state),
        cmocka_unit_test(a_job_that_now_fails_differs),
        cmocka_unit_test(the_gap_names_the_first_element_past_the_tolerance),
        cmocka_unit_test(no_tolerance_lets_a_nan_or_an_infinity_pass),
        cmocka_unit_test(every_float_dtype_shows_its_infinities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
