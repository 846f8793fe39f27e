/* What the client sends, and makes of each kind of reply. Calls made before the mock listens are
 * certain to be gathered together. */
#include "common/limits.h"
#include "tests/client/mock_broker.h"

enum {
    QUIET_MS = 50
};

static const mock_answer ALL_DONE = {0};

static void start_singles(mock_broker *mock, uint64_t last, const char *stream)
{
    for (uint64_t job = 1; job <= last; job++)
        mock_start(mock, job, 1, stream);
}

static void start_with_timeout(mock_broker *mock, uint64_t seed, uint64_t timeout_ms)
{
    kernq_error err;
    kernq_job job = {.has_seed = true, .seed = seed};
    kernq_batch batch = {.pipeline = "mock", .jobs = &job, .count = 1, .timeout_ms = timeout_ms};
    assert_ok(kernq_run_async(mock->client, &batch, mock_record, &mock->outcomes[seed], &err), err);
}

static void connect_first(mock_broker *mock)
{
    mock_listen(mock);
    mock_start(mock, MOCK_MAX_JOBS - 1, 1, NULL);
    mock_accept(mock, mock_receive(mock), ALL_DONE);
    mock_assert_done(mock, MOCK_MAX_JOBS - 1);
}

static void calls_share_requests_of_a_bounded_size(void **state)
{
    mock_broker *mock = *state;
    start_singles(mock, 1500, NULL);
    mock_listen(mock);
    const mock_request *first = mock_receive(mock);
    const mock_request *second = mock_receive(mock);
    assert_int_equal(mock_job_count(first), 1024);
    assert_int_equal(mock_job_count(second), 1500 - 1024);
    mock_accept(mock, second, ALL_DONE);
    mock_accept(mock, first, ALL_DONE);
    for (uint64_t job = 1; job <= 1500; job++)
        mock_assert_done(mock, job);
}

static void a_lone_job_does_not_wait_for_an_earlier_answer(void **state)
{
    mock_broker *mock = *state;
    mock_listen(mock);
    for (uint64_t job = 1; job <= 20; job++) {
        mock_start(mock, job, 1, NULL);
        assert_int_equal(mock_job(mock_receive(mock), 0), job);
    }
}

static void a_slow_job_does_not_hold_back_its_neighbours(void **state)
{
    mock_broker *mock = *state;
    start_singles(mock, 3, NULL);
    mock_listen(mock);
    const mock_request *run = mock_receive(mock);
    assert_true(mock_number(run, "wait_ms") >= 100);
    mock_accept(mock, run, (mock_answer){.pending_job = 2});
    mock_assert_done(mock, 1);
    mock_assert_done(mock, 3);

    const mock_request *sequel = mock_receive(mock);
    assert_true(mock_op_is(sequel, "results"));
    assert_int_equal(mock_job_count(sequel), 1);
    assert_int_equal(mock->outcomes[2].answers, 0);
    mock_accept(mock, sequel, ALL_DONE);
    mock_assert_done(mock, 2);
}

static void pages_are_fetched_until_none_is_left(void **state)
{
    mock_broker *mock = *state;
    mock_listen(mock);
    mock_start(mock, 1, 10, NULL);
    for (int left = 10; left > 0; left -= 3) {
        const mock_request *request = mock_receive(mock);
        assert_int_equal(mock_job_count(request), left);
        mock_accept(mock, request, (mock_answer){.page_jobs = 3});
    }
    for (uint64_t job = 1; job <= 10; job++)
        mock_assert_done(mock, job);
}

static void a_bad_job_fails_only_its_own_call(void **state)
{
    mock_broker *mock = *state;
    mock_start(mock, 1, 2, NULL);
    mock_start(mock, 3, 3, NULL);
    mock_start(mock, 6, 1, NULL);
    mock_listen(mock);
    mock_refuse(mock, mock_receive(mock), KQ_ERR_INVALID, 3);
    for (size_t accepted = 0; accepted < 3;) {
        const mock_request *request = mock_receive(mock);
        accepted += mock_job_count(request);
        mock_accept(mock, request, ALL_DONE);
    }
    for (uint64_t job = 3; job <= 5; job++) {
        assert_int_equal(mock_await(mock, job)->code, KERNQ_INVALID);
        assert_int_equal(mock->outcomes[job].job, 1);
        assert_false(mock->outcomes[job].in_doubt);
    }
    mock_assert_done(mock, 1);
    mock_assert_done(mock, 2);
    mock_assert_done(mock, 6);
    assert_null(mock_try_receive(mock, QUIET_MS));
}

