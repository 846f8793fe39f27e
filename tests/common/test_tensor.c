#include "common/tensor.h"
#include "tests/support/testing.h"

#include <math.h>

static uint64_t bits_of(kq_number number, kq_dtype dtype)
{
    kq_error err;
    uint64_t bits = 0;
    assert_ok(kq_number_store(number, dtype, &bits, &err), err);
    return bits;
}

TEST(every_16_bit_float_survives_a_round_trip)
{
    for (kq_dtype dtype = KQ_FLOAT16; dtype <= KQ_BFLOAT16; dtype++) {
        for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
            kq_number number = kq_number_load(dtype, &bits);
            if (!isnan(number))
                assert_int_equal(bits_of(number, dtype), bits);
        }
    }
}

TEST(narrow_floats_round_to_nearest_even)
{
    assert_int_equal(bits_of(1, KQ_FLOAT16), 0x3c00);
    assert_int_equal(bits_of(2049, KQ_FLOAT16), 0x6800);
    assert_int_equal(bits_of(2051, KQ_FLOAT16), 0x6802);
    assert_int_equal(bits_of(65504, KQ_FLOAT16), 0x7bff);
    assert_int_equal(bits_of(0x1p-24, KQ_FLOAT16), 1);
    assert_int_equal(bits_of(-3.140625, KQ_BFLOAT16), 0xc049);
}

TEST(a_number_that_does_not_fit_is_refused)
{
    kq_error err;
    uint64_t bits;
    assert_refused(kq_number_store(256, KQ_UINT8, &bits, &err), err, KQ_ERR_INVALID, "uint8");
    assert_refused(kq_number_store(-1, KQ_UINT64, &bits, &err), err, KQ_ERR_INVALID, "-1");
    assert_refused(kq_number_store(1.5, KQ_INT32, &bits, &err), err, KQ_ERR_INVALID, "1.5");
    assert_refused(kq_number_store(2, KQ_BOOL, &bits, &err), err, KQ_ERR_INVALID, "bool");
    assert_refused(kq_number_store(NAN, KQ_INT64, &bits, &err), err, KQ_ERR_INVALID, "nan");
    assert_refused(kq_number_store(1e5, KQ_FLOAT16, &bits, &err), err, KQ_ERR_INVALID, "float16");
    assert_int_equal(bits_of(UINT64_MAX, KQ_UINT64), UINT64_MAX);
    assert_int_equal(bits_of(-128, KQ_INT8), 0x80);
}

TEST(an_absurd_shape_has_no_count)
{
    assert_int_equal(kq_shape_count(&(kq_shape){0}), 1);
    assert_int_equal(kq_shape_count(&(kq_shape){2, {3, 0}}), 0);
    assert_int_equal(kq_shape_count(&(kq_shape){2, {3, -1}}), -1);
    assert_int_equal(kq_shape_count(&(kq_shape){2, {1LL << 40, 1LL << 40}}), -1);
    assert_string_equal(kq_shape_text(&(kq_shape){2, {2, 8}}).text, "[2, 8]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_16_bit_float_survives_a_round_trip),
        cmocka_unit_test(narrow_floats_round_to_nearest_even),
        cmocka_unit_test(a_number_that_does_not_fit_is_refused),
        cmocka_unit_test(an_absurd_shape_has_no_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
