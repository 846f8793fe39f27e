#include <inttypes.h>

#include "common/limits.h"
#include "kernels/format/files.h"
#include "kernels/onnx/model.h"

/* By their codes in the standard, from 1. */
static const char *const dtype_names[] = {
    "float32",    "uint8",          "int8",       "uint16",   "int16",        "int32",
    "int64",      "string",         "bool",       "float16",  "float64",      "uint32",
    "uint64",     "complex64",      "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz",
    "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",     "float4e2m1",   "float8e8m0",
    "uint2",      "int2",
};

bool kq_onnx_dtype(int64_t code, kq_dtype *dtype, kq_error *err)
{
    if (code < 1 || code > (int64_t)G_N_ELEMENTS(dtype_names))
        return kq_fail(err, KQ_ERR_INVALID, "unsupported dtype number %" PRId64, code);
    return kq_dtype_parse(kq_text(dtype_names[code - 1]), dtype, err) ||
           kq_fail(err, KQ_ERR_INVALID, "unsupported dtype %s", dtype_names[code - 1]);
}

void kq_onnx_define(kq_onnx *onnx, const char *name, kq_tensor tensor)
{
    void *kept = kq_onnx_keep(onnx, g_memdup2(&tensor, sizeof tensor));
    g_hash_table_insert(onnx->tensors, (char *)name, kept);
}

static const char *external_entry(const KqOnnx__Tensor *proto, const char *key, const char *absent)
{
    for (size_t i = 0; i < proto->n_external; i++)
        if (g_str_equal(proto->external[i]->key, key))
            return proto->external[i]->value;
    return absent;
}

static bool is_inside(const char *folder, const char *path)
{
    size_t length = g_str_equal(folder, "/") ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

/* The name is checked before links are followed too, so that no error tells what lies outside. */
static GMappedFile *map_external(kq_onnx *onnx, const char *location, kq_error *err)
{
    g_autofree char *named = g_canonicalize_filename(location, onnx->folder);
    bool may_look = !g_path_is_absolute(location) && is_inside(onnx->folder, named);
    g_autofree char *path = may_look ? realpath(named, NULL) : NULL;
    if (may_look && !path) {
        kq_error_set_errno(err, "read %s", named);
        return NULL;
    }
    if (!path || !is_inside(onnx->folder, path)) {
        kq_error_set(err, KQ_ERR_INVALID, "\"%.200s\" leads outside the model's folder", location);
        return NULL;
    }
    GMappedFile *file = g_hash_table_lookup(onnx->mappings, path);
    if (!file && (file = kq_map_file(path, KQ_MAX_REQUEST_BYTES, err)))
        g_hash_table_insert(onnx->mappings, g_steal_pointer(&path), file);
    return file;
}

static bool read_external(kq_onnx *onnx, const KqOnnx__Tensor *proto, size_t size, kq_bytes *data,
                          kq_error *err)
{
    const char *location = external_entry(proto, "location", "");
    const char *start = external_entry(proto, "offset", "0");
    GMappedFile *file = map_external(onnx, location, err);
    if (!file)
        return kq_fail_in(err, "external data");
    kq_bytes all = kq_mapped_bytes(file);
    guint64 offset = 0;
    if (size > all.size ||
        !g_ascii_string_to_unsigned(start, 10, 0, all.size - size, &offset, NULL))
        return kq_fail(err, KQ_ERR_INVALID,
                       "%.200s: expected %zu bytes at offset %.20s, got a file of %zu", location,
                       size, start, all.size);
    *data = kq_bytes_slice(all, offset, size);
    return true;
}

/* Narrow elements are stored in wider integers. */
static kq_bytes low_bytes(kq_onnx *onnx, const void *list, size_t count, size_t stride, size_t size)
{
    char *elements = kq_onnx_keep(onnx, g_malloc(count * size + 1));
    for (size_t i = 0; i < count; i++)
        memcpy(elements + i * size, (const char *)list + i * stride, size);
    return (kq_bytes){elements, count * size};
}

static kq_bytes read_inline(kq_onnx *onnx, const KqOnnx__Tensor *proto, kq_dtype dtype)
{
    size_t size = kq_dtype_size(dtype);
    if (proto->has_raw)
        return (kq_bytes){proto->raw.data, proto->raw.len};
    switch (dtype) {
    case KQ_FLOAT32:
        return (kq_bytes){proto->floats, proto->n_floats * size};
    case KQ_FLOAT64:
        return (kq_bytes){proto->doubles, proto->n_doubles * size};
    case KQ_INT64:
        return (kq_bytes){proto->integers, proto->n_integers * size};
    case KQ_UINT32:
    case KQ_UINT64:
        return low_bytes(onnx, proto->unsigned_integers, proto->n_unsigned_integers,
                         sizeof(uint64_t), size);
    default:
        return low_bytes(onnx, proto->small_integers, proto->n_small_integers, sizeof(int32_t),
                         size);
    }
}

bool kq_onnx_read_tensor(kq_onnx *onnx, const KqOnnx__Tensor *proto, kq_tensor *tensor,
                         kq_error *err)
{
    *tensor = (kq_tensor){0};
    if (proto->n_dims > KQ_MAX_RANK)
        return kq_fail(err, KQ_ERR_INVALID, "expected at most %d axes, got %zu", KQ_MAX_RANK,
                       proto->n_dims);
    for (size_t axis = 0; axis < proto->n_dims; axis++)
        tensor->shape.dims[tensor->shape.rank++] = proto->dims[axis];
    if (!kq_onnx_dtype(proto->dtype, &tensor->dtype, err) || !kq_shape_check(&tensor->shape, err))
        return false;
    size_t size = kq_tensor_bytes(tensor->dtype, &tensor->shape);
    if (proto->n_external)
        return read_external(onnx, proto, size, &tensor->data, err);
    tensor->data = read_inline(onnx, proto, tensor->dtype);
    return tensor->data.size == size ||
           kq_fail(err, KQ_ERR_INVALID, "expected %zu bytes for shape %s, got %zu", size,
                   kq_shape_text(&tensor->shape).text, tensor->data.size);
}
