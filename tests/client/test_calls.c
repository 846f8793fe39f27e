/* The promises of kernq.h about threads, memory and errors. */
#include "tests/client/mock_broker.h"

enum {
    THREADS = 8,
    RUNS = 200
};

static const kernq_job JOB_ONE = {.has_seed = true, .seed = 1};
static const kernq_batch BATCH_ONE = {.pipeline = "mock", .jobs = &JOB_ONE, .count = 1};

typedef struct {
    kernq_client *client;
    uint64_t first_job;
    gint *finished_threads;
    size_t right_answers;
} caller;

static void *make_blocking_runs(void *data)
{
    caller *self = data;
    for (uint64_t seed = self->first_job; seed < self->first_job + RUNS; seed++) {
        kernq_job job = {.has_seed = true, .seed = seed};
        kernq_batch batch = {.pipeline = "mock", .jobs = &job, .count = 1};
        kernq_result *result = kernq_run(self->client, &batch, NULL);
        self->right_answers += result && result->digest == ~seed &&
                               *(const uint64_t *)result->outputs[0].tensor.data == seed;
        kernq_results_free(result);
    }
    g_atomic_int_inc(self->finished_threads);
    return NULL;
}

static void threads_get_their_own_results_also_when_the_client_starts_its_own(void **state)
{
    mock_broker *mock = *state;
    gint finished = 0;
    caller callers[THREADS];
    GThread *threads[THREADS];
    mock_listen(mock);
    for (size_t i = 0; i < THREADS; i++) {
        callers[i] = (caller){mock->client, 2 + i * RUNS, &finished, 0};
        threads[i] = g_thread_new("caller", make_blocking_runs, &callers[i]);
    }
    for (size_t served = 0; g_atomic_int_get(&finished) < THREADS;) {
        const mock_request *request = mock_try_receive(mock, 1);
        if (request)
            mock_accept(mock, request, (mock_answer){0});
        if (request && ++served == RUNS / 2)
            mock_start(mock, 1, 1, NULL);
    }
    for (size_t i = 0; i < THREADS; i++) {
        g_thread_join(threads[i]);
        assert_int_equal(callers[i].right_answers, RUNS);
    }
    mock_assert_done(mock, 1);
}

static void *answer_three_requests(void *mock)
{
    mock_accept(mock, mock_receive(mock), (mock_answer){0});
    mock_accept(mock, mock_receive(mock), (mock_answer){.pending_job = 5});
    mock_refuse(mock, mock_receive(mock), KQ_ERR_NOT_FOUND, -1);
    return NULL;
}

static void blocking_calls_give_answers_that_outlive_the_client(void **state)
{
    mock_broker *mock = *state;
    kernq_error err;
    kernq_pipeline_id added;
    kernq_reply reply;
    mock_listen(mock);
    GThread *server = g_thread_new("mock", answer_three_requests, mock);
    assert_ok(kernq_add_pipeline(mock->client, &(kernq_pipeline){"{}", 2, "w", 1, 0}, &added, &err),
              err);
    assert_string_equal(added.version, "0123abcd");
    kernq_result *results = kernq_results(mock->client, (uint64_t[]){4, 5}, 2, 0, &err);
    assert_ok(results, err);
    const char status[] = "\x81\xa2op\xa6status";
    assert_refused(kernq_request(mock->client, status, sizeof status - 1, &reply, &err), err,
                   KERNQ_NOT_FOUND, "the mock says no");
    g_thread_join(server);

    g_clear_pointer(&mock->client, kernq_close);
    assert_int_equal(*(const uint64_t *)kernq_result_output(&results[0], "y")->data, 4);
    assert_null(kernq_result_output(&results[0], "z"));
    assert_string_equal(kernq_status_name(results[1].status), "queued");
    assert_string_equal(results[1].reason, "no worker");
    kernq_results_free(results);
}

