/* Connections and their calls. Every call is asynchronous, and libkernq's thread never takes the
 * GIL. It wakes the thread that waits for a finished call, or else leaves the call in the
 * connection's inbox, for a Python thread to collect. */
#include "client/python/native/native.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/queue.h>

#define CAPSULE "kernq.connection"
#define UNUSED __attribute__((unused))

typedef struct call call;

typedef struct {
    pid_t pid;
    pthread_mutex_t client_lock; /* keeps kernq_close apart from other calls */
    kernq_client *client;        /* NULL once closed */

    pthread_mutex_t inbox_lock;
    pthread_cond_t has_news;
    STAILQ_HEAD(, call) inbox;
    bool is_closed;
} connection;

struct call {
    kq_py_answers *answers;

    PyObject *tag; /* handed back with the answers; NULL if the caller waits for them */
    connection *owner;
    STAILQ_ENTRY(call) link;

    sem_t is_finished;
    atomic_bool is_half_left; /* the caller or libkernq's thread is done with it */
};

/* --- Connections ---------------------------------------------------------------------------- */

static int read_connection(PyObject *capsule, void *found)
{
    *(connection **)found = PyCapsule_GetPointer(capsule, CAPSULE);
    return *(connection **)found != NULL;
}

/* After a fork the client's threads are gone and its locks may be held, so it is left alone. */
static void shut(connection *self)
{
    if (self->pid != getpid())
        return;
    pthread_mutex_lock(&self->client_lock);
    kernq_close(self->client);
    self->client = NULL;
    pthread_mutex_unlock(&self->client_lock);

    pthread_mutex_lock(&self->inbox_lock);
    self->is_closed = true;
    pthread_cond_signal(&self->has_news);
    pthread_mutex_unlock(&self->inbox_lock);
}

static void free_connection(PyObject *capsule)
{
    connection *self = PyCapsule_GetPointer(capsule, CAPSULE);
    shut(self);
    free(self);
}

static PyObject *wrap_client(kernq_client *client)
{
    connection *self = malloc(sizeof *self);
    PyObject *capsule = self ? PyCapsule_New(self, CAPSULE, free_connection) : PyErr_NoMemory();
    if (!self || !capsule) {
        free(self);
        kernq_close(client);
        return NULL;
    }
    *self = (connection){.pid = getpid(),
                         .client_lock = PTHREAD_MUTEX_INITIALIZER,
                         .client = client,
                         .inbox_lock = PTHREAD_MUTEX_INITIALIZER,
                         .has_news = PTHREAD_COND_INITIALIZER,
                         .inbox = STAILQ_HEAD_INITIALIZER(self->inbox)};
    return Py_BuildValue("Ns", capsule, kernq_endpoint(client));
}

/* Python bounds what is in flight, so that no call waits where Ctrl-C cannot reach it. */
static PyObject *open_connection(PyObject *module UNUSED, PyObject *arguments)
{
    kernq_options options = {.window_bytes = SIZE_MAX};
    kernq_error err;
    int insecure;
    int chained;
    if (!PyArg_ParseTuple(arguments, "zzzpKKp", &options.endpoint, &options.dir, &options.key_file,
                          &insecure, &options.connect_ms, &options.patience_ms, &chained))
        return NULL;
    options.insecure = insecure;
    options.chained = chained;
    kernq_client *client = kernq_open(&options, &err);
    return client ? wrap_client(client) : kq_py_raise(&err, 0);
}

static PyObject *close_connection(PyObject *module UNUSED, PyObject *capsule)
{
    connection *self;
    if (!read_connection(capsule, &self))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    shut(self);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* --- Calls ---------------------------------------------------------------------------------- */

/* A call has either a batch or ids. */
typedef struct {
    const kernq_batch *batch;
    const uint64_t *ids;
    size_t count;
    uint64_t wait_ms;
    bool wants_outcome; /* run and results, rather than submit and cancel */
} question;

static void free_call(call *old)
{
    kq_py_answers_free(old->answers);
    sem_destroy(&old->is_finished);
    free(old);
}

/* The second to leave frees it, which is libkernq's thread if the caller was interrupted. */
static void leave_call(call *pending)
{
    if (atomic_exchange(&pending->is_half_left, true))
        free_call(pending);
}

static PyObject *hand_over_answers(call *finished)
{
    kq_py_answers *answers = finished->answers;
    finished->answers = NULL;
    return kq_py_answers_wrap(answers);
}

static void put_in_inbox(call *finished)
{
    connection *owner = finished->owner;
    pthread_mutex_lock(&owner->inbox_lock);
    STAILQ_INSERT_TAIL(&owner->inbox, finished, link);
    pthread_cond_signal(&owner->has_news);
    pthread_mutex_unlock(&owner->inbox_lock);
}

static void take_answer(void *data, size_t index, const kernq_result *result,
                        const kernq_error *err)
{
    call *pending = data;
    if (!kq_py_answers_put(pending->answers, index, result, err))
        return;
    if (pending->tag) {
        put_in_inbox(pending);
        return;
    }
    sem_post(&pending->is_finished);
    leave_call(pending);
}

/* A signal's handler may raise, which ends the wait but not the call. */
static PyObject *await_answers(call *pending)
{
    bool is_finished = false;
    while (!is_finished && PyErr_CheckSignals() == 0) {
        PyThreadState *thread = PyEval_SaveThread();
        is_finished = sem_wait(&pending->is_finished) == 0;
        PyEval_RestoreThread(thread);
    }
    PyObject *answers = is_finished ? hand_over_answers(pending) : NULL;
    leave_call(pending);
    return answers;
}

static bool send_question(kernq_client *client, const question *asked, call *pending,
                          kernq_error *err)
{
    if (!client) {
        *err = (kernq_error){KERNQ_CLOSED, -1, false, "the client is closed"};
        return false;
    }
    if (asked->batch)
        return (asked->wants_outcome ? kernq_run_async : kernq_submit_async)(
            client, asked->batch, take_answer, pending, err);
    if (asked->wants_outcome)
        return kernq_results_async(client, asked->ids, asked->count, asked->wait_ms, take_answer,
                                   pending, err);
    return kernq_cancel_async(client, asked->ids, asked->count, take_answer, pending, err);
}

/* With None for a tag it waits, and gives the answers. */
static PyObject *start_call(connection *self, PyObject *tag, const question *asked)
{
    kernq_error err;
    call *pending = malloc(sizeof *pending);
    kq_py_answers *answers = pending ? kq_py_answers_new(asked->count) : NULL;
    if (!answers) {
        free(pending);
        return PyErr_NoMemory();
    }
    bool waits = tag == Py_None;
    *pending = (call){.answers = answers, .tag = waits ? NULL : Py_NewRef(tag), .owner = self};
    sem_init(&pending->is_finished, false, 0);

    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&self->client_lock);
    bool is_sent = send_question(self->client, asked, pending, &err);
    pthread_mutex_unlock(&self->client_lock);
    PyEval_RestoreThread(thread);
    if (is_sent) /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the last user frees it */
        return waits ? await_answers(pending) : Py_NewRef(Py_None);

    Py_XDECREF(pending->tag);
    free_call(pending);
    return kq_py_raise(&err, 0);
}

