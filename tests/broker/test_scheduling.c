/* Which job runs where and when. */
#include "common/clock.h"
#include "common/limits.h"
#include "tests/broker/stage.h"

#define WITH_FFT "; fft=staged"

static const char *field_of(stage *self, uint64_t id, const char *field)
{
    return text_at(stage_show(self, id), field);
}

#define assert_status(self, id, status) assert_string_equal(field_of(self, id, "status"), status)

static void finish_all(stage *self, stage_worker *worker)
{
    while (worker->batches.length > 0)
        stage_finish(self, worker, KQ_VERDICT_DONE, 10);
}

static void jobs_that_cannot_run_delay_nothing_and_say_why(void **state)
{
    stage *self = *state;
    stage_worker *worker = stage_add_worker(self, "", 0);
    uint64_t failed = stage_submit(self, "plain", "q", 1, "'stream': 's'");
    stage_finish(self, worker, KQ_VERDICT_FAILED, 10);
    uint64_t blocked = stage_submit(self, "plain", "q", 100, "'stream': 's', 'priority': 9");
    uint64_t unfit = stage_submit(self, "fft", "q", 100, "'priority': 9");
    uint64_t behind = stage_submit(self, "plain", "q", 1, "");
    finish_all(self, worker);
    assert_status(self, failed, "failed");
    assert_status(self, behind, "done");
    assert_contains(field_of(self, blocked, "reason"), "job 1 failed and blocks the stream");
    assert_contains(field_of(self, unfit, "reason"), "it has no FFT library");
    assert_contains(text_at(stage_ask(self, "{'op': 'status'}"), "queues.0.reason"), "no FFT");

    finish_all(self, stage_add_worker(self, WITH_FFT, 0));
    assert_status(self, unfit + 99, "done");
}

static void a_second_queue_starts_within_two_batches_of_a_backlog(void **state)
{
    stage *self = *state;
    stage_submit(self, "plain", "a", 50000, "'priority': 5");
    stage_submit(self, "plain", "a", 50000, "'priority': 5");
    stage_worker *worker = stage_add_worker(self, "", 0);
    for (int round = 0; round < 40; round++) {
        int64_t job_us = round % 3 ? 10 : 1000; /* so that its estimates are off both ways */
        uint64_t id = stage_submit(self, "plain", "b", 1, "");
        int passed = 0;
        while (stage_finish(self, worker, KQ_VERDICT_DONE, job_us).first_job != id)
            assert_in_range(++passed, 1, 2);
        for (int i = 0; i < round % 5; i++)
            stage_finish(self, worker, KQ_VERDICT_DONE, job_us);
    }
}

static void weights_divide_device_time_whatever_a_job_costs(void **state)
{
    stage *self = *state;
    stage_ask(self, "{'op': 'set_queue', 'queue': 'heavy', 'weight': 3}");
    stage_submit(self, "plain", "heavy", 60000, "");
    uint64_t first_light = stage_submit(self, "plain", "light", 60000, "");
    stage_worker *worker = stage_add_worker(self, "", 0);
    for (int i = 0; i < 800; i++) {
        const stage_batch *next = g_queue_peek_head(&worker->batches);
        stage_finish(self, worker, KQ_VERDICT_DONE, next->first_job < first_light ? 100 : 1000);
    }
    const kq_value *status = stage_ask(self, "{'op': 'status'}");
    assert_in_range(100 * number_at(status, "queues.0.device_ms") /
                        number_at(status, "queues.1.device_ms"),
                    270, 330);
}

static void higher_priorities_go_first_and_equal_ones_in_order(void **state)
{
    stage *self = *state;
    uint64_t low = stage_submit(self, "plain", "q", 1, "'priority': -1");
    uint64_t older = stage_submit(self, "fft", "q", 1, "");
    uint64_t younger = stage_submit(self, "plain", "q", 1, "");
    uint64_t high = stage_submit(self, "plain", "q", 1, "'priority': 7");
    const uint64_t order[] = {high, older, younger, low};
    for (size_t i = 0; i < G_N_ELEMENTS(order); i++)
        assert_int_equal(number_at(stage_show(self, order[i]), "ahead"), i);
    stage_worker *worker = stage_add_worker(self, WITH_FFT, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(order); i++)
        assert_int_equal(stage_finish(self, worker, KQ_VERDICT_DONE, 10).first_job, order[i]);
}

