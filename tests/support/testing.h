/* What every cmocka suite needs. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "common/bytes.h"
#include "common/error.h"

/* Defines a case that needs no fixture. */
#define TEST(name) static void name(void **state G_GNUC_UNUSED)

/* Fails with the error's message unless `call` gives true or a pointer. */
#define assert_ok(call, err)                                                                       \
    do {                                                                                           \
        if (!(call)) {                                                                             \
            fail_msg("%s: %s", #call, (err).message);                                              \
            abort(); /* not reached; cmocka does not tell analysers so */                          \
        }                                                                                          \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                           \
    } while (0)

/* Passes if `call` fails with that code and a message that holds `part`. */
#define assert_refused(call, err, expected_code, part)                                             \
    do {                                                                                           \
        assert_false(call);                                                                        \
        assert_contains((err).message, part);                                                      \
        assert_int_equal((err).code, expected_code);                                               \
    } while (0)

/* The same random bytes for the same seed. */
GBytes *kq_test_noise(uint64_t seed, size_t size);

/* Damages each copy of the pattern in the file, in place; LMDB leaves stale ones about. */
void kq_test_flip_bit(const char *path, kq_bytes pattern);

/* A cmocka setup and teardown: *state is the path of a new, private folder. */
int kq_test_make_folder(void **state);
int kq_test_remove_folder(void **state);

#define folder_test(name)                                                                          \
    cmocka_unit_test_setup_teardown(name, kq_test_make_folder, kq_test_remove_folder)
