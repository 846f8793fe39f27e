#include "tests/client/mock_broker.h"

#include "common/clock.h"

#define DEADLINE_MS 20000

static void free_request(void *data)
{
    mock_request *request = data;
    zmq_msg_close(&request->peer);
    zmq_msg_close(&request->data);
    kq_buffer_free(&request->bytes);
    kq_unpacker_free(&request->unpacker);
    g_free(request);
}

void mock_listen(mock_broker *mock)
{
    mock->context = zmq_ctx_new();
    mock->router = zmq_socket(mock->context, ZMQ_ROUTER);
    assert_int_equal(zmq_setsockopt(mock->router, ZMQ_SNDHWM, &(int){0}, sizeof(int)), 0);
    assert_int_equal(zmq_setsockopt(mock->router, ZMQ_LINGER, &(int){1000}, sizeof(int)), 0);
    assert_int_equal(zmq_bind(mock->router, mock->endpoint), 0);
}

void mock_stop(mock_broker *mock)
{
    g_clear_pointer(&mock->router, zmq_close);
    g_clear_pointer(&mock->context, zmq_ctx_term);
}

void mock_reopen_client(mock_broker *mock, kernq_options options)
{
    kernq_error err;
    kernq_close(mock->client);
    options.dir = mock->folder;
    if (!options.connect_ms)
        options.connect_ms = DEADLINE_MS;
    assert_ok(mock->client = kernq_open(&options, &err), err);
}

int mock_setup(void **state)
{
    mock_broker *mock = *state = g_new0(mock_broker, 1);
    if (kq_test_make_folder(&mock->folder) != 0)
        return -1;
    mock->endpoint = kq_endpoint_of_dir(mock->folder);
    mock->requests = g_ptr_array_new_with_free_func(free_request);
    mock_reopen_client(mock, (kernq_options){0});
    return 0;
}

int mock_teardown(void **state)
{
    g_autofree mock_broker *mock = *state;
    kernq_close(mock->client);
    g_ptr_array_unref(mock->requests);
    mock_stop(mock);
    g_free(mock->endpoint);
    return kq_test_remove_folder(&mock->folder);
}

static void parse(mock_request *request, kq_bytes bytes)
{
    kq_error err;
    assert_ok(request->map = kq_unpack(&request->unpacker, bytes, &err), err);
}

/* Appends the next frame, or the data of the part in it. Tells whether the request is whole. */
static bool receive_frame(mock_broker *mock, mock_request *request)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    assert_true(zmq_msg_recv(&request->peer, mock->router, 0) > 0);
    assert_true(zmq_msg_recv(&frame, mock->router, 0) > 0);
    if (zmq_msg_more(&frame))
        assert_true(zmq_msg_recv(&request->data, mock->router, 0) > 0);
    kq_bytes piece = kq_message_bytes(&frame);
    size_t total = piece.size;
    parse(request, piece);
    if (mock_op_is(request, "part")) {
        assert_int_equal(mock_number(request, "offset"), request->bytes.size);
        piece = kq_value_bytes(kq_value_find(request->map, "data"));
        total = mock_number(request, "total");
        request->part_count++;
    }
    kq_buffer_append(&request->bytes, piece.data, piece.size);
    zmq_msg_close(&frame);
    return request->bytes.size == total;
}

const mock_request *mock_try_receive(mock_broker *mock, int timeout_ms)
{
    if (zmq_poll(&(zmq_pollitem_t){mock->router, .events = ZMQ_POLLIN}, 1, timeout_ms) <= 0)
        return NULL;
    mock_request *request = g_new0(mock_request, 1);
    g_ptr_array_add(mock->requests, request);
    zmq_msg_init(&request->peer);
    zmq_msg_init(&request->data);
    while (!receive_frame(mock, request))
        continue;
    parse(request, kq_buffer_bytes(&request->bytes));
    return request;
}

const mock_request *mock_receive(mock_broker *mock)
{
    const mock_request *request = mock_try_receive(mock, DEADLINE_MS);
    assert_ok(request, (kq_error){.message = "no request came"});
    return request;
}

uint64_t mock_number(const mock_request *request, const char *field)
{
    const kq_value *value = kq_value_find(request->map, field);
    return value ? value->via.u64 : 0;
}

bool mock_op_is(const mock_request *request, const char *op)
{
    return kq_bytes_is(kq_value_bytes(kq_value_find(request->map, "op")), op);
}

static msgpack_object_array jobs_of(const mock_request *request)
{
    const kq_value *list = kq_value_find(request->map, "jobs");
    if (!list)
        list = kq_value_find(request->map, "ids");
    return list ? list->via.array : (msgpack_object_array){0};
}

size_t mock_job_count(const mock_request *request)
{
    return jobs_of(request).size;
}

uint64_t mock_job(const mock_request *request, size_t index)
{
    msgpack_object_array jobs = jobs_of(request);
    assert_ok(index < jobs.size, (kq_error){.message = "no such job"});
    const kq_value *seed = kq_value_find(&jobs.ptr[index], "seed");
    return seed ? seed->via.u64 : jobs.ptr[index].via.u64;
}

