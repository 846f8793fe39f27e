#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "journal/deferral.h"
#include "journal/direct.h"
#include "journal/segment.h"
#include "tests/support/testing.h"

enum {
    NOISE_BYTES = 2 * KQ_BLOCK_BYTES,
    RUNS_PER_COMMIT = 40,
};

/* Each run is a block of its own, with its own stretch of the noise. */
typedef struct {
    kq_segment *segment;
    GBytes *noise;
    GArray *runs;
    guint committed_count;
} writer;

static writer open_writer(const char *folder, uint64_t seed)
{
    kq_error err;
    g_autofree char *path = g_strdup_printf("%s/%u.mdb", folder, (unsigned)seed);
    writer self = {kq_segment_open(path, &(kq_segment_name){0}, KQ_OPEN_CREATE, &err),
                   kq_test_noise(seed, NOISE_BYTES), g_array_new(false, false, sizeof(kq_run))};
    assert_ok(self.segment, err);
    return self;
}

static void add_run(writer *self, size_t size)
{
    guint number = KQ_FIRST_BLOCK + self->runs->len;
    const char *noise = g_bytes_get_data(self->noise, NULL);
    kq_run run = {{kq_address_of(number, 0), size, KQ_PAYLOAD_BLOCK}, noise + number};
    g_array_append_val(self->runs, run);
}

static bool commit(writer *self, kq_error *err)
{
    guint first = self->committed_count;
    self->committed_count = self->runs->len;
    return kq_segment_append(self->segment, &g_array_index(self->runs, kq_run, first),
                             self->runs->len - first, err);
}

static void check_and_close(writer *self)
{
    g_autofree char *found = g_malloc(KQ_BLOCK_BYTES);
    for (guint i = 0; i < self->runs->len; i++) {
        const kq_run *run = &g_array_index(self->runs, kq_run, i);
        size_t size = KQ_BLOCK_BYTES;
        kq_error err;
        assert_ok(kq_segment_read(self->segment, run->extent.address, KQ_PAYLOAD_BLOCK, found,
                                  &size, &err),
                  err);
        assert_true(
            kq_bytes_equal((kq_bytes){found, size}, (kq_bytes){run->data, run->extent.size}));
    }
    kq_segment_close(self->segment);
    g_bytes_unref(self->noise);
    g_array_unref(self->runs);
}

/* From runs that lie in a leaf, through those of a page or a few, to whole blocks. */
static void *write_mixed_commits(void *data)
{
    writer *self = data;
    g_autoptr(GRand) dice = g_rand_new_with_seed(g_bytes_hash(self->noise));
    kq_error err;
    for (int round = 0; round < 30; round++) {
        for (int left = g_rand_int_range(dice, 1, RUNS_PER_COMMIT); left > 0; left--) {
            int most = KQ_BLOCK_BYTES >> g_rand_int_range(dice, 0, 12);
            add_run(self, g_rand_int_range(dice, most / 2, most + 1));
        }
        if (!commit(self, &err))
            return NULL;
    }
    return self;
}

static void runs_of_all_sizes_come_back_whole_from_two_writers_at_once(void **state)
{
    writer writers[] = {open_writer(*state, 1), open_writer(*state, 2)};
    GThread *other = g_thread_new("other", write_mixed_commits, &writers[1]);
    assert_non_null(write_mixed_commits(&writers[0]));
    assert_non_null(g_thread_join(other));
    check_and_close(&writers[0]);
    check_and_close(&writers[1]);
}

static void commit_blocks(writer *self, size_t count)
{
    kq_error err;
    for (size_t i = 0; i < count; i++) {
        add_run(self, KQ_BLOCK_BYTES);
        add_run(self, KQ_PAGE_BYTES);
    }
    assert_ok(commit(self, &err), err);
}

