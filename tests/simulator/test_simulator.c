/* KERNQ_SEED is the first seed and KERNQ_SEEDS their number, for a longer run or a known failure.
 */
#include "common/log.h"
#include "common/process.h"
#include "tests/simulator/world.h"
#include "tests/support/testing.h"

static uint32_t setting(const char *name, uint32_t fallback)
{
    const char *text = g_getenv(name);
    return text ? (uint32_t)g_ascii_strtoull(text, NULL, 10) : fallback;
}

static void promises_hold_through_every_mishap(void **state)
{
    enum {
        CHECKPOINTING_EVERY = 16
    }; /* those runs wait for a real disk */
    uint32_t first = setting("KERNQ_SEED", 1);
    uint32_t end = first + setting("KERNQ_SEEDS", 300);
    for (uint32_t seed = first; seed < end; seed++) {
        sim_options options = {seed, .index_dir = seed % CHECKPOINTING_EVERY ? NULL : *state};
        kq_error err;
        assert_ok(sim_run(&options, &err), err);
        if (options.index_dir)
            kq_index_delete(options.index_dir);
    }
}

TEST(a_broker_that_answers_before_its_commit_is_caught)
{
    kq_error err = {0};
    uint32_t seed = 1;
    while (seed < 200 && sim_run(&(sim_options){seed, .lying_disk = true}, &err))
        seed++;
    assert_int_equal(err.code, KQ_ERR_CORRUPT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(promises_hold_through_every_mishap),
        cmocka_unit_test(a_broker_that_answers_before_its_commit_is_caught),
    };
    kq_log_setup("simulator", setting("KERNQ_SEEDS", 0) == 1 ? KQ_INFO : KQ_SILENT);
    kq_keep_freed_memory();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
