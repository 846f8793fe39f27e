#include "journal/index.h"
#include "tests/support/testing.h"

enum {
    KEY_COUNT = 300
};

typedef struct {
    char text[8];
} name;

static name name_of(int number)
{
    name key;
    g_snprintf(key.text, sizeof key.text, "%c%03d", 'a' + number / 100, number);
    return key;
}

static kq_index *open_index(const char *dir)
{
    kq_error err;
    kq_index *index = kq_index_open(dir, &err);
    assert_ok(index, err);
    return index;
}

static void write_frozen(kq_index *index)
{
    kq_error err;
    assert_ok(kq_index_write(index, &err), err);
    kq_index_thaw(index);
}

static void collect(kq_bytes key G_GNUC_UNUSED, kq_bytes value, void *values)
{
    kq_buffer_append(values, value.data, value.size);
}

/* The model holds 0 for a key that is absent. */
static void assert_matches(kq_index *index, const uint64_t *model)
{
    for (int number = 0; number < KEY_COUNT; number++) {
        uint64_t value = 0;
        assert_int_equal(kq_index_get(index, kq_text(name_of(number).text), &value, sizeof value),
                         model[number] != 0);
        assert_int_equal(value, model[number]);
    }
    kq_buffer page = {0};
    size_t seen = 0;
    kq_index_scan(index, kq_text("b"), kq_text(name_of(150).text), 20, collect, &page);
    for (int number = 151; number < 200 && seen < 20; number++)
        if (model[number])
            assert_int_equal(kq_id_at(kq_buffer_bytes(&page), seen++), model[number]);
    assert_int_equal(kq_id_count(kq_buffer_bytes(&page)), seen);
    kq_buffer_free(&page);
}

static void change_at_random(kq_index *index, uint64_t *model, GRand *random)
{
    for (int change = 0; change < 60; change++) {
        int number = g_rand_int_range(random, 0, KEY_COUNT);
        name key = name_of(number);
        if (change % 3 == 0) {
            model[number] = 0;
            kq_index_remove(index, kq_text(key.text));
        } else if (change % 3 == 1) {
            model[number] = 1 + (uint64_t)g_rand_int(random);
            kq_index_put(index, kq_text(key.text), &model[number], sizeof *model);
        } else {
            model[number]++;
            ++*(uint64_t *)kq_index_edit(index, kq_text(key.text), sizeof *model);
        }
    }
    assert_matches(index, model);
}

static void it_acts_as_one_map_and_reopens_at_its_last_write(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint64_t model[KEY_COUNT] = {0};
    uint64_t written[KEY_COUNT] = {0};
    kq_index *index = open_index(*state);
    for (int round = 1; round <= 30; round++) {
        change_at_random(index, model, random);
        memcpy(written, model, sizeof model);
        kq_index_freeze(index);
        change_at_random(index, model, random);
        write_frozen(index);
        assert_matches(index, model);
        if (round % 5)
            continue;
        kq_index_close(index);
        index = open_index(*state);
        memcpy(model, written, sizeof model);
        assert_matches(index, model);
    }
    kq_index_close(index);
}

static void a_flipped_bit_is_never_served(void **state)
{
    kq_error err;
    char value[] = "a value to find";
    kq_index *index = open_index(*state);
    kq_index_put(index, kq_text("key"), value, sizeof value);
    kq_index_freeze(index);
    write_frozen(index);
    kq_index_close(index);

    g_autofree char *path = g_build_filename(*state, "index.mdb", NULL);
    index = open_index(*state);
    kq_test_flip_bit(path, kq_text(value));
    assert_false(kq_index_get(index, kq_text("key"), value, sizeof value));
    assert_refused(kq_index_check(index, &err), err, KQ_ERR_CORRUPT, "index.mdb");
    kq_index_close(index);
    assert_refused(kq_index_open(*state, &err), err, KQ_ERR_CORRUPT, "index.mdb");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(it_acts_as_one_map_and_reopens_at_its_last_write),
        folder_test(a_flipped_bit_is_never_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
