#include "common/log.h"
#include "common/process.h"
#include "tests/fuzz/targets.h"
#include "tests/support/testing.h"

enum {
    MUTANTS = 1500
};

static GByteArray *mutate(GBytes *seed, GRand *random)
{
    static const uint8_t extremes[] = {0, 1, '9', 0x7f, 0x80, 0xc0, 0xcf, 0xdd, 0xff};
    GByteArray *bytes = g_bytes_unref_to_array(g_bytes_ref(seed));
    for (int edits = g_rand_int_range(random, 1, 4); edits > 0 && bytes->len > 0; edits--) {
        guint at = g_rand_int_range(random, 0, (int)bytes->len);
        int kind = g_rand_int_range(random, 0, 10);
        if (kind < 4)
            bytes->data[at] ^= 1 << g_rand_int_range(random, 0, 8);
        else if (kind < 8)
            bytes->data[at] = extremes[g_rand_int_range(random, 0, sizeof extremes)];
        else if (kind < 9)
            g_byte_array_remove_index(bytes, at);
        else
            g_byte_array_set_size(bytes, at);
    }
    return bytes;
}

/* From an allocation of its exact size, so that the sanitizer sees any read past it. */
static bool run_exactly(const kq_fuzz_target *target, const void *data, size_t size)
{
    g_autofree void *copy = g_memdup2(data, size);
    return target->run((kq_bytes){copy, size});
}

static void it_takes_its_seeds_and_survives_their_mutants(void **state)
{
    const kq_fuzz_target *target = *state;
    g_autoptr(GPtrArray) seeds = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    target->add_seeds(seeds);
    g_assert(seeds->len > 0);
    for (guint i = 0; i < seeds->len; i++)
        if (!run_exactly(target, g_bytes_get_data(seeds->pdata[i], NULL),
                         g_bytes_get_size(seeds->pdata[i])))
            fail_msg("seed %u is refused", i);
    int taken = 0;
    for (guint i = 0; i < MUTANTS; i++) {
        g_autoptr(GByteArray) mutant = mutate(seeds->pdata[i % seeds->len], random);
        taken += run_exactly(target, mutant->data, mutant->len);
    }
    assert_in_range(taken, 1, MUTANTS - 1);
}

int main(void)
{
    const kq_fuzz_target *const targets[] = {KQ_FUZZ_TARGETS};
    struct CMUnitTest tests[G_N_ELEMENTS(targets)];
    for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
        tests[i] =
            (struct CMUnitTest){targets[i]->name, it_takes_its_seeds_and_survives_their_mutants,
                                .initial_state = (void *)targets[i]};
    kq_log_setup("fuzzer", KQ_SILENT);
    kq_keep_freed_memory();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
