#include "journal/journal.h"
#include "journal/segments.h"
#include "tests/support/testing.h"

#include <glib/gstdio.h>
#include <unistd.h>

enum {
    SMALL_SEGMENT_BYTES = 64 * 1024
};

static kq_journal *open_writable(const char *dir)
{
    kq_error err;
    kq_storage *storage = kq_segments_open_writable(dir, SMALL_SEGMENT_BYTES, &err);
    assert_ok(storage, err);
    return kq_journal_new(storage);
}

static kq_event add_job(kq_journal *journal, uint64_t id, size_t input_bytes)
{
    g_autoptr(GBytes) inputs = kq_test_noise(id, input_bytes);
    kq_event event = {KQ_EVENT_ACCEPTED, .time_us = 5,
                      .accepted = {.id = id, .priority = -3, .key = kq_text("a mark in the file")}};
    event.accepted.inputs =
        kq_journal_store(journal, (kq_bytes){g_bytes_get_data(inputs, NULL), input_bytes});
    kq_journal_append(journal, &event);
    return event;
}

static void sync_journal(kq_journal *journal)
{
    kq_error err;
    assert_ok(kq_journal_sync(journal, &err), err);
}

static void write_jobs(const char *dir, uint64_t count, size_t input_bytes)
{
    kq_journal *journal = open_writable(dir);
    for (uint64_t id = 1; id <= count; id++) {
        add_job(journal, id, input_bytes);
        sync_journal(journal);
    }
    kq_journal_close(journal);
}

typedef struct {
    kq_journal *journal;
    uint64_t count;
} reading;

static bool check_job(const kq_event *event, void *data, kq_error *err)
{
    reading *read = data;
    const kq_accepted_event *job = &event->accepted;
    assert_int_equal(job->id, ++read->count);
    assert_int_equal(job->priority, -3);
    assert_true(kq_bytes_is(job->key, "a mark in the file"));
    g_autoptr(GBytes) expected = kq_test_noise(job->id, job->inputs.size);
    g_autofree void *inputs = g_malloc(job->inputs.size);
    if (!kq_journal_load(read->journal, &job->inputs, inputs, err))
        return false;
    if (job->inputs.size)
        assert_memory_equal(inputs, g_bytes_get_data(expected, NULL), job->inputs.size);
    return true;
}

/* The number of jobs, or -1. */
static int64_t read_jobs(const char *dir, kq_error *err)
{
    reading read = {kq_journal_open(dir, err)};
    bool ok = read.journal && kq_journal_scan(read.journal, 0, check_job, &read, err);
    kq_journal_close(read.journal);
    return ok ? (int64_t)read.count : -1;
}

static void assert_damaged(const char *dir, const char *words)
{
    kq_error err;
    assert_refused(read_jobs(dir, &err) >= 0, err, KQ_ERR_CORRUPT, words);
}

static char *first_segment(const char *dir)
{
    return g_build_filename(dir, "journal", "00000000000001.mdb", NULL);
}

static void payloads_of_every_size_come_back_after_reopening(void **state)
{
    const size_t sizes[] = {
        0, 1, 2031, KQ_BLOCK_BYTES - 1, KQ_BLOCK_BYTES, 7, 3 * KQ_BLOCK_BYTES + 5, 9};
    kq_error err;
    kq_journal *journal = open_writable(*state);
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        add_job(journal, i + 1, sizes[i]);
    sync_journal(journal);
    kq_journal_close(journal);
    assert_int_equal(read_jobs(*state, &err), G_N_ELEMENTS(sizes));
}

static void payloads_read_the_same_while_commits_reshape_their_file(void **state)
{
    const size_t sizes[] = {100, 1500, 40000};
    kq_error err;
    kq_event jobs[300];
    kq_journal *journal = kq_journal_new(kq_segments_open_writable(*state, UINT32_MAX, &err));
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        jobs[i] = add_job(journal, i + 1, sizes[i % G_N_ELEMENTS(sizes)]);
        sync_journal(journal);
        kq_journal_drop_cache(journal);
        size_t watched = i - i % 10;
        assert_ok(check_job(&jobs[watched], &(reading){journal, watched}, &err), err);
    }
    kq_journal_close(journal);
}