static void a_jump_of_the_wall_clock_moves_no_timer(void **state)
{
    stage *self = *state;
    stage_worker *worker = stage_add_worker(self, "", 0);
    for (int sign = -1; sign <= 1; sign += 2) {
        uint64_t leased = stage_submit(self, "plain", "q", 1, "");
        uint64_t delayed =
            stage_submit(self, "plain", "q", 1, "'delay_ms': 10000, 'deadline_ms': 20000");
        self->wall_us += sign * G_TIME_SPAN_DAY;
        stage_pass(self, 10 * KQ_SECOND - 2 * KQ_MS);
        assert_status(self, leased, "running");
        finish_all(self, worker);
        assert_string_equal(field_of(self, leased, "timeline.2.status"), "done");
        assert_contains(field_of(self, delayed, "reason"), "delayed");
        stage_pass(self, 2 * KQ_MS);
        assert_status(self, delayed, "running");
        finish_all(self, worker);
    }
}

static void delays_and_deadlines_outlast_a_restart(void **state)
{
    stage *self = *state;
    uint64_t delayed = stage_submit(self, "plain", "q", 1, "'delay_ms': 8000");
    uint64_t hurried = stage_submit(self, "plain", "q", 1, "'deadline_ms': 5000");
    stage_pass(self, 4 * KQ_SECOND);
    stage_restart(self);
    assert_status(self, hurried, "queued");
    stage_pass(self, KQ_SECOND);
    assert_status(self, hurried, "expired");
    stage_add_worker(self, "", 0);
    stage_pass(self, 2999 * KQ_MS);
    assert_status(self, delayed, "queued");
    stage_pass(self, KQ_MS);
    assert_status(self, delayed, "running");
}

static void a_cancel_and_a_result_leave_the_outcome_that_the_reply_gave(void **state)
{
    stage *self = *state;
    stage_worker *worker = stage_add_worker(self, "", 0);
    stage_submit(self, "plain", "q", 2, "");
    const char *cancel = "{'op': 'cancel', 'ids': [1]}";
    assert_string_equal(text_at(stage_ask(self, "%s", cancel), "results.0.status"), "cancelled");
    finish_all(self, worker);
    assert_string_equal(
        text_at(stage_ask(self, "{'op': 'cancel', 'ids': [2]}"), "results.0.status"), "done");
    stage_restart(self);
    assert_status(self, 1, "cancelled");
    assert_status(self, 2, "done");
}

static void unknown_ids_are_answered_at_once_and_queued_ones_are_waited_for(void **state)
{
    stage *self = *state;
    stage_submit(self, "plain", "q", 1, "");
    const kq_value *reply = stage_ask(self, "{'op': 'results', 'ids': [0, 2], 'wait_ms': 9000}");
    assert_string_equal(text_at(reply, "results.0.status"), "unknown");
    assert_string_equal(text_at(reply, "results.1.status"), "unknown");
    assert_null(stage_ask(self, "{'op': 'results', 'ids': [1], 'wait_ms': 9000}"));
}

static void a_pause_outlasts_a_restart_and_holds_only_its_queue(void **state)
{
    stage *self = *state;
    stage_ask(self, "{'op': 'set_queue', 'queue': 'held', 'paused': true}");
    uint64_t held = stage_submit(self, "plain", "held", 1, "");
    uint64_t other = stage_submit(self, "plain", "other", 1, "");
    stage_restart(self);
    finish_all(self, stage_add_worker(self, "", 0));
    assert_status(self, other, "done");
    assert_string_equal(field_of(self, held, "reason"), "the queue held is paused");
    stage_ask(self, "{'op': 'set_queue', 'queue': 'held', 'paused': false}");
    assert_status(self, held, "running");
}