static void a_missing_broker_is_named(void **state)
{
    mock_broker *mock = *state;
    kernq_error err;
    mock_reopen_client(mock, (kernq_options){.connect_ms = 20});
    assert_refused(kernq_run(mock->client, &BATCH_ONE, &err), err, KERNQ_NO_BROKER, mock->endpoint);
    assert_false(err.in_doubt);
    assert_string_equal(kernq_code_name(err.code), "no_broker");
    assert_refused(kernq_open(&(kernq_options){.endpoint = "inproc://x"}, &err), err, KERNQ_DENIED,
                   "expected ipc://PATH or tcp://");
}

static void what_cannot_be_encoded_is_refused_at_once(void **state)
{
    kernq_client *client = ((mock_broker *)*state)->client;
    kernq_error err;
    kernq_reply reply;
    kernq_input input = {"x", .tensor.rank = 9};
    kernq_job jobs[] = {JOB_ONE, {.inputs = &input, .input_count = 1}};
    kernq_batch batch = {.pipeline = "mock", .jobs = jobs, .count = 2};
    assert_refused(kernq_run(client, &batch, &err), err, KERNQ_INVALID, "input x: expected a rank");
    assert_int_equal(err.job, 1);
    input.tensor = (kernq_tensor){.size_bytes = 4};
    assert_refused(kernq_run(client, &batch, &err), err, KERNQ_INVALID, "got NULL");
    batch.count = 0;
    assert_refused(kernq_run(client, &batch, &err), err, KERNQ_INVALID, "at least one job");
    assert_refused(kernq_run_async(client, &BATCH_ONE, NULL, NULL, &err), err, KERNQ_INVALID,
                   "callback");
    assert_refused(kernq_request(client, "\x90", 1, &reply, &err), err, KERNQ_INVALID, "a map");
}

static void chain_next_job(void *data, size_t index G_GNUC_UNUSED,
                           const kernq_result *result G_GNUC_UNUSED,
                           const kernq_error *err G_GNUC_UNUSED)
{
    mock_broker *mock = data;
    kernq_error refusal = {0};
    kernq_flush(mock->client, &refusal);
    mock->outcomes[0].code = refusal.code;
    mock_start(mock, 2, 1, NULL);
}

static void a_callback_may_start_a_call_but_not_block(void **state)
{
    mock_broker *mock = *state;
    kernq_error err;
    mock_listen(mock);
    assert_ok(kernq_submit_async(mock->client, &BATCH_ONE, chain_next_job, mock, &err), err);
    mock_accept(mock, mock_receive(mock), (mock_answer){0});
    mock_accept(mock, mock_receive(mock), (mock_answer){0});
    assert_ok(kernq_flush(mock->client, &err), err);
    assert_int_equal(mock->outcomes[2].answers, 1);
    assert_int_equal(mock->outcomes[0].code, KERNQ_INVALID);
}

static void the_window_holds_a_producer_back_and_closing_answers_the_rest(void **state)
{
    mock_broker *mock = *state;
    kernq_error err;
    kernq_batch impatient = BATCH_ONE;
    impatient.timeout_ms = 20;
    mock_reopen_client(mock, (kernq_options){.window_bytes = 1});
    mock_listen(mock);
    mock_start(mock, 1, 1, NULL);
    const mock_request *first = mock_receive(mock);
    assert_refused(kernq_run_async(mock->client, &impatient, mock_record, mock->outcomes, &err),
                   err, KERNQ_FULL, "not accepted yet");
    mock_accept(mock, first, (mock_answer){.pending_job = 1});
    mock_start(mock, 2, 1, NULL);

    g_clear_pointer(&mock->client, kernq_close);
    assert_int_equal(mock->outcomes[0].answers, 0);
    assert_int_equal(mock_await(mock, 1)->code, KERNQ_CLOSED);
    assert_int_equal(mock_await(mock, 2)->code, KERNQ_CLOSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        mock_test(threads_get_their_own_results_also_when_the_client_starts_its_own),
        mock_test(blocking_calls_give_answers_that_outlive_the_client),
        mock_test(a_missing_broker_is_named),
        mock_test(what_cannot_be_encoded_is_refused_at_once),
        mock_test(a_callback_may_start_a_call_but_not_block),
        mock_test(the_window_holds_a_producer_back_and_closing_answers_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
