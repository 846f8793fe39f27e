/* What packaging needs for any kind of file. */
#pragma once

#include "kernels/format/graph.h"

GMappedFile *kq_map_file(const char *path, size_t most_bytes, kq_error *err); /* a regular one */
kq_bytes kq_mapped_bytes(GMappedFile *file);

json_t *kq_tensor_type(const kq_tensor *tensor); /* its "dtype" and "shape" */
/* The same with its "values". NULL if they are too many to decide a shape, or beyond JSON. */
json_t *kq_tensor_as_constant(const kq_tensor *tensor);
