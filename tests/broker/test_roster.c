#include "broker/core/roster.h"
#include "tests/support/testing.h"

enum {
    IDS = 500
};

/* Far apart and close together, and beyond 32 bits. */
static uint64_t id_of(size_t place)
{
    return place < IDS / 2 ? place + 1 : (uint64_t)place << 33;
}

static void check(kq_roster *roster, kq_job *const *expected)
{
    g_autoptr(GPtrArray) listed = kq_roster_list(roster);
    size_t count = 0;
    for (size_t place = 0; place < IDS; place++) {
        assert_ptr_equal(kq_roster_find(roster, id_of(place)), expected[place]);
        if (!expected[place])
            continue;
        assert_true(count < listed->len);
        assert_ptr_equal(listed->pdata[count++], expected[place]);
    }
    assert_int_equal(listed->len, count);
    assert_int_equal(roster->count, count);
}

static void it_agrees_with_an_array_and_keeps_no_empty_page(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    kq_job *expected[IDS] = {0};
    kq_roster roster;
    kq_roster_init(&roster);
    for (size_t step = 1; step < 4 * IDS; step++) {
        size_t place = g_rand_int_range(random, 0, IDS);
        expected[place] = expected[place] ? NULL : GSIZE_TO_POINTER(step);
        if (expected[place])
            kq_roster_add(&roster, id_of(place), expected[place]);
        else
            kq_roster_remove(&roster, id_of(place));
        check(&roster, expected);
    }
    for (size_t place = 0; place < IDS; place++)
        if (g_steal_pointer(&expected[place]))
            kq_roster_remove(&roster, id_of(place));
    check(&roster, expected);
    assert_int_equal(g_hash_table_size(roster.pages), 0);
    kq_roster_clear(&roster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_an_array_and_keeps_no_empty_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
