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
