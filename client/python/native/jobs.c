/* From Python's inputs and options to a kernq_batch, without copying a tensor. */
#include "client/python/native/native.h"

static void *allocate(size_t count, size_t size)
{
    void *memory = PyMem_Calloc(count, size);
    return memory ? memory : PyErr_NoMemory();
}

static bool read_text(PyObject *value, const char **text)
{
    return PyArg_Parse(value, "z", text);
}

static int read_unsigned(PyObject *value, void *number)
{
    KQ_OWNED integer = PyNumber_Index(value);
    *(uint64_t *)number = integer ? PyLong_AsUnsignedLongLong(integer) : 0;
    return !PyErr_Occurred();
}

uint64_t *kq_py_read_ids(PyObject *list, size_t *count)
{
    Py_ssize_t size = PyList_Size(list);
    uint64_t *ids = size < 0 ? NULL : allocate(size, sizeof *ids);
    for (*count = 0; ids && (Py_ssize_t)*count < size; ++*count) {
        if (!read_unsigned(PyList_GetItem(list, (Py_ssize_t)*count), &ids[*count])) {
            PyMem_Free(ids);
            return NULL;
        }
    }
    return ids;
}

/* --- Inputs --------------------------------------------------------------------------------- */

/* Sets no exception. */
static bool borrow_tensor(kq_py_jobs *self, PyObject *value, kernq_tensor *tensor, bool is_stacked)
{
    Py_buffer *view = &self->views[self->view_count];
    if (PyObject_GetBuffer(value, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
        PyErr_Clear();
        return false;
    }
    int job_axes = is_stacked && view->ndim > 0;
    tensor->rank = view->ndim - job_axes;
    if (tensor->rank > KERNQ_MAX_RANK || !kq_py_dtype_of(view, &tensor->dtype)) {
        PyBuffer_Release(view);
        return false;
    }
    for (int axis = 0; axis < tensor->rank; axis++)
        tensor->shape[axis] = view->shape[job_axes + axis];
    tensor->data = view->buf;
    tensor->size_bytes = view->len;
    self->view_count++;
    return true;
}

static bool read_tensor(kq_py_jobs *self, PyObject *value, kernq_input *input, bool is_stacked)
{
    if (borrow_tensor(self, value, &input->tensor, is_stacked))
        return true;
    KQ_OWNED array = PyObject_CallFunction(self->to_array, "sO", input->name, value);
    if (array && borrow_tensor(self, array, &input->tensor, is_stacked))
        return true;
    if (array)
        PyErr_Format(PyExc_TypeError,
                     "input %s: expected real numbers with at most %d axes, got %R", input->name,
                     KERNQ_MAX_RANK, value);
    return false;
}

/* kernq.Output is the only pair of a number and a text that makes sense as an input. */
static bool is_output(PyObject *value)
{
    return PyTuple_Check(value) && PyTuple_Size(value) == 2 &&
           PyUnicode_Check(PyTuple_GetItem(value, 1));
}

static bool read_input(kq_py_jobs *self, PyObject *item, kernq_input *input, bool is_stacked)
{
    PyObject *value;
    if (!PyArg_ParseTuple(item, "sO;an input's name must be a str", &input->name, &value))
        return false;
    if (PyFloat_Check(value)) {
        input->kind = KERNQ_REAL;
        return PyArg_Parse(value, "d", &input->real);
    }
    if (PyLong_Check(value)) {
        input->kind = KERNQ_INTEGER;
        return PyArg_Parse(value, "L", &input->integer);
    }
    if (is_output(value)) {
        input->kind = KERNQ_OUTPUT;
        return PyArg_ParseTuple(value, "O&s", read_unsigned, &input->job, &input->output);
    }
    return read_tensor(self, value, input, is_stacked);
}

/* Fills `kept` with each row's items, which no other thread can then change. Gives their number,
 * or -1. */
static Py_ssize_t keep_items(kq_py_jobs *self, PyObject *rows)
{
    Py_ssize_t total = 0;
    for (Py_ssize_t i = 0; i < PyList_Size(rows); i++) {
        PyObject *row = PyList_GetItem(rows, i);
        if (!PyDict_Check(row) && !PyObject_HasAttrString(row, "items")) {
            PyErr_Format(PyExc_TypeError, "expected a job's inputs as a dict by name, got %R",
                         Py_TYPE(row));
            return -1;
        }
        KQ_OWNED items = PyMapping_Items(row);
        if (!items || PyList_Append(self->kept, items) != 0)
            return -1;
        total += PyList_Size(items);
    }
    return total;
}

static bool read_rows(kq_py_jobs *self, bool is_stacked)
{
    kernq_input *next = self->inputs;
    for (Py_ssize_t row = 0; row < PyList_Size(self->kept); row++) {
        PyObject *items = PyList_GetItem(self->kept, row);
        self->jobs[row].inputs = next;
        self->jobs[row].input_count = PyList_Size(items);
        for (Py_ssize_t i = 0; i < PyList_Size(items); i++)
            if (!read_input(self, PyList_GetItem(items, i), next++, is_stacked))
                return false;
    }
    return true;
}

/* Gives each job its row of the first job's tensors. Numbers and 0-d arrays are shared. */
static void unstack(kq_py_jobs *self)
{
    size_t count = self->batch.count;
    size_t width = self->jobs[0].input_count;
    const Py_buffer *view = self->views;
    for (size_t column = 0; column < width; column++) {
        kernq_input input = self->inputs[column];
        bool is_sliced = input.kind == KERNQ_TENSOR && (view++)->ndim > 0;
        if (is_sliced)
            input.tensor.size_bytes /= count;
        for (size_t row = 0; row < count; row++) {
            self->inputs[row * width + column] = input;
            if (is_sliced)
                input.tensor.data = (const char *)input.tensor.data + input.tensor.size_bytes;
        }
    }
    for (size_t row = 0; row < count; row++) {
        self->jobs[row].inputs = self->inputs + row * width;
        self->jobs[row].input_count = width;
    }
}

/* --- Options -------------------------------------------------------------------------------- */

/* A label is None, a text for all jobs, or a list with one for each. */
static bool read_label(PyObject *label, size_t job, const char **text)
{
    PyObject *own = PyList_Check(label) ? PyList_GetItem(label, (Py_ssize_t)job) : label;
    return own && read_text(own, text);
}

/* The keywords are the names of kernq.h's fields. */
static bool read_options(kq_py_jobs *self, PyObject *options)
{
    static char *names[] = {
        "pipeline", "queue",    "call_timeout_ms", "key",        "stream",       "group", "seed",
        "priority", "delay_ms", "deadline_ms",     "timeout_ms", "max_attempts", "after", NULL};
    kernq_batch *batch = &self->batch;
    kernq_job job = {0};
    PyObject *key = Py_None;
    PyObject *stream = Py_None;
    PyObject *seed = Py_None;
    PyObject *after = NULL;
    KQ_OWNED nothing = PyTuple_New(0);
    if (!nothing ||
        !PyArg_ParseTupleAndKeywords(
            nothing, options, "s|zO&OOzOLO&O&O&O&O:a job", names, &batch->pipeline, &batch->queue,
            read_unsigned, &batch->timeout_ms, &key, &stream, &job.group, &seed, &job.priority,
            read_unsigned, &job.delay_ms, read_unsigned, &job.deadline_ms, read_unsigned,
            &job.timeout_ms, read_unsigned, &job.max_attempts, &after))
        return false;
    job.has_seed = seed != Py_None;
    if (job.has_seed && !read_unsigned(seed, &job.seed))
        return false;
    if (after && !(job.after = self->after = kq_py_read_ids(after, &job.after_count)))
        return false;
    for (size_t i = 0; i < batch->count; i++) {
        if (!read_label(key, i, &job.key) || !read_label(stream, i, &job.stream))
            return false;
        self->jobs[i] = job;
    }
    return true;
}

bool kq_py_jobs_read(kq_py_jobs *self, PyObject *rows, Py_ssize_t stacked, PyObject *options)
{
    self->kept = PyList_New(0);
    Py_ssize_t item_count = self->kept ? keep_items(self, rows) : -1;
    if (item_count < 0)
        return false;
    self->batch.count = stacked ? stacked : PyList_Size(rows);
    self->batch.jobs = self->jobs = allocate(self->batch.count, sizeof *self->jobs);
    self->inputs = allocate(item_count * (stacked ? stacked : 1), sizeof *self->inputs);
    self->views = allocate(item_count, sizeof *self->views);
    if (!self->jobs || !self->inputs || !self->views || !read_options(self, options) ||
        !read_rows(self, stacked))
        return false;
    if (stacked)
        unstack(self);
    return true;
}

void kq_py_jobs_clear(kq_py_jobs *self)
{
    for (size_t i = 0; i < self->view_count; i++)
        PyBuffer_Release(&self->views[i]);
    PyMem_Free(self->views);
    PyMem_Free(self->inputs);
    PyMem_Free(self->jobs);
    PyMem_Free(self->after);
    Py_XDECREF(self->kept);
}