static void only_whole_commits_survive(void **state)
{
    enum {
        MORE_THAN_A_BLOCK = 30000
    };
    kq_error err;
    kq_journal *journal = open_writable(*state);
    for (uint64_t id = 1; id <= MORE_THAN_A_BLOCK; id++)
        add_job(journal, id, 0);
    assert_true(kq_journal_durable_end(journal) < kq_journal_end(journal));
    sync_journal(journal);
    assert_int_equal(kq_journal_durable_end(journal), kq_journal_end(journal));

    kq_event unsynced = add_job(journal, MORE_THAN_A_BLOCK + 1, 10);
    kq_event event;
    assert_ok(kq_journal_read(journal, unsynced.address, KQ_EVENT_ACCEPTED, &event, &err), err);
    assert_int_equal(event.accepted.id, MORE_THAN_A_BLOCK + 1);
    kq_journal_close(journal);
    assert_int_equal(read_jobs(*state, &err), MORE_THAN_A_BLOCK);
}

static void more_segments_than_stay_open_read_as_one(void **state)
{
    kq_error err;
    write_jobs(*state, 40, SMALL_SEGMENT_BYTES);
    g_autofree char *last = g_build_filename(*state, "journal", "00000000000079.mdb", NULL);
    assert_true(g_file_test(last, G_FILE_TEST_EXISTS));
    assert_int_equal(read_jobs(*state, &err), 40);
}

static void a_flipped_bit_in_an_event_is_named(void **state)
{
    g_autofree char *path = first_segment(*state);
    write_jobs(*state, 1, 100);
    kq_test_flip_bit(path, kq_text("a mark in the file"));
    assert_damaged(*state, "journal event at 2:0: the checksum is wrong");
}

static void a_flipped_bit_in_a_payload_is_named(void **state)
{
    g_autofree char *path = first_segment(*state);
    g_autoptr(GBytes) second = kq_test_noise(2, 100);
    write_jobs(*state, 3, 100);
    kq_test_flip_bit(path, (kq_bytes){g_bytes_get_data(second, NULL), 100});
    assert_damaged(*state, "journal payload at 3:0: the checksum is wrong");
}

static void a_shortened_empty_or_missing_segment_is_named(void **state)
{
    g_autofree char *path = first_segment(*state);
    write_jobs(*state, 3, SMALL_SEGMENT_BYTES);
    assert_int_equal(truncate(path, 20000), 0);
    assert_damaged(*state, "00000000000001.mdb: the file is cut short");
    assert_int_equal(truncate(path, 0), 0);
    assert_damaged(*state, "00000000000001.mdb: the file is empty");
    assert_int_equal(g_unlink(path), 0);
    assert_damaged(*state, "00000000000001.mdb");
}

static void a_rolled_back_segment_is_noticed(void **state)
{
    g_autofree char *path = first_segment(*state);
    g_autofree char *earlier = NULL;
    size_t size;
    write_jobs(*state, 1, 10);
    assert_true(g_file_get_contents(path, &earlier, &size, NULL));
    kq_journal *journal = open_writable(*state);
    add_job(journal, 2, 10);
    sync_journal(journal);
    kq_journal_close(journal);
    assert_true(g_file_set_contents(path, earlier, (gssize)size, NULL));
    assert_damaged(*state, "commits are missing");
}

static void a_missing_or_newer_manifest_is_no_fresh_start(void **state)
{
    g_autofree char *path = g_build_filename(*state, "journal", "manifest.json", NULL);
    kq_error err;
    write_jobs(*state, 1, 10);
    assert_true(g_file_set_contents(path, "{\"format\": 99}", -1, NULL));
    assert_refused(kq_segments_open_writable(*state, 1, &err), err, KQ_ERR_INVALID,
                   "upgrade kernq");
    assert_int_equal(g_unlink(path), 0);
    assert_refused(kq_segments_open_writable(*state, 1, &err), err, KQ_ERR_CORRUPT, "is missing");
}

