#include "client/python/native/native.h"

/* `formats` has the struct module's letters, of which the size picks one. */
static const struct {
    const char *name;
    const char *formats;
    Py_ssize_t size_bytes;
} dtypes[] = {
    [KERNQ_BOOL] = {"bool", "?", 1},        [KERNQ_INT8] = {"int8", "b", 1},
    [KERNQ_UINT8] = {"uint8", "B", 1},      [KERNQ_INT16] = {"int16", "h", 2},
    [KERNQ_UINT16] = {"uint16", "H", 2},    [KERNQ_INT32] = {"int32", "il", 4},
    [KERNQ_UINT32] = {"uint32", "IL", 4},   [KERNQ_INT64] = {"int64", "lq", 8},
    [KERNQ_UINT64] = {"uint64", "LQ", 8},   [KERNQ_FLOAT16] = {"float16", "e", 2},
    [KERNQ_BFLOAT16] = {"bfloat16", "", 2}, [KERNQ_FLOAT32] = {"float32", "f", 4},
    [KERNQ_FLOAT64] = {"float64", "d", 8},
};

/* How NumPy describes kernq.bfloat16. */
#define BFLOAT16_FORMAT "T{H:bfloat16:}"

const char *kq_py_dtype_name(kernq_dtype dtype)
{
    return dtype < COUNT_OF(dtypes) ? dtypes[dtype].name : "unknown";
}

bool kq_py_dtype_of(const Py_buffer *view, kernq_dtype *dtype)
{
    const char *format = view->format ? view->format + strspn(view->format, "@=<") : "B";
    for (*dtype = 0; *dtype < COUNT_OF(dtypes); ++*dtype)
        if (strlen(format) == 1 && strchr(dtypes[*dtype].formats, *format) &&
            dtypes[*dtype].size_bytes == view->itemsize)
            return true;
    *dtype = KERNQ_BFLOAT16;
    return strcmp(format, BFLOAT16_FORMAT) == 0;
}
