#include "broker/core/rope.h"
#include "tests/support/testing.h"

enum {
    OWNER_BYTES = 8 << 20,
    LONG_BYTES = 100000
};

static GBytes *noise(void)
{
    uint32_t *words = g_malloc(OWNER_BYTES);
    for (uint32_t i = 0; i < OWNER_BYTES / sizeof *words; i++)
        words[i] = i * 2654435761U;
    return g_bytes_new_take(words, OWNER_BYTES);
}

static kq_bytes part_of(GBytes *owner, size_t offset, size_t size)
{
    return (kq_bytes){(const char *)g_bytes_get_data(owner, NULL) + offset, size};
}

static void assert_joins_to(const GPtrArray *pieces, const kq_buffer *expected)
{
    size_t offset = 0;
    for (guint i = 0; i < pieces->len; i++) {
        size_t size;
        const void *data = g_bytes_get_data(pieces->pdata[i], &size);
        assert_in_range(size, 1, expected->size - offset);
        assert_memory_equal(data, expected->data + offset, size);
        offset += size;
    }
    assert_int_equal(offset, expected->size);
}

static void neighbours_become_one_piece_without_a_copy(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) owner = noise();
    kq_rope rope = {0};
    for (size_t i = 0; i < 100; i++)
        kq_rope_share(&rope, owner, part_of(owner, 7 + i * 1000, 1000));
    g_autoptr(GPtrArray) pieces = kq_rope_finish(&rope);
    assert_int_equal(pieces->len, 1);
    assert_ptr_equal(g_bytes_get_data(pieces->pdata[0], NULL), part_of(owner, 7, 0).data);
    assert_int_equal(g_bytes_get_size(pieces->pdata[0]), 100000);
    assert_null(kq_rope_finish(&rope));
}

static void one_that_may_linger_copies_a_small_part_of_a_large_owner(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) owner = noise();
    for (size_t size = OWNER_BYTES / 8; size <= OWNER_BYTES; size *= 2) {
        kq_rope rope = {.may_linger = true};
        kq_bytes part = part_of(owner, 0, size);
        kq_rope_share(&rope, owner, part);
        g_autoptr(GPtrArray) pieces = kq_rope_finish(&rope);
        const void *data = g_bytes_get_data(pieces->pdata[0], NULL);
        assert_int_equal(data == part.data, size >= OWNER_BYTES / 4);
        assert_memory_equal(data, part.data, size);
    }
}

static void any_mixture_keeps_its_order_in_few_pieces(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) owner = noise();
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    kq_rope rope = {.expected_size = 5000};
    kq_buffer expected = {0};
    for (int i = 0; i < 400; i++) {
        size_t size = g_rand_boolean(dice) ? LONG_BYTES : g_rand_int_range(dice, 1, 99);
        kq_bytes bytes = part_of(owner, g_rand_int_range(dice, 0, OWNER_BYTES - LONG_BYTES), size);
        int way = g_rand_int_range(dice, 0, 4);
        if (way < 2)
            kq_rope_share(&rope, owner, bytes);
        else
            memcpy(kq_rope_extend(&rope, size), bytes.data, size);
        if (way == 3)
            kq_rope_retract(&rope, size);
        else
            kq_buffer_append(&expected, bytes.data, size);
        assert_int_equal(rope.size, expected.size);
    }
    g_autoptr(GPtrArray) pieces = kq_rope_finish(&rope);
    assert_in_range(pieces->len, 2, 40);
    assert_joins_to(pieces, &expected);
    kq_buffer_free(&expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neighbours_become_one_piece_without_a_copy),
        cmocka_unit_test(one_that_may_linger_copies_a_small_part_of_a_large_owner),
        cmocka_unit_test(any_mixture_keeps_its_order_in_few_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