static void runs_of_about_half_a_page_come_back_whole(void **state)
{
    writer self = open_writer(*state, 1);
    kq_error err;
    for (int i = 0; i < 1024; i++)
        add_run(&self, getpagesize() / 2 + i % 128 - 64);
    assert_ok(commit(&self, &err), err);
    check_and_close(&self);
}

/* As in a transaction so large that LMDB writes some of it early. */
static void memory_that_was_written_stands_for_itself_afterwards(void **state)
{
    g_autofree char *path = g_build_filename(*state, "pages", NULL);
    char page[KQ_PAGE_BYTES] = "a blank page";
    char other[1];
    char found[sizeof page];
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    kq_defer_copy(page + 2, kq_text("whole"));
    kq_defer_copy(other, kq_text("x"));
    const char *expected[] = {"a whole page", "a blank page"};
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++) {
        assert_int_equal(kq_lmdb_pwrite(fd, page, sizeof page, 0), sizeof page);
        assert_int_equal(pread(fd, found, sizeof found, 0), sizeof found);
        assert_string_equal(found, expected[i]);
    }
    kq_drop_deferred_copies();
    close(fd);
}

static void a_commit_that_lacks_a_value_is_refused_and_leaves_no_trace(void **state)
{
    writer lacking = open_writer(*state, 1);
    writer next = open_writer(*state, 2);
    char room[1];
    kq_error err;
    kq_extent last;
    add_run(&lacking, KQ_BLOCK_BYTES);
    kq_defer_copy(room, kq_text("x"));
    assert_false(commit(&lacking, &err));
    g_autofree char *path = g_strdup(lacking.segment->path);
    g_array_set_size(lacking.runs, 0);
    check_and_close(&lacking);

    kq_segment *again = kq_segment_open(path, &(kq_segment_name){0}, KQ_OPEN_READ, &err);
    assert_ok(again && kq_segment_last(again, &last, &err), err);
    assert_int_equal(last.size, 0);
    kq_segment_close(again);
    commit_blocks(&next, 1);
    check_and_close(&next);
}

static void a_write_larger_than_the_stage_comes_back_whole(void **state)
{
    writer self = open_writer(*state, 1);
    kq_error err;
    for (int i = 0; i < 130; i++)
        add_run(&self, KQ_BLOCK_BYTES);
    assert_ok(commit(&self, &err), err);
    check_and_close(&self);
}

static size_t cached_bytes(const kq_lmdb *file)
{
    size_t size = kq_lmdb_used_bytes(file);
    size_t page_count = size / getpagesize();
    size_t count = 0;
    g_autofree unsigned char *pages = g_malloc(page_count);
    void *map = mmap(NULL, size, PROT_READ, MAP_SHARED, file->fd, 0);
    assert_int_equal(mincore(map, page_count * getpagesize(), pages), 0);
    munmap(map, size);
    for (size_t i = 0; i < page_count; i++)
        count += pages[i] & 1;
    return count * getpagesize();
}

/* Reading a page of the tree back would bring in its neighbours too. */
static void large_commits_go_past_the_page_cache_and_their_tree_does_not(void **state)
{
    struct statfs disk;
    assert_int_equal(statfs(*state, &disk), 0);
    if (disk.f_type != EXT4_SUPER_MAGIC && disk.f_type != XFS_SUPER_MAGIC)
        skip();
    writer self = open_writer(*state, 1);
    for (int round = 0; round < 12; round++) {
        commit_blocks(&self, 9);
        assert_in_range(cached_bytes(&self.segment->file), 1, KQ_BLOCK_BYTES / 4);
    }
    check_and_close(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(runs_of_all_sizes_come_back_whole_from_two_writers_at_once),
        folder_test(runs_of_about_half_a_page_come_back_whole),
        folder_test(memory_that_was_written_stands_for_itself_afterwards),
        folder_test(a_commit_that_lacks_a_value_is_refused_and_leaves_no_trace),
        folder_test(a_write_larger_than_the_stage_comes_back_whole),
        folder_test(large_commits_go_past_the_page_cache_and_their_tree_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