static void a_chain_waits_out_a_full_queue_and_ends_at_its_first_failure(void **state)
{
    mock_broker *mock = *state;
    mock_reopen_client(mock, (kernq_options){.chained = true});
    start_singles(mock, 3, NULL);
    mock_listen(mock);
    const mock_request *first = mock_receive(mock);
    const mock_request *second = mock_receive(mock);
    assert_int_equal(mock_number(second, "follows"), mock_number(first, "seq"));
    assert_int_equal(mock_number(mock_receive(mock), "follows"), mock_number(second, "seq"));
    mock_accept(mock, first, ALL_DONE);
    mock_refuse(mock, second, KQ_ERR_FULL, -1);

    second = mock_receive(mock);
    assert_int_equal(mock_job(second, 0), 2);
    mock_refuse(mock, second, KQ_ERR_INVALID, 0);
    mock_assert_done(mock, 1);
    assert_int_equal(mock_await(mock, 2)->job, 0);
    mock_start(mock, 4, 1, NULL);
    for (uint64_t job = 3; job <= 4; job++) {
        assert_int_equal(mock_await(mock, job)->code, KERNQ_INVALID);
        assert_int_equal(mock->outcomes[job].job, -1);
        assert_false(mock->outcomes[job].in_doubt);
    }
    assert_null(mock_try_receive(mock, QUIET_MS));
}

static void a_request_that_never_fits_is_halved_until_it_does(void **state)
{
    mock_broker *mock = *state;
    start_singles(mock, 40, NULL);
    mock_listen(mock);
    for (size_t accepted = 0, turn = 0; accepted < 40; turn++) {
        const mock_request *request = mock_receive(mock);
        if (mock_job_count(request) > 3) {
            mock_refuse(mock, request, turn % 2 ? KQ_ERR_FULL : KQ_ERR_TOO_LARGE, -1);
            continue;
        }
        accepted += mock_job_count(request);
        mock_accept(mock, request, ALL_DONE);
    }
    for (uint64_t job = 1; job <= 40; job++)
        mock_assert_done(mock, job);
}

static void a_full_queue_is_tried_until_the_deadline(void **state)
{
    mock_broker *mock = *state;
    connect_first(mock);
    start_with_timeout(mock, 1, 300);
    size_t tries = 0;
    while (!mock->outcomes[1].answers) {
        const mock_request *request = mock_try_receive(mock, 1);
        if (request)
            mock_refuse(mock, request, KQ_ERR_FULL, -1);
        tries += request != NULL;
    }
    assert_in_range(tries, 2, 10);
    assert_int_equal(mock->outcomes[1].code, KERNQ_FULL);
    assert_false(mock->outcomes[1].in_doubt);
}

static void a_run_out_of_time_gives_its_result_as_it_stands(void **state)
{
    mock_broker *mock = *state;
    connect_first(mock);
    start_with_timeout(mock, 1, 20);
    const mock_request *run = mock_receive(mock);
    assert_in_range(mock_number(run, "wait_ms"), 0, 20);
    g_usleep(21000);
    mock_accept(mock, run, (mock_answer){.pending_job = 1});
    assert_int_equal(mock_await(mock, 1)->code, KERNQ_OK);
    assert_int_equal(mock->outcomes[1].status, KERNQ_QUEUED);
    assert_int_equal(mock->outcomes[1].id, 1);
}

static void a_silent_broker_leaves_the_outcome_in_doubt_and_gets_no_repeat(void **state)
{
    mock_broker *mock = *state;
    connect_first(mock);
    start_with_timeout(mock, 1, 1);
    const mock_request *run = mock_receive(mock);
    assert_int_equal(mock_await(mock, 1)->code, KERNQ_TIMEOUT);
    assert_true(mock->outcomes[1].in_doubt);
    mock_accept(mock, run, ALL_DONE);
    assert_null(mock_try_receive(mock, QUIET_MS));
    assert_int_equal(mock->outcomes[1].answers, 1);
}

