#include "kernels/format/safetensors.h"

#include <inttypes.h>

#include "common/limits.h"
#include "kernels/format/graph.h"

static const char *const dtype_names[KQ_DTYPE_COUNT] = {
    [KQ_BOOL] = "BOOL",   [KQ_INT8] = "I8",     [KQ_UINT8] = "U8",      [KQ_INT16] = "I16",
    [KQ_UINT16] = "U16",  [KQ_INT32] = "I32",   [KQ_UINT32] = "U32",    [KQ_INT64] = "I64",
    [KQ_UINT64] = "U64",  [KQ_FLOAT16] = "F16", [KQ_BFLOAT16] = "BF16", [KQ_FLOAT32] = "F32",
    [KQ_FLOAT64] = "F64",
};

bool kq_safetensors_open(kq_safetensors *tensors, kq_bytes file, kq_error *err)
{
    uint64_t table_bytes = UINT64_MAX;
    size_t start = sizeof table_bytes;
    if (file.size >= start)
        memcpy(&table_bytes, file.data, start);
    if (table_bytes > KQ_MAX_DEFINITION_BYTES || start + table_bytes > file.size)
        return kq_fail(err, KQ_ERR_INVALID,
                       "expected a safetensors file, got %zu bytes with no such header", file.size);
    tensors->table = kq_json_parse(kq_bytes_slice(file, start, table_bytes), err);
    tensors->data = kq_bytes_slice(file, start + table_bytes, file.size - start - table_bytes);
    return tensors->table || kq_fail_in(err, "safetensors header");
}

static bool read_dtype(const json_t *name, kq_dtype *dtype, kq_error *err)
{
    for (int candidate = 0; candidate < KQ_DTYPE_COUNT; candidate++) {
        *dtype = (kq_dtype)candidate;
        if (g_strcmp0(json_string_value(name), dtype_names[candidate]) == 0)
            return true;
    }
    return kq_json_expected(name, "a dtype such as \"F32\"", err);
}

bool kq_safetensors_get(const kq_safetensors *tensors, const char *name, kq_tensor *tensor,
                        kq_error *err)
{
    const json_t *entry = json_object_get(tensors->table, name);
    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t available = (int64_t)tensors->data.size;
    int64_t begin;
    int64_t end;
    if (!read_dtype(json_object_get(entry, "dtype"), &tensor->dtype, err) ||
        !kq_expression_shape(json_object_get(entry, "shape"), &(kq_scope){0}, &tensor->shape, err))
        return false;
    if (!kq_json_integer(json_array_get(offsets, 0), 0, available, &begin, err) ||
        !kq_json_integer(json_array_get(offsets, 1), begin, available, &end, err))
        return kq_fail_in(err, "the file is cut short or damaged: data_offsets");
    size_t size = kq_tensor_bytes(tensor->dtype, &tensor->shape);
    if ((size_t)(end - begin) != size)
        return kq_fail(err, KQ_ERR_INVALID, "expected %zu bytes for shape %s, got %" PRId64, size,
                       kq_shape_text(&tensor->shape).text, end - begin);
    tensor->data = kq_bytes_slice(tensors->data, begin, size);
    return true;
}
