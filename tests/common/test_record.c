#include "common/pack.h"
#include "common/record.h"
#include "tests/support/testing.h"

#define BYTES(literal) ((kq_bytes){literal, sizeof(literal) - 1})

typedef struct {
    uint64_t id;
    int64_t rank;
    kq_bytes name;
    bool flag;
} sample;

static const kq_field sample_fields[] = {
    KQ_FIELD(sample, id, KQ_UINT, .required = true, .min = 1, .max = 1000),
    KQ_FIELD(sample, rank, KQ_INT),
    KQ_FIELD(sample, name, KQ_STRING, .max = 4),
    KQ_FIELD(sample, flag, KQ_FLAG),
};

static bool read_sample(kq_bytes bytes, sample *record, kq_error *err)
{
    kq_unpacker unpacker = {0};
    const kq_value *value = kq_unpack(&unpacker, bytes, err);
    bool ok = value && kq_record_read_map(KQ_SCHEMA(sample_fields), value, record, err);
    kq_unpacker_free(&unpacker);
    return ok;
}

TEST(a_float_that_is_whole_serves_as_an_integer_and_nil_keeps_the_default)
{
    kq_error err;
    sample record = {.rank = 9};
    assert_ok(read_sample(BYTES("\x82\xa2id\xca\x40\xe0\x00\x00\xa4rank\xc0"), &record, &err), err);
    assert_int_equal(record.id, 7);
    assert_int_equal(record.rank, 9);
}

TEST(each_mistake_is_named)
{
    const struct {
        kq_bytes bytes;
        const char *words;
    } cases[] = {
        {BYTES(""), "ends in the middle"},
        {BYTES("\xdd\x01\x00\x00\x00"), "ends in the middle"},
        {BYTES("\x81\xa2id\xc6\xff\xff\xff\xff"), "ends in the middle"},
        {BYTES("\x80\x01"), "1 bytes follow"},
        {BYTES("\xc1"), "not msgpack"},
        {BYTES("\x90"), "expected a map, got an array"},
        {BYTES("\x80"), "\"id\" is missing"},
        {BYTES("\x81\xa2ix\x01"), "unknown field \"ix\"; expected one of: id, rank"},
        {BYTES("\x82\xa2id\x01\xa2id\x01"), "\"id\" comes twice"},
        {BYTES("\x81\xa2id\xff"), "id: expected an integer from 0, got -1"},
        {BYTES("\x81\xa2id\xca\x3f\xc0\x00\x00"), "got 1.5"},
        {BYTES("\x81\xa2id\x00"), "id: expected at least 1, got 0"},
        {BYTES("\x81\xa4name\xa5hello"), "name: expected at most 4 bytes, got 5"},
        {BYTES("\x81\xa4name\xa1\xff"), "name: expected UTF-8"},
        {BYTES("\x81\xa4name\xc4\x00"), "name: expected a string, got bin"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        kq_error err;
        assert_false(read_sample(cases[i].bytes, &(sample){0}, &err));
        assert_contains(err.message, cases[i].words);
    }
}

TEST(a_row_leaves_out_its_trailing_zeros_and_reads_back)
{
    kq_buffer out = {0};
    kq_unpacker unpacker = {0};
    kq_error err;
    kq_record_write_row(KQ_SCHEMA(sample_fields), 3, &(sample){.id = 5, .rank = -2}, &out);
    assert_true(kq_bytes_equal(kq_buffer_bytes(&out), BYTES("\x93\x03\x05\xfe")));

    uint64_t tag;
    kq_list row;
    sample record = {0};
    const kq_value *value = kq_unpack(&unpacker, kq_buffer_bytes(&out), &err);
    assert_ok(value && kq_record_open_row(value, &tag, &row, &err), err);
    assert_ok(kq_record_read_row(KQ_SCHEMA(sample_fields), row, &record, &err), err);
    assert_int_equal(record.rank, -2);
    kq_unpacker_free(&unpacker);
    kq_buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_float_that_is_whole_serves_as_an_integer_and_nil_keeps_the_default),
        cmocka_unit_test(each_mistake_is_named),
        cmocka_unit_test(a_row_leaves_out_its_trailing_zeros_and_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
