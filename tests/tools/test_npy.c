#include "tests/support/testing.h"
#include "tools/cli/npy.h"

/* A version 1 file, which `tensor` points into until the next call. */
static bool decode(const char *header, kq_bytes data, kq_tensor *tensor, kq_error *err)
{
    static kq_buffer file;
    file.size = 0;
    kq_buffer_append(&file, "\x93NUMPY\x01\x00", 8);
    kq_buffer_append(&file, &(uint16_t){strlen(header)}, 2);
    kq_buffer_append(&file, header, strlen(header));
    kq_buffer_append(&file, data.data, data.size);
    return kq_npy_decode(file.data, file.size, tensor, err);
}

TEST(a_big_endian_fortran_array_becomes_little_endian_and_row_major)
{
    const uint8_t columns[] = {0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 6};
    const uint16_t rows[] = {1, 2, 3, 4, 5, 256 + 6};
    kq_error err;
    kq_tensor tensor;
    assert_ok(decode("{\"shape\":(2L,3L),\"fortran_order\":True,\"descr\":\">u2\"}\n",
                     (kq_bytes){columns, sizeof columns}, &tensor, &err),
              err);
    assert_int_equal(tensor.dtype, KQ_UINT16);
    assert_string_equal(kq_shape_text(&tensor.shape).text, "[2, 3]");
    assert_memory_equal(tensor.data.data, rows, sizeof rows);
}

TEST(every_dtype_and_rank_survives_a_round_trip)
{
    const uint64_t elements[] = {0x0100010001000100, 1, 0};
    const kq_shape shapes[] = {{0}, {1, {3}}, {2, {0, 5}}, {8, {1, 1, 1, 3, 1, 1, 1, 1}}};
    for (kq_dtype dtype = 0; dtype < KQ_DTYPE_COUNT; dtype++) {
        for (size_t i = 0; dtype != KQ_BFLOAT16 && i < G_N_ELEMENTS(shapes); i++) {
            kq_bytes data = {elements, kq_shape_count(&shapes[i]) * kq_dtype_size(dtype)};
            kq_buffer file = {0};
            kq_error err;
            kq_tensor read;
            kq_npy_encode(&(kq_tensor){dtype, shapes[i], data}, &file);
            assert_int_equal((file.size - data.size) % 64, 0);
            assert_ok(kq_npy_decode(file.data, file.size, &read, &err), err);
            assert_int_equal(read.dtype, dtype);
            assert_true(kq_shape_equal(&read.shape, &shapes[i]) && kq_bytes_equal(read.data, data));
            kq_buffer_free(&file);
        }
    }
}

TEST(bfloat16_is_saved_as_float32)
{
    kq_buffer file = {0};
    kq_error err;
    kq_tensor read;
    kq_npy_encode(&(kq_tensor){KQ_BFLOAT16, {0}, {&(uint16_t){0xc049}, 2}}, &file);
    assert_ok(kq_npy_decode(file.data, file.size, &read, &err), err);
    assert_int_equal(read.dtype, KQ_FLOAT32);
    assert_true(kq_number_load(KQ_FLOAT32, read.data.data) == -3.140625);
    kq_buffer_free(&file);
}

TEST(a_header_that_makes_no_sense_is_explained)
{
    static const char *const cases[][3] = {
        {"'|O'", "(1,)", "the dtype |O"},
        {"[('a', '<f4')]", "(1,)", "the dtype of a record"},
        {"'<f4'", "(2,)", "expected 8 bytes of data for float32 [2], got 4"},
        {"'<f4'", "(0,)", "expected 0 bytes"},
        {"'<f4'", "(-1,)", "expected a shape"},
        {"'<f4'", "(4294967296, 4294967296)", "no array can have"},
        {"'<f4'", "(1,1,1,1,1,1,1,1,1)", "at most 8 axes"},
        {"'<f4'", "1", "lacks"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *header = g_strdup_printf(
            "{'descr': %s, 'fortran_order': False, 'shape': %s}", cases[i][0], cases[i][1]);
        kq_error err;
        kq_tensor tensor;
        assert_refused(decode(header, kq_text("data"), &tensor, &err), err, KQ_ERR_INVALID,
                       cases[i][2]);
    }
}

TEST(a_file_cut_anywhere_is_refused)
{
    kq_buffer file = {0};
    kq_npy_encode(&(kq_tensor){KQ_UINT8, {1, {4}}, kq_text("data")}, &file);
    for (size_t size = 0; size < file.size; size++) {
        g_autofree void *start = g_memdup2(file.data, size);
        kq_error err;
        kq_tensor tensor;
        assert_false(kq_npy_decode(start, size, &tensor, &err));
    }
    kq_buffer_free(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_big_endian_fortran_array_becomes_little_endian_and_row_major),
        cmocka_unit_test(every_dtype_and_rank_survives_a_round_trip),
        cmocka_unit_test(bfloat16_is_saved_as_float32),
        cmocka_unit_test(a_header_that_makes_no_sense_is_explained),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
