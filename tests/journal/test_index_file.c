#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "journal/index_file.h"
#include "tests/support/testing.h"

enum {
    ENTRY_COUNT = 50000,
    ROOM_BYTES = 1100000 /* for the intent and some slices, but not for all */
};

static kq_index_file *open_file(const char *dir)
{
    kq_error err;
    kq_index_file *file = kq_index_file_open(dir, KQ_OPEN_CREATE, &err);
    assert_ok(file, err);
    return file;
}

/* Each key is its own value. */
static bool write_numbers(kq_index_file *file, kq_error *err)
{
    g_autofree uint64_t *keys = g_new(uint64_t, ENTRY_COUNT);
    g_autofree kq_entry *entries = g_new(kq_entry, ENTRY_COUNT);
    g_autofree const kq_entry **ordered = g_new(const kq_entry *, ENTRY_COUNT);
    for (uint64_t i = 0; i < ENTRY_COUNT; i++) {
        keys[i] = GUINT64_TO_BE(i + 1);
        entries[i].key = entries[i].value = (kq_bytes){&keys[i], sizeof keys[i]};
        ordered[i] = &entries[i];
    }
    return kq_index_file_write(file, ordered, ENTRY_COUNT, err);
}

static void interrupt_a_write(const char *dir)
{
    kq_error err;
    struct rlimit usual;
    kq_index_file *file = open_file(dir);
    (void)signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ROOM_BYTES, usual.rlim_max});
    bool is_written = write_numbers(file, &err);
    setrlimit(RLIMIT_FSIZE, &usual);
    kq_index_file_close(file);
    assert_false(is_written);
}

static bool count_entry(const kq_entry *entry, void *count)
{
    assert_true(kq_bytes_equal(entry->key, entry->value));
    ++*(size_t *)count;
    return true;
}

static void a_large_write_that_was_cut_short_is_completed(void **dir)
{
    kq_error err;
    size_t count = 0;
    interrupt_a_write(*dir);
    assert_refused(kq_index_file_open(*dir, KQ_OPEN_READ, &err), err, KQ_ERR_CORRUPT, "incomplete");

    kq_index_file *file = open_file(*dir);
    assert_ok(kq_index_file_walk(file, (kq_bytes){"", 1}, count_entry, &count, &err), err);
    assert_int_equal(count, ENTRY_COUNT);
    kq_index_file_close(file);
}

static void without_its_intent_it_is_damage(void **dir)
{
    kq_error err;
    g_autofree char *intent = g_build_filename(*dir, "index.intent", NULL);
    interrupt_a_write(*dir);
    assert_int_equal(unlink(intent), 0);
    assert_refused(kq_index_file_open(*dir, KQ_OPEN_CREATE, &err), err, KQ_ERR_CORRUPT,
                   "incomplete");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_large_write_that_was_cut_short_is_completed),
        folder_test(without_its_intent_it_is_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
