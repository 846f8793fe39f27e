/* kernq._native: what the Python package does for each job, against the stable ABI of 3.11.
 * A function that fails gives false or NULL with a Python exception set. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "client/kernq.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

static inline void kq_py_release(PyObject **object)
{
    Py_XDECREF(*object);
}

/* A reference that ends with its scope. */
#define KQ_OWNED __attribute__((cleanup(kq_py_release))) PyObject *

/* --- dtypes.c ------------------------------------------------------------------------------- */

const char *kq_py_dtype_name(kernq_dtype dtype);
bool kq_py_dtype_of(const Py_buffer *view, kernq_dtype *dtype); /* Sets no exception. */

/* --- jobs.c --------------------------------------------------------------------------------- */

/* A batch that borrows from Python objects, and keeps them alive so that it needs no GIL. */
typedef struct {
    kernq_batch batch;
    kernq_job *jobs;
    kernq_input *inputs;
    Py_buffer *views;
    size_t view_count;
    uint64_t *after;
    PyObject *kept;
    PyObject *to_array; /* borrowed; called for a value that is not a plain buffer */
} kq_py_jobs;

/* `rows` is a list with the inputs of each job. If `stacked` is not 0, it has one entry whose
 * tensors hold that many jobs along their first axis. Clear it also after a failure. */
bool kq_py_jobs_read(kq_py_jobs *self, PyObject *rows, Py_ssize_t stacked, PyObject *options);
void kq_py_jobs_clear(kq_py_jobs *self);

uint64_t *kq_py_read_ids(PyObject *list, size_t *count); /* Release with PyMem_Free. */

/* --- answers.c ------------------------------------------------------------------------------ */

typedef struct kq_py_answers kq_py_answers;

kq_py_answers *kq_py_answers_new(size_t count);
void kq_py_answers_free(kq_py_answers *answers); /* Accepts NULL. */

/* Copies one job's answer, and tells whether it was the last. It needs no GIL. */
bool kq_py_answers_put(kq_py_answers *answers, size_t index, const kernq_result *result,
                       const kernq_error *err);

/* Hands them to Python, which reads them with the three functions below. */
PyObject *kq_py_answers_wrap(kq_py_answers *answers);
PyObject *kq_py_has_problem(PyObject *module, PyObject *capsule);
PyObject *kq_py_outcome(PyObject *module, PyObject *arguments);
PyObject *kq_py_outputs(PyObject *module, PyObject *arguments);

/* Raises the class of kernq.errors that stands for it. Always NULL. */
PyObject *kq_py_raise(const kernq_error *err, uint64_t job_id);
