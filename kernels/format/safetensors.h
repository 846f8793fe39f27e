/* Reads the safetensors format: a length, a JSON table of tensors, then their bytes. */
#pragma once

#include "kernels/format/json.h"

typedef struct {
    json_t *table; /* a tensor's name to its entry; release with json_decref */
    kq_bytes data;
} kq_safetensors;

/* Borrows the file's bytes. */
bool kq_safetensors_open(kq_safetensors *tensors, kq_bytes file, kq_error *err);

bool kq_safetensors_get(const kq_safetensors *tensors, const char *name, kq_tensor *tensor,
                        kq_error *err);
