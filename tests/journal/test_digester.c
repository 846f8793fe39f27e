#include "common/digest.h"
#include "journal/digester.h"
#include "tests/support/testing.h"

enum {
    PAYLOADS = 3000,
    MAX_PAYLOAD_BYTES = 600,
    HEAD_START_US = 50000
};

/* Payloads of random sizes, one right after the other. */
typedef struct {
    kq_digester *digester;
    GBytes *memory;
    size_t sizes[PAYLOADS];
    kq_bytes payloads[PAYLOADS];
} row;

static int open_row(void **state)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    row *self = g_new(row, 1);
    size_t size = 0;
    for (size_t i = 0; i < PAYLOADS; i++) {
        self->sizes[i] = g_rand_int_range(dice, 1, MAX_PAYLOAD_BYTES);
        size += self->sizes[i];
    }
    self->memory = kq_test_noise(1, size);
    const uint8_t *data = g_bytes_get_data(self->memory, NULL);
    for (size_t i = 0; i < PAYLOADS; data += self->sizes[i++])
        self->payloads[i] = (kq_bytes){data, self->sizes[i]};
    self->digester = kq_digester_new();
    *state = self;
    return 0;
}

static int close_row(void **state)
{
    row *self = *state;
    kq_digester_free(self->digester);
    g_bytes_unref(self->memory);
    g_free(self);
    return 0;
}

static void check(const row *self, kq_bytes payload)
{
    assert_int_equal(kq_digester_take(self->digester, payload), kq_digest(payload));
}

static void check_all(const row *self)
{
    for (size_t i = 0; i < PAYLOADS; i++)
        check(self, self->payloads[i]);
}

static void digests_are_right_whichever_thread_is_ahead(void **state)
{
    const row *self = *state;
    for (gulong wait_us = 1; wait_us < HEAD_START_US; wait_us *= 2) {
        kq_digester_expect(self->digester, self->memory, self->sizes, PAYLOADS);
        if (wait_us > 1)
            g_usleep(wait_us);
        check_all(self);
    }
}

static void a_payload_of_another_size_or_place_gets_its_own_digest(void **state)
{
    const row *self = *state;
    kq_digester_expect(self->digester, self->memory, self->sizes, PAYLOADS);
    g_usleep(HEAD_START_US);
    for (size_t i = 0; i + 1 < PAYLOADS; i++) {
        kq_bytes expected = self->payloads[i];
        check(self, (kq_bytes){expected.data, expected.size + 1});
        check(self, kq_bytes_slice(expected, 1, expected.size));
        check(self, expected);
    }
    check_all(self);
}

static void sizes_may_fall_short_of_the_memory_or_pass_its_end(void **state)
{
    row *self = *state;
    kq_digester_expect(self->digester, self->memory, self->sizes, PAYLOADS / 2);
    g_usleep(HEAD_START_US);
    check_all(self);
    self->sizes[PAYLOADS - 1] = SIZE_MAX;
    kq_digester_expect(self->digester, self->memory, self->sizes, PAYLOADS);
    g_usleep(HEAD_START_US);
    check_all(self);
}

static void count_release(void *count)
{
    g_atomic_int_inc((int *)count);
}

static void all_memory_is_given_back(void **state)
{
    row *self = *state;
    int released = 0;
    for (int i = 0; i < 100; i++) {
        g_autoptr(GBytes) memory = g_bytes_new_with_free_func(
            self->payloads[0].data, g_bytes_get_size(self->memory), count_release, &released);
        kq_digester_expect(self->digester, memory, self->sizes, PAYLOADS);
    }
    g_clear_pointer(&self->digester, kq_digester_free);
    assert_int_equal(released, 100);
}

#define row_test(name) cmocka_unit_test_setup_teardown(name, open_row, close_row)

int main(void)
{
    const struct CMUnitTest tests[] = {
        row_test(digests_are_right_whichever_thread_is_ahead),
        row_test(a_payload_of_another_size_or_place_gets_its_own_digest),
        row_test(sizes_may_fall_short_of_the_memory_or_pass_its_end),
        row_test(all_memory_is_given_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
