#include "tests/support/testing.h"

#include <ftw.h>
#include <stdio.h>

int kq_test_make_folder(void **state)
{
    *state = g_dir_make_tmp("kernq-test-XXXXXX", NULL);
    return *state ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status G_GNUC_UNUSED,
                        int type G_GNUC_UNUSED, struct FTW *position G_GNUC_UNUSED)
{
    return remove(path);
}

int kq_test_remove_folder(void **state)
{
    int result = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    g_free(*state);
    return result;
}

GBytes *kq_test_noise(uint64_t seed, size_t size)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)seed);
    uint8_t *bytes = g_malloc(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)g_rand_int(random);
    return g_bytes_new_take(bytes, size);
}

void kq_test_flip_bit(const char *path, kq_bytes pattern)
{
    g_autofree char *bytes = NULL;
    size_t size;
    assert_true(g_file_get_contents(path, &bytes, &size, NULL));
    assert_non_null(memmem(bytes, size, pattern.data, pattern.size));
    for (char *at; (at = memmem(bytes, size, pattern.data, pattern.size));)
        *at ^= 1;
    assert_true(
        g_file_set_contents_full(path, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}