static void linked_inputs_land_between_a_jobs_own(void **state)
{
    kq_error err;
    kq_journal *journal = open_writable(*state);
    kq_payload own = kq_journal_store(journal, kq_text("abcd"));
    kq_payload outputs = kq_journal_store(journal, kq_text("0123456"));
    kq_link links[] = {{1, .from = 4, .to = 0, .size = 3, outputs},
                       {1, .from = 0, .to = 5, .size = 2, outputs}};
    char inputs[10] = "";
    assert_ok(kq_journal_load_inputs(journal, &own, (kq_bytes){links, sizeof links}, inputs, &err),
              err);
    assert_string_equal(inputs, "456ab01cd");
    kq_journal_close(journal);
}

static void a_write_takes_later_commits_along_up_to_its_limit(void **state)
{
    enum {
        COMMITS = 5,
        INPUT_BYTES = 400000
    };
    kq_error err;
    kq_commit *commits[COMMITS];
    kq_journal *journal = open_writable(*state);
    for (int i = 0; i < COMMITS; i++) {
        add_job(journal, i + 1, INPUT_BYTES);
        commits[i] = kq_journal_seal(journal);
    }
    assert_ok(kq_commit_write(commits[0], 5 * INPUT_BYTES / 2, &err), err);
    for (int i = 0; i < 3; i++) {
        assert_ok(kq_commit_write(commits[i], 0, &err), err);
        kq_commit_settle(commits[i]);
    }
    assert_in_range(kq_journal_unsettled_bytes(journal), 2 * INPUT_BYTES, 2 * INPUT_BYTES + 999);
    kq_commit_free(commits[3]);
    kq_commit_free(commits[4]);
    kq_journal_close(journal);
    assert_int_equal(read_jobs(*state, &err), 3);
}

static void set_flag(void *flag)
{
    *(bool *)flag = true;
}

static void offered_memory_is_kept_by_reference_until_it_leaves_the_cache(void **state)
{
    const size_t sizes[] = {1000, KQ_BLOCK_BYTES - 500, 2 * KQ_BLOCK_BYTES + 1, 9, 5};
    kq_payload stored[G_N_ELEMENTS(sizes)];
    const uint8_t *places[G_N_ELEMENTS(sizes)];
    g_autoptr(GBytes) source = kq_test_noise(1, 4 * KQ_BLOCK_BYTES);
    const uint8_t *next = g_bytes_get_data(source, NULL);
    bool is_released = false;
    GBytes *memory = g_bytes_new_with_free_func(next, 4 * KQ_BLOCK_BYTES, set_flag, &is_released);
    kq_journal *journal = open_writable(*state);
    kq_journal_store(journal, kq_text("before"));
    kq_journal_offer(journal, memory);
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); next += sizes[i++]) {
        kq_bytes view;
        bool follows_on = sizes[i] != 5;
        places[i] = next + !follows_on;
        stored[i] = kq_journal_store(journal, (kq_bytes){places[i], sizes[i]});
        assert_ptr_equal(kq_journal_view(journal, &stored[i], &view), follows_on ? memory : NULL);
        assert_true(!follows_on || view.data == places[i]);
    }
    assert_true(kq_journal_unsettled_bytes(journal) >= 4 * KQ_BLOCK_BYTES);
    g_bytes_unref(memory);
    sync_journal(journal);
    assert_false(is_released);
    kq_journal_drop_cache(journal);
    assert_true(is_released);
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        kq_error err;
        g_autofree void *loaded = g_malloc(sizes[i]);
        assert_ok(kq_journal_load(journal, &stored[i], loaded, &err), err);
        assert_memory_equal(loaded, places[i], sizes[i]);
    }
    kq_journal_close(journal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(payloads_of_every_size_come_back_after_reopening),
        folder_test(payloads_read_the_same_while_commits_reshape_their_file),
        folder_test(only_whole_commits_survive),
        folder_test(a_write_takes_later_commits_along_up_to_its_limit),
        folder_test(offered_memory_is_kept_by_reference_until_it_leaves_the_cache),
        folder_test(more_segments_than_stay_open_read_as_one),
        folder_test(a_flipped_bit_in_an_event_is_named),
        folder_test(a_flipped_bit_in_a_payload_is_named),
        folder_test(a_shortened_empty_or_missing_segment_is_named),
        folder_test(a_rolled_back_segment_is_noticed),
        folder_test(a_missing_or_newer_manifest_is_no_fresh_start),
        folder_test(linked_inputs_land_between_a_jobs_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
