/* The answers to one call: copied on libkernq's thread, and read by Python once all are there. */
#include "client/python/native/native.h"

#define CAPSULE "kernq.answers"

/* One block: this, and then all that `result` and `err` point to. */
typedef struct {
    kernq_result result;
    const kernq_error *err;
    kernq_output outputs[];
} answer;

struct kq_py_answers {
    size_t count;
    size_t missing;
    answer *each[]; /* NULL where memory ran out */
};

kq_py_answers *kq_py_answers_new(size_t count)
{
    kq_py_answers *answers = calloc(1, sizeof *answers + count * sizeof(answer *));
    if (answers)
        answers->count = answers->missing = count;
    return answers;
}

void kq_py_answers_free(kq_py_answers *answers)
{
    for (size_t i = 0; answers && i < answers->count; i++)
        free(answers->each[i]);
    free(answers);
}

/* --- Copying -------------------------------------------------------------------------------- */

static size_t text_size(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

static size_t answer_size(const kernq_result *result, const kernq_error *err)
{
    size_t size = sizeof(answer) + (err ? sizeof *err : 0) + text_size(result->version) +
                  text_size(result->error) + text_size(result->reason);
    for (const kernq_output *output = result->outputs;
         output != result->outputs + result->output_count; output++)
        size += sizeof *output + text_size(output->name) + output->tensor.size_bytes;
    return size;
}

static const void *append(char **end, const void *data, size_t size)
{
    if (!data)
        return NULL;
    const void *copy = memcpy(*end, data, size);
    *end += size;
    return copy;
}

static const char *append_text(char **end, const char *text)
{
    return append(end, text, text_size(text));
}

static answer *copy_answer(const kernq_result *result, const kernq_error *err)
{
    answer *copy = malloc(answer_size(result, err));
    if (!copy)
        return NULL;
    char *end = (char *)(copy->outputs + result->output_count);
    copy->err = append(&end, err, sizeof *err);
    copy->result = *result;
    copy->result.outputs = copy->outputs;
    copy->result.version = append_text(&end, result->version);
    copy->result.error = append_text(&end, result->error);
    copy->result.reason = append_text(&end, result->reason);
    for (size_t i = 0; i < result->output_count; i++) {
        const kernq_tensor *tensor = &result->outputs[i].tensor;
        copy->outputs[i] = (kernq_output){append_text(&end, result->outputs[i].name), *tensor};
        copy->outputs[i].tensor.data = append(&end, tensor->data, tensor->size_bytes);
    }
    return copy;
}

bool kq_py_answers_put(kq_py_answers *answers, size_t index, const kernq_result *result,
                       const kernq_error *err)
{
    answers->each[index] = copy_answer(result, err);
    return --answers->missing == 0;
}

/* --- Reading -------------------------------------------------------------------------------- */

static void free_capsule(PyObject *capsule)
{
    kq_py_answers_free(PyCapsule_GetPointer(capsule, CAPSULE));
}

PyObject *kq_py_answers_wrap(kq_py_answers *answers)
{
    PyObject *capsule = PyCapsule_New(answers, CAPSULE, free_capsule);
    if (!capsule)
        kq_py_answers_free(answers);
    return capsule;
}

PyObject *kq_py_raise(const kernq_error *err, uint64_t job_id)
{
    KQ_OWNED errors = PyImport_ImportModule("kernq.errors");
    KQ_OWNED error =
        errors ? PyObject_CallMethod(errors, "from_library", "ssnNK", kernq_code_name(err->code),
                                     err->message, (Py_ssize_t)err->job,
                                     PyBool_FromLong(err->in_doubt), (unsigned long long)job_id)
               : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    return NULL;
}

/* The answers from `first` to before `end`, if the call succeeded for each of them. */
static answer *const *read_range(PyObject *capsule, Py_ssize_t first, Py_ssize_t end)
{
    const kq_py_answers *answers = PyCapsule_GetPointer(capsule, CAPSULE);
    if (!answers)
        return NULL;
    if (first < 0 || first >= end || (size_t)end > answers->count) {
        PyErr_SetString(PyExc_IndexError, "the call has no such job");
        return NULL;
    }
    for (Py_ssize_t i = first; i < end; i++) {
        const answer *one = answers->each[i];
        if (one && !one->err)
            continue;
        if (one)
            kq_py_raise(one->err, one->result.id);
        else
            PyErr_NoMemory();
        return NULL;
    }
    return answers->each + first;
}

PyObject *kq_py_has_problem(PyObject *module __attribute__((unused)), PyObject *capsule)
{
    const kq_py_answers *answers = PyCapsule_GetPointer(capsule, CAPSULE);
    if (!answers)
        return NULL;
    for (size_t i = 0; i < answers->count; i++) {
        const answer *one = answers->each[i];
        if (!one || one->err || one->result.status != KERNQ_DONE)
            Py_RETURN_TRUE;
    }
    Py_RETURN_FALSE;
}

PyObject *kq_py_outcome(PyObject *module __attribute__((unused)), PyObject *arguments)
{
    PyObject *capsule;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "On", &capsule, &index))
        return NULL;
    answer *const *found = read_range(capsule, index, index + 1);
    if (!found)
        return NULL;
    const kernq_result *result = &(*found)->result;
    return Py_BuildValue("KsKKzKzz", result->id, kernq_status_name(result->status),
                         result->attempts, result->seed, result->version, result->digest,
                         result->error, result->reason);
}

