/* A ROUTER that a test answers by hand, and a client that is connected to it. */
#pragma once

#include <stdatomic.h>

#include "client/kernq.h"
#include "common/pack.h"
#include "common/socket.h"
#include "common/unpack.h"
#include "tests/support/testing.h"

enum {
    MOCK_MAX_JOBS = 4096
};

typedef struct {
    zmq_msg_t peer;
    kq_buffer bytes;
    zmq_msg_t data; /* its second frame, or empty */
    kq_unpacker unpacker;
    const kq_value *map;
    size_t part_count;
} mock_request;

/* What the callbacks of one job were given. A job is named by its seed, which the mock also uses
 * as its id and its output. */
typedef struct {
    atomic_int answers;
    kernq_code code;
    ptrdiff_t job;
    bool in_doubt;
    uint64_t id;
    kernq_status status;
    uint64_t output;
} mock_outcome;

typedef struct {
    void *folder;
    char *endpoint;
    void *context;
    void *router;
    GPtrArray *requests;
    kernq_client *client;
    mock_outcome outcomes[MOCK_MAX_JOBS];
} mock_broker;

int mock_setup(void **state);
int mock_teardown(void **state);

#define mock_test(name) cmocka_unit_test_setup_teardown(name, mock_setup, mock_teardown)

void mock_listen(mock_broker *mock);
void mock_stop(mock_broker *mock);
void mock_reopen_client(mock_broker *mock, kernq_options options);

/* The next request, put together from its parts. It lives until the teardown. */
const mock_request *mock_receive(mock_broker *mock);
const mock_request *mock_try_receive(mock_broker *mock, int timeout_ms); /* NULL if none comes */

uint64_t mock_number(const mock_request *request, const char *field); /* 0 if it is absent */
bool mock_op_is(const mock_request *request, const char *op);
size_t mock_job_count(const mock_request *request); /* jobs or ids */
uint64_t mock_job(const mock_request *request, size_t index);

typedef struct {
    uint64_t pending_job; /* is still queued */
    size_t page_jobs;     /* 0 for all */
} mock_answer;

void mock_accept(mock_broker *mock, const mock_request *request, mock_answer answer);
void mock_refuse(mock_broker *mock, const mock_request *request, kq_code code, ptrdiff_t job);

/* Records the outcomes of a call whose first job has the outcome at `data`. */
kernq_callback mock_record;

/* Makes one asynchronous run of the jobs `first` onwards. */
void mock_start(mock_broker *mock, uint64_t first, size_t count, const char *stream);
const mock_outcome *mock_await(mock_broker *mock, uint64_t job);
void mock_assert_done(mock_broker *mock, uint64_t job);