static kq_collection begin_reply(kq_buffer *out, const mock_request *request, bool ok)
{
    kq_collection reply = kq_begin_map(out);
    kq_pack_uint(kq_key(&reply, "ref"), mock_number(request, "ref"));
    kq_pack_bool(kq_key(&reply, "ok"), ok);
    kq_pack_string(kq_key(&reply, "added_in_a_later_release"), "yes");
    return reply;
}

static void send_reply(mock_broker *mock, const mock_request *request, kq_buffer *reply)
{
    kq_bytes peer = kq_message_bytes((zmq_msg_t *)&request->peer);
    assert_true(zmq_send(mock->router, peer.data, peer.size, ZMQ_SNDMORE) > 0);
    assert_true(kq_socket_send_buffer(mock->router, reply, 0));
}

static void pack_result(kq_buffer *out, uint64_t job, bool is_done)
{
    kq_collection result = kq_begin_map(out);
    kq_pack_uint(kq_key(&result, "id"), job);
    kq_pack_string(kq_key(&result, "status"), is_done ? "done" : "queued");
    if (!is_done) {
        kq_pack_string(kq_key(&result, "reason"), "no worker");
        return;
    }
    kq_pack_digest(kq_key(&result, "digest"), ~job);
    kq_collection outputs = kq_begin_map(kq_key(&result, "outputs"));
    kq_pack_tensor(kq_key(&outputs, "y"), &(kq_tensor){KQ_UINT64, {1, {1}}, {&job, sizeof job}});
}

void mock_accept(mock_broker *mock, const mock_request *request, mock_answer answer)
{
    kq_buffer out = {0};
    kq_collection reply = begin_reply(&out, request, true);
    size_t count = mock_job_count(request);
    size_t paged = answer.page_jobs ? MIN(count, answer.page_jobs) : count;
    bool wants_ids = mock_op_is(request, "submit");
    kq_pack_array(kq_key(&reply, wants_ids ? "ids" : "results"), paged);
    for (size_t i = 0; i < count; i++) {
        uint64_t job = mock_job(request, i);
        if (i == paged)
            kq_pack_array(kq_key(&reply, "rest"), count - paged);
        if (wants_ids || i >= paged)
            kq_pack_uint(&out, job);
        else
            pack_result(&out, job, job != answer.pending_job);
    }
    if (mock_op_is(request, "add_pipeline")) {
        kq_pack_string(kq_key(&reply, "name"), "mock");
        kq_pack_string(kq_key(&reply, "version"), "0123abcd");
    }
    send_reply(mock, request, &out);
}

void mock_refuse(mock_broker *mock, const mock_request *request, kq_code code, ptrdiff_t job)
{
    kq_buffer out = {0};
    kq_collection reply = begin_reply(&out, request, false);
    kq_collection error = kq_begin_map(kq_key(&reply, "error"));
    kq_pack_string(kq_key(&error, "code"), kq_code_name(code));
    kq_pack_string(kq_key(&error, "message"), "the mock says no");
    kq_pack_bool(kq_key(&error, "retryable"), kq_code_is_retryable(code));
    if (job >= 0)
        kq_pack_int(kq_key(&error, "job"), job);
    send_reply(mock, request, &out);
}

void mock_record(void *data, size_t index, const kernq_result *result, const kernq_error *err)
{
    mock_outcome *outcome = (mock_outcome *)data + index;
    const kernq_tensor *y = kernq_result_output(result, "y");
    outcome->id = result->id;
    outcome->status = result->status;
    outcome->output = y ? *(const uint64_t *)y->data : 0;
    if (err) {
        outcome->code = err->code;
        outcome->job = err->job;
        outcome->in_doubt = err->in_doubt;
    }
    outcome->answers++;
}

void mock_start(mock_broker *mock, uint64_t first, size_t count, const char *stream)
{
    kernq_error err;
    g_autofree kernq_job *jobs = g_new(kernq_job, count);
    for (size_t i = 0; i < count; i++)
        jobs[i] = (kernq_job){.has_seed = true, .seed = first + i, .stream = stream};
    kernq_batch batch = {.pipeline = "mock", .jobs = jobs, .count = count};
    assert_ok(kernq_run_async(mock->client, &batch, mock_record, &mock->outcomes[first], &err),
              err);
}

const mock_outcome *mock_await(mock_broker *mock, uint64_t job)
{
    int64_t deadline_us = kq_clock_us() + DEADLINE_MS * KQ_MS;
    while (!mock->outcomes[job].answers && kq_clock_us() < deadline_us)
        g_usleep(200);
    assert_int_equal(mock->outcomes[job].answers, 1);
    return &mock->outcomes[job];
}

void mock_assert_done(mock_broker *mock, uint64_t job)
{
    const mock_outcome *outcome = mock_await(mock, job);
    assert_int_equal(outcome->code, KERNQ_OK);
    assert_int_equal(outcome->status, KERNQ_DONE);
    assert_int_equal(outcome->id, job);
    assert_int_equal(outcome->output, job);
}