static void a_call_that_expires_unsent_is_never_sent(void **state)
{
    mock_broker *mock = *state;
    start_with_timeout(mock, 1, 10);
    mock_start(mock, 2, 1, NULL);
    assert_int_equal(mock_await(mock, 1)->code, KERNQ_NO_BROKER);
    assert_false(mock->outcomes[1].in_doubt);
    mock_listen(mock);
    const mock_request *request = mock_receive(mock);
    assert_int_equal(mock_job_count(request), 1);
    assert_int_equal(mock_job(request, 0), 2);
}

static void what_a_lost_broker_left_unanswered_is_resent_unchanged_and_in_order(void **state)
{
    mock_broker *mock = *state;
    const mock_request *sent[3];
    mock_listen(mock);
    for (size_t i = 0; i < 3; i++) {
        mock_start(mock, i + 1, 1, "s");
        sent[i] = mock_receive(mock);
    }
    assert_int_equal(mock_number(sent[0], "follows"), 0);
    assert_int_equal(mock_number(sent[2], "follows"), mock_number(sent[1], "seq"));
    mock_accept(mock, sent[0], ALL_DONE);
    mock_stop(mock);
    mock_assert_done(mock, 1);

    mock_listen(mock);
    for (size_t i = 1; i < 3; i++) {
        const mock_request *again = mock_receive(mock);
        assert_int_equal(mock_job(again, 0), i + 1);
        assert_int_equal(mock_number(again, "producer"), mock_number(sent[i], "producer"));
        assert_int_equal(mock_number(again, "seq"), mock_number(sent[i], "seq"));
        sent[i] = again;
    }
    assert_int_equal(mock_number(sent[2], "follows"), mock_number(sent[1], "seq"));
    mock_accept(mock, sent[1], ALL_DONE);
    mock_accept(mock, sent[2], ALL_DONE);
    mock_assert_done(mock, 2);
    mock_assert_done(mock, 3);
}

static void a_broker_that_stays_away_is_reported_with_the_accepted_id(void **state)
{
    mock_broker *mock = *state;
    mock_reopen_client(mock, (kernq_options){.patience_ms = 50});
    mock_listen(mock);
    mock_start(mock, 1, 1, NULL);
    mock_accept(mock, mock_receive(mock), (mock_answer){.pending_job = 1});
    mock_stop(mock);
    assert_int_equal(mock_await(mock, 1)->code, KERNQ_NO_BROKER);
    assert_int_equal(mock->outcomes[1].id, 1);
    assert_true(mock->outcomes[1].in_doubt);
}

/* Follows the protocol's rules for `seq` and `follows`, and misbehaves in every way allowed. */
typedef struct {
    GRand *dice;
    GHashTable *accepted; /* seq to the number of its jobs */
    uint64_t next_job;
} moody_broker;

static bool is_bad(uint64_t job)
{
    return job % 97 == 0;
}

static size_t accepted_jobs(const moody_broker *broker, uint64_t seq)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(broker->accepted, GSIZE_TO_POINTER(seq)));
}

static kq_code admit(moody_broker *broker, const mock_request *request, ptrdiff_t *bad_job)
{
    uint64_t seq = mock_number(request, "seq");
    uint64_t follows = mock_number(request, "follows");
    if (accepted_jobs(broker, seq)) {
        assert_int_equal(mock_job_count(request), accepted_jobs(broker, seq));
        return KQ_OK;
    }
    if (follows && !accepted_jobs(broker, follows))
        return KQ_ERR_UNAVAILABLE;
    if (g_rand_int_range(broker->dice, 0, 8) == 0)
        return KQ_ERR_FULL;
    for (size_t i = 0; i < mock_job_count(request); i++) {
        if (is_bad(mock_job(request, i))) {
            *bad_job = (ptrdiff_t)i;
            return KQ_ERR_INVALID;
        }
    }
    for (size_t i = 0; i < mock_job_count(request); i++) {
        broker->next_job += is_bad(broker->next_job);
        assert_int_equal(mock_job(request, i), broker->next_job++);
    }
    g_hash_table_insert(broker->accepted, GSIZE_TO_POINTER(seq),
                        GSIZE_TO_POINTER(mock_job_count(request)));
    return KQ_OK;
}

