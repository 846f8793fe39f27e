#include "common/clock.h"
#include "tests/support/testing.h"
#include "tools/cli/times.h"

#define NOW_US (1798891200 * KQ_SECOND) /* 2027-01-02 12:00 UTC, which is 14:00 here */

TEST(times_are_read_as_people_write_them)
{
    static const struct {
        const char *text;
        double seconds_ago;
    } cases[] = {
        {"90s", 90},
        {"1.5h", 5400},
        {"10 min ago", 600},
        {"13:59", 60},
        {"9:00", 5 * 3600},
        {"15:00", 23 * 3600},
        {"2027-01-02", 14 * 3600},
        {"2027-01-02 13:59:59.5", 0.5},
        {"2027-01-02T11:00:00Z", 3600},
        {"2027-01-02 12:00+01:00", 3600},
        {"2027-01-03 14:00", -86400},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        kq_error err;
        int64_t wall_us;
        assert_ok(kq_parse_time(cases[i].text, NOW_US, &wall_us, &err), err);
        assert_int_equal(NOW_US - wall_us, (int64_t)(cases[i].seconds_ago * KQ_SECOND));
    }
}

TEST(ambiguous_and_impossible_times_are_refused)
{
    static const char *const texts[] = {"", "10", "01/02/2027", "2027-02-30", "25:00", "5w", "now"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        kq_error err;
        assert_refused(kq_parse_time(texts[i], NOW_US, &(int64_t){0}, &err), err, KQ_ERR_INVALID,
                       "expected a time such as");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_as_people_write_them),
        cmocka_unit_test(ambiguous_and_impossible_times_are_refused),
    };
    g_setenv("TZ", "EET-2", true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
