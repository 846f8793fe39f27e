#include "tests/support/testing.h"
#include "tools/cli/options.h"

static struct {
    bool flag;
    const char *text;
    const char *const *texts;
    uint64_t count;
    uint64_t bytes;
} given;

static const kq_option group[] = {
    {"flag", KQ_OPTION_FLAG, &given.flag},    {"text", KQ_OPTION_TEXT, &given.text},
    {"texts", KQ_OPTION_TEXTS, &given.texts}, {"count", KQ_OPTION_COUNT, &given.count, .max = 100},
    {"bytes", KQ_OPTION_BYTES, &given.bytes}, {0},
};

static bool parse(const char *line, kq_error *err)
{
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_auto(GStrv) arguments = g_strsplit(line, " ", -1);
    memset(&given, 0, sizeof given);
    return kq_options_parse(context, (const kq_option *const[]){group, NULL}, &arguments, err);
}

static void assert_forwarded(const char *line, const char *expected)
{
    kq_error err;
    assert_ok(parse(line, &err), err);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    kq_options_forward(group, builder);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);
    g_autofree char *joined = g_strjoinv(" ", arguments);
    assert_string_equal(joined, expected);
}

TEST(a_child_gets_the_options_that_were_given_and_no_others)
{
    assert_forwarded("kernq", "");
    assert_forwarded("kernq --texts a --count 010 word --texts=b --text \xff --flag",
                     "--flag --text=\xff --texts=a --texts=b --count=10");
}

TEST(sizes_take_binary_units)
{
    assert_forwarded("kernq --bytes 7", "--bytes=7");
    assert_forwarded("kernq --bytes 2k", "--bytes=2048");
    assert_forwarded("kernq --bytes 3GiB", "--bytes=3221225472");
}

TEST(a_value_out_of_range_names_its_option)
{
    kq_error err;
    assert_refused(parse("kernq --count 0", &err), err, KQ_ERR_INVALID, "--count: expected");
    assert_refused(parse("kernq --count 101", &err), err, KQ_ERR_INVALID, "from 1 to 100");
    assert_refused(parse("kernq --bytes 1GB", &err), err, KQ_ERR_INVALID, "2GiB, got \"1GB\"");
    assert_refused(parse("kernq --bytes 9999999T", &err), err, KQ_ERR_INVALID, "--bytes");
    assert_refused(parse("kernq --bytes \xff", &err), err, KQ_ERR_INVALID, "--bytes");
    assert_refused(parse("kernq --count", &err), err, KQ_ERR_INVALID, "--count");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_gets_the_options_that_were_given_and_no_others),
        cmocka_unit_test(sizes_take_binary_units),
        cmocka_unit_test(a_value_out_of_range_names_its_option),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