static void a_job_fails_with_its_parent_and_its_retry_waits_for_the_parents(void **state)
{
    stage *self = *state;
    stage_worker *worker = stage_add_worker(self, "", 0);
    stage_submit(self, "plain", "q", 1, "");
    stage_submit(self, "plain", "q", 1, "'inputs': {'x': {'job': 1, 'output': 'y'}}");
    stage_submit(self, "plain", "q", 1, "'after': [2]");
    assert_string_equal(field_of(self, 3, "reason"), "it waits for 1 other job");
    stage_finish(self, worker, KQ_VERDICT_FAILED, 10);
    assert_string_equal(field_of(self, 3, "error"), "it waited for job 2, which ended as failed");

    stage_ask(self, "{'op': 'retry', 'ids': [1, 2, 3]}");
    for (uint64_t id = 4; id <= 6; id++)
        assert_int_equal(stage_finish(self, worker, KQ_VERDICT_DONE, 10).first_job, id);
    assert_status(self, 6, "done");
}

static void a_worker_that_has_the_pipeline_loaded_is_preferred(void **state)
{
    stage *self = *state;
    stage_worker *first = stage_add_worker(self, WITH_FFT, 0);
    stage_worker *second = stage_add_worker(self, WITH_FFT, 0);
    stage_submit(self, "plain", "q", 1, "");
    stage_submit(self, "fft", "q", 1, "");
    finish_all(self, first);
    finish_all(self, second);
    stage_submit(self, "fft", "q", 1, "");
    assert_int_equal(second->batches.length, 1);
    stage_submit(self, "fft", "q", 1, "");
    assert_int_equal(first->batches.length, 1); /* an idle one is better than waiting */
}

static void a_job_goes_to_a_worker_with_room_if_there_is_one(void **state)
{
    stage *self = *state;
    stage_worker *small = stage_add_worker(self, "", 4 * KQ_MIB);
    uint64_t hopeless = stage_submit(self, "large", "q", 1, "'max_attempts': 1");
    stage_finish(self, small, KQ_VERDICT_NO_ROOM, 10);
    assert_status(self, hopeless, "failed");

    stage_worker *large = stage_add_worker(self, "", 64 * KQ_MIB);
    uint64_t id = stage_submit(self, "large", "q", 6, "");
    finish_all(self, large);
    assert_status(self, id + 5, "done");
    assert_int_equal(small->batches.length, 0);
}

static bool is_healthy(stage *self)
{
    return number_at(stage_ask(self, "{'op': 'status'}"), "healthy");
}

static void health_fails_when_work_waits_and_nothing_finishes(void **state)
{
    stage *self = *state;
    assert_false(is_healthy(self));
    stage_worker *worker = stage_add_worker(self, "", 0);
    stage_ask(self, "{'op': 'set_queue', 'queue': 'held', 'paused': true}");
    stage_submit(self, "plain", "held", 1, "");
    stage_pass(self, 2 * STAGE_STALL_US);
    stage_submit(self, "plain", "q", 1, "");
    stage_pass(self, STAGE_STALL_US - KQ_SECOND);
    assert_true(is_healthy(self));
    stage_pass(self, 2 * KQ_SECOND);
    assert_contains(text_at(stage_ask(self, "{'op': 'status'}"), "problem"),
                    "no worker has finished");
    finish_all(self, worker);
    assert_true(is_healthy(self));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        staged_test(jobs_that_cannot_run_delay_nothing_and_say_why),
        staged_test(a_second_queue_starts_within_two_batches_of_a_backlog),
        staged_test(weights_divide_device_time_whatever_a_job_costs),
        staged_test(higher_priorities_go_first_and_equal_ones_in_order),
        staged_test(a_jump_of_the_wall_clock_moves_no_timer),
        staged_test(delays_and_deadlines_outlast_a_restart),
        staged_test(a_cancel_and_a_result_leave_the_outcome_that_the_reply_gave),
        staged_test(unknown_ids_are_answered_at_once_and_queued_ones_are_waited_for),
        staged_test(a_pause_outlasts_a_restart_and_holds_only_its_queue),
        staged_test(a_job_fails_with_its_parent_and_its_retry_waits_for_the_parents),
        staged_test(a_worker_that_has_the_pipeline_loaded_is_preferred),
        staged_test(a_job_goes_to_a_worker_with_room_if_there_is_one),
        staged_test(health_fails_when_work_waits_and_nothing_finishes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