static PyObject *start_jobs(PyObject *module UNUSED, PyObject *arguments)
{
    connection *self;
    PyObject *tag;
    PyObject *rows;
    PyObject *options;
    Py_ssize_t stacked;
    int wants_outcome;
    kq_py_jobs jobs = {0};
    if (!PyArg_ParseTuple(arguments, "O&OpO!nO!O", read_connection, &self, &tag, &wants_outcome,
                          &PyList_Type, &rows, &stacked, &PyDict_Type, &options, &jobs.to_array))
        return NULL;
    PyObject *started = NULL;
    if (kq_py_jobs_read(&jobs, rows, stacked, options)) {
        question asked = {&jobs.batch, .count = jobs.batch.count, .wants_outcome = wants_outcome};
        started = start_call(self, tag, &asked);
    }
    kq_py_jobs_clear(&jobs);
    return started;
}

static PyObject *start_ids(PyObject *module UNUSED, PyObject *arguments)
{
    connection *self;
    PyObject *tag;
    PyObject *list;
    int wants_outcome;
    question asked = {0};
    if (!PyArg_ParseTuple(arguments, "O&OpOK", read_connection, &self, &tag, &wants_outcome, &list,
                          &asked.wait_ms))
        return NULL;
    uint64_t *ids = kq_py_read_ids(list, &asked.count);
    asked.ids = ids;
    asked.wants_outcome = wants_outcome;
    PyObject *started = ids ? start_call(self, tag, &asked) : NULL;
    PyMem_Free(ids);
    return started;
}

static call *await_call(connection *self)
{
    pthread_mutex_lock(&self->inbox_lock);
    while (STAILQ_EMPTY(&self->inbox) && !self->is_closed)
        pthread_cond_wait(&self->has_news, &self->inbox_lock);
    call *finished = STAILQ_FIRST(&self->inbox);
    if (finished)
        STAILQ_REMOVE_HEAD(&self->inbox, link);
    pthread_mutex_unlock(&self->inbox_lock);
    return finished;
}

static PyObject *collect(PyObject *module UNUSED, PyObject *capsule)
{
    connection *self;
    if (!read_connection(capsule, &self))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    call *finished = await_call(self);
    PyEval_RestoreThread(thread);
    if (!finished)
        Py_RETURN_NONE;
    PyObject *pair = Py_BuildValue("NN", finished->tag, hand_over_answers(finished));
    free_call(finished);
    return pair;
}

/* --- The module, which _native.pyi describes ------------------------------------------------ */

static PyMethodDef functions[] = {
    {"open", open_connection, METH_VARARGS},
    {"close", close_connection, METH_O},
    {"start_jobs", start_jobs, METH_VARARGS},
    {"start_ids", start_ids, METH_VARARGS},
    {"collect", collect, METH_O},
    {"has_problem", kq_py_has_problem, METH_O},
    {"outcome", kq_py_outcome, METH_VARARGS},
    {"outputs", kq_py_outputs, METH_VARARGS},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernq._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void); /* NOLINT(bugprone-reserved-identifier) */

PyMODINIT_FUNC PyInit__native(void)
{
    if (strcmp(kernq_version(), KERNQ_VERSION) != 0)
        return PyErr_Format(PyExc_ImportError, "this kernq is for libkernq %s, but %s was loaded",
                            KERNQ_VERSION, kernq_version());
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "VERSION", KERNQ_VERSION) != 0)
        Py_CLEAR(module);
    return module;
}
