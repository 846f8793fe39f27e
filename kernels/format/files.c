#include "kernels/format/files.h"

#include <math.h>
#include <sys/stat.h>

GMappedFile *kq_map_file(const char *path, size_t most_bytes, kq_error *err)
{
    struct stat status;
    g_autoptr(GError) problem = NULL;
    GMappedFile *file = NULL;
    if (stat(path, &status) != 0)
        kq_error_set_errno(err, "read %s", path);
    else if (!S_ISREG(status.st_mode))
        kq_error_set(err, KQ_ERR_INVALID, "%s is not a regular file", path);
    else if ((size_t)status.st_size > most_bytes)
        kq_error_set(err, KQ_ERR_TOO_LARGE, "%s: expected at most %zu bytes, got %zu", path,
                     most_bytes, (size_t)status.st_size);
    else if (!(file = g_mapped_file_new(path, false, &problem)))
        kq_error_set(err, KQ_ERR_IO, "%s", problem->message);
    return file;
}

kq_bytes kq_mapped_bytes(GMappedFile *file)
{
    size_t size = g_mapped_file_get_length(file);
    return (kq_bytes){size ? g_mapped_file_get_contents(file) : "", size};
}

json_t *kq_tensor_type(const kq_tensor *tensor)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        json_array_append_new(shape, json_integer(tensor->shape.dims[axis]));
    return json_pack("{s:s, s:o}", "dtype", kq_dtype_name(tensor->dtype), "shape", shape);
}

static json_t *as_json(kq_dtype dtype, kq_number number)
{
    if (kq_dtype_kind(dtype) != 'f')
        return number <= INT64_MAX ? json_integer((json_int_t)number) : NULL;
    if (isfinite(number))
        return json_real((double)number);
    return json_string(isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
}

json_t *kq_tensor_as_constant(const kq_tensor *tensor)
{
    if (kq_shape_count(&tensor->shape) > KQ_MAX_KNOWN)
        return NULL;
    json_auto_t *values = json_array();
    for (size_t at = 0; at < tensor->data.size; at += kq_dtype_size(tensor->dtype)) {
        kq_number number = kq_number_load(tensor->dtype, (const char *)tensor->data.data + at);
        if (json_array_append_new(values, as_json(tensor->dtype, number)) != 0)
            return NULL;
    }
    json_t *spec = kq_tensor_type(tensor);
    json_object_set(spec, "values", values);
    return spec;
}
