/* Listing jobs, their timelines, and the meters. */
#include <inttypes.h>

#include "broker/core/meters.h"
#include "common/clock.h"
#include "tests/broker/stage.h"

/* Follows the cursor to the end. Gives how many there were, and checks that they are in order. */
static size_t count_jobs(stage *self, const char *filters, bool rising)
{
    size_t count = 0;
    uint64_t previous = rising ? 0 : UINT64_MAX;
    for (uint64_t cursor = rising ? 1 : UINT32_MAX; cursor;) {
        const kq_value *reply = stage_ask(
            self,
            "{'op': 'jobs', 'ids_only': true, 'limit': 777, 'oldest_first': %s, 'cursor': %" PRIu64
            ", %s}",
            rising ? "true" : "false", cursor, filters);
        assert_true(number_at(reply, "ok"));
        const msgpack_object_array *ids = &value_at(reply, "ids")->via.array;
        for (size_t i = 0; i < ids->size; i++) {
            assert_true(rising ? ids->ptr[i].via.u64 > previous : ids->ptr[i].via.u64 < previous);
            previous = ids->ptr[i].via.u64;
        }
        count += ids->size;
        cursor = value_at(reply, "cursor") ? number_at(reply, "cursor") : 0;
    }
    return count;
}

static void assert_count(stage *self, const char *filters, size_t expected)
{
    assert_int_equal(count_jobs(self, filters, true), expected);
    assert_int_equal(count_jobs(self, filters, false), expected);
}

static void filters_find_exactly_their_jobs_across_chapters_and_restarts(void **state)
{
    stage *self = *state;
    stage_submit(self, "plain", "a", 4095, "'group': 'early'");
    stage_submit(self, "plain", "b", 2, "'stream': 'rare'");
    stage_pass(self, KQ_SECOND);
    g_autofree char *then = g_strdup_printf("'since_ms': %" PRId64 ", 'until_ms': %" PRId64,
                                            self->wall_us / KQ_MS, self->wall_us / KQ_MS);
    stage_submit(self, "fft", "a", 9000, "'group': 'late'");
    self->wall_us -= G_TIME_SPAN_DAY;
    stage_submit(self, "fft", "b", 1, "'stream': 'rare', 'group': 'early'");
    stage_ask(self, "{'op': 'cancel', 'ids': [1, 4096, 13098]}");
    stage_ask(self, "{'op': 'retry', 'ids': [1]}");
    for (int run = 0; run < 2; run++) {
        assert_count(self, "'queue': 'b'", 3);
        assert_count(self, "'pipeline': 'fft'", 9001);
        assert_count(self, "'group': 'early'", 4097);
        assert_count(self, "'group': 'none'", 0);
        assert_count(self, "'stream': 'rare', 'pipeline': 'plain'", 2);
        assert_count(self, "'status': ['cancelled', 'failed']", 3);
        assert_count(self, "'status': ['cancelled'], 'unretried': true", 2);
        assert_count(self, "'status': ['queued']", 13096);
        assert_count(self, then, 9000);
        stage_restart(self);
    }
}

static void a_search_does_bounded_work_and_says_where_to_go_on(void **state)
{
    stage *self = *state;
    stage_submit(self, "plain", "q", 20000, "");
    const kq_value *reply = stage_ask(self, "{'op': 'jobs', 'limit': 20000}");
    size_t count = value_at(reply, "jobs")->via.array.size;
    assert_in_range(count, 1000, 5000);
    assert_int_equal(number_at(reply, "cursor"), 20000 - count);
}

static void mistyped_names_get_a_suggestion(void **state)
{
    stage *self = *state;
    stage_submit(self, "plain", "nightly", 1, "");
    const char *const slips[][2] = {{"'queue': 'nigthly'", "did you mean nightly?"},
                                    {"'pipeline': 'plane'", "expected one of: "},
                                    {"'pipeline': 'Plaim'", "did you mean plain?"},
                                    {"'status': ['canceled']", "did you mean cancelled?"}};
    for (size_t i = 0; i < G_N_ELEMENTS(slips); i++)
        assert_contains(
            text_at(stage_ask(self, "{'op': 'jobs', %s}", slips[i][0]), "error.message"),
            slips[i][1]);
}

static void a_timeline_has_each_attempt_with_its_worker_batch_and_times(void **state)
{
    stage *self = *state;
    stage_submit(self, "plain", "q", 3, "");
    stage_pass(self, 2 * KQ_SECOND);
    stage_worker *worker = stage_add_worker(self, "", 0);
    stage_finish(self, worker, KQ_VERDICT_NO_ROOM, 1000);
    stage_pass(self, 100 * KQ_MS);
    assert_string_equal(text_at(stage_show(self, 2), "timeline.3.type"), "leased");
    while (worker->batches.length > 0)
        stage_finish(self, worker, KQ_VERDICT_DONE, 5000);
    stage_restart(self);

    const kq_value *job = stage_show(self, 2);
    assert_int_equal(number_at(job, "attempts"), 2);
    assert_int_equal(number_at(job, "timeline.1.waited_ms"), 2000);
    assert_int_equal(number_at(job, "timeline.1.worker"), worker->id);
    assert_int_equal(number_at(job, "timeline.1.batch"), 3);
    assert_int_equal(number_at(job, "timeline.2.took_ms"), 3);
    assert_string_equal(text_at(job, "timeline.2.cause"), "staged fault");
    assert_int_equal(number_at(job, "timeline.3.waited_ms"), 100);
    assert_int_equal(number_at(job, "timeline.4.device_ms"), 5);
    assert_null(value_at(job, "timeline.5"));
}

static void a_place_far_back_in_line_is_still_told(void **state)
{
    stage *self = *state;
    stage_submit(self, "plain", "q", 50000, "");
    stage_submit(self, "plain", "q", 50000, "");
    assert_int_equal(number_at(stage_show(self, 90001), "ahead"), 90000);
}

TEST(each_value_falls_in_the_first_bucket_that_can_hold_it)
{
    for (unsigned bucket = 0; bucket + 1 < KQ_BUCKET_COUNT; bucket++) {
        kq_histogram histogram = {0};
        kq_histogram_add(&histogram, kq_bucket_bound(bucket));
        kq_histogram_add(&histogram, kq_bucket_bound(bucket) + 1);
        assert_int_equal(histogram.buckets[bucket], 1);
        assert_int_equal(histogram.buckets[bucket + 1], 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        staged_test(filters_find_exactly_their_jobs_across_chapters_and_restarts),
        staged_test(a_search_does_bounded_work_and_says_where_to_go_on),
        staged_test(mistyped_names_get_a_suggestion),
        staged_test(a_timeline_has_each_attempt_with_its_worker_batch_and_times),
        staged_test(a_place_far_back_in_line_is_still_told),
        cmocka_unit_test(each_value_falls_in_the_first_bucket_that_can_hold_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