static bool are_alike(const answer *a, const answer *b)
{
    if (a->result.output_count != b->result.output_count)
        return false;
    for (size_t i = 0; i < a->result.output_count; i++) {
        const kernq_tensor *x = &a->outputs[i].tensor;
        const kernq_tensor *y = &b->outputs[i].tensor;
        if (x->dtype != y->dtype || x->rank != y->rank ||
            memcmp(x->shape, y->shape, x->rank * sizeof x->shape[0]) != 0 ||
            strcmp(a->outputs[i].name, b->outputs[i].name) != 0)
            return false;
    }
    return true;
}

static PyObject *shape_of(const kernq_tensor *tensor)
{
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int axis = 0; shape && axis < tensor->rank; axis++) {
        PyObject *size = PyLong_FromLongLong(tensor->shape[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) != 0)
            Py_CLEAR(shape);
    }
    return shape;
}

/* Gives (name, dtype, one job's shape, the bytes of all). */
static PyObject *stack_output(answer *const *answers, Py_ssize_t count, size_t column)
{
    const kernq_output *first = &answers[0]->outputs[column];
    size_t size = first->tensor.size_bytes;
    KQ_OWNED bytes = PyByteArray_FromStringAndSize(NULL, count * (Py_ssize_t)size);
    if (!bytes)
        return NULL;
    char *end = PyByteArray_AsString(bytes);
    for (Py_ssize_t i = 0; i < count; i++)
        append(&end, answers[i]->outputs[column].tensor.data, size);
    return Py_BuildValue("ssNO", first->name, kq_py_dtype_name(first->tensor.dtype),
                         shape_of(&first->tensor), bytes);
}

PyObject *kq_py_outputs(PyObject *module __attribute__((unused)), PyObject *arguments)
{
    PyObject *capsule;
    Py_ssize_t first;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(arguments, "Onn", &capsule, &first, &count))
        return NULL;
    answer *const *answers = read_range(capsule, first, first + count);
    if (!answers)
        return NULL;
    for (Py_ssize_t i = 1; i < count; i++)
        if (!are_alike(answers[0], answers[i]))
            Py_RETURN_NONE;
    PyObject *outputs = PyList_New(0);
    for (size_t column = 0; outputs && column < answers[0]->result.output_count; column++) {
        KQ_OWNED output = stack_output(answers, count, column);
        if (!output || PyList_Append(outputs, output) != 0)
            Py_CLEAR(outputs);
    }
    return outputs;
}