static void serve_moodily(mock_broker *mock, moody_broker *broker, const mock_request *request)
{
    ptrdiff_t bad_job = -1;
    kq_code code = mock_op_is(request, "run") ? admit(broker, request, &bad_job) : KQ_OK;
    if (g_rand_int_range(broker->dice, 0, 40) == 0) {
        mock_stop(mock);
        mock_listen(mock);
    } else if (code == KQ_OK) {
        mock_accept(mock, request, (mock_answer){.page_jobs = 50});
    } else {
        mock_refuse(mock, request, code, bad_job);
    }
}

static void a_stream_is_accepted_once_and_in_order_through_refusals_and_restarts(void **state)
{
    enum {
        JOBS = 3000
    };
    mock_broker *mock = *state;
    moody_broker broker = {g_rand_new_with_seed(1), g_hash_table_new(NULL, NULL), 1};
    mock_listen(mock);
    for (uint64_t started = 0, answered = 0; answered < JOBS;) {
        for (int burst = g_rand_int_range(broker.dice, 0, 20); burst > 0 && started < JOBS; burst--)
            mock_start(mock, ++started, 1, "s");
        const mock_request *request = mock_try_receive(mock, 1);
        if (request)
            serve_moodily(mock, &broker, request);
        while (answered < JOBS && mock->outcomes[answered + 1].answers)
            answered++;
    }
    for (uint64_t job = 1; job <= JOBS; job++) {
        if (is_bad(job))
            assert_int_equal(mock_await(mock, job)->code, KERNQ_INVALID);
        else
            mock_assert_done(mock, job);
    }
    assert_int_equal(broker.next_job, JOBS + 1);
    g_hash_table_unref(broker.accepted);
    g_rand_free(broker.dice);
}

static void a_large_job_that_follows_no_pattern_travels_in_parts(void **state)
{
    mock_broker *mock = *state;
    kernq_error err;
    size_t size = KQ_MAX_FRAME_BYTES + 1;
    g_autofree uint8_t *data = g_malloc0(size);
    data[size - 1] = 7;
    kernq_input inputs[] = {{"x", .tensor = {KERNQ_UINT8, 1, {(int64_t)size}, data, size}},
                            {"gain", KERNQ_REAL, .real = 2}};
    kernq_job job = {.inputs = inputs, .input_count = 2, .has_seed = true, .seed = 1};
    kernq_batch batch = {.pipeline = "mock", .jobs = &job, .count = 1};
    mock_listen(mock);
    assert_ok(kernq_submit_async(mock->client, &batch, mock_record, &mock->outcomes[1], &err), err);

    const mock_request *request = mock_receive(mock);
    const kq_value *sent = kq_value_find(request->map, "jobs")->via.array.ptr;
    kq_bytes bytes =
        kq_value_bytes(kq_value_find(kq_value_find(kq_value_find(sent, "inputs"), "x"), "data"));
    assert_true(request->part_count > 1);
    assert_true(kq_bytes_equal(bytes, (kq_bytes){data, size}));
    mock_accept(mock, request, ALL_DONE);
    assert_int_equal(mock_await(mock, 1)->id, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        mock_test(calls_share_requests_of_a_bounded_size),
        mock_test(a_lone_job_does_not_wait_for_an_earlier_answer),
        mock_test(a_slow_job_does_not_hold_back_its_neighbours),
        mock_test(pages_are_fetched_until_none_is_left),
        mock_test(a_bad_job_fails_only_its_own_call),
        mock_test(a_request_that_never_fits_is_halved_until_it_does),
        mock_test(a_full_queue_is_tried_until_the_deadline),
        mock_test(a_run_out_of_time_gives_its_result_as_it_stands),
        mock_test(a_silent_broker_leaves_the_outcome_in_doubt_and_gets_no_repeat),
        mock_test(a_call_that_expires_unsent_is_never_sent),
        mock_test(what_a_lost_broker_left_unanswered_is_resent_unchanged_and_in_order),
        mock_test(a_broker_that_stays_away_is_reported_with_the_accepted_id),
        mock_test(a_stream_is_accepted_once_and_in_order_through_refusals_and_restarts),
        mock_test(a_chain_waits_out_a_full_queue_and_ends_at_its_first_failure),
        mock_test(a_large_job_that_follows_no_pattern_travels_in_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
