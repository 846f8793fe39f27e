/* Turns an ONNX file into a pipeline's steps and weights. The file may come from anyone. */
#pragma once

#include "kernels/format/graph.h"
#include "kernels/package.h"

enum {
    KQ_OLDEST_OPSET = 11,
    KQ_NEWEST_OPSET = 29,
};

typedef struct kq_onnx kq_onnx;

/* Lists all ops that kernq lacks in one error. External weights must lie in the file's folder. */
kq_onnx *kq_onnx_open(const char *path, kq_error *err);
void kq_onnx_close(void *onnx); /* Accepts NULL. */

/* A pipeline file's JSON, named after `path`, whose one step is a Model without a source. */
json_t *kq_onnx_pipeline(const kq_onnx *onnx, const char *path, const kq_package_options *options,
                         kq_error *err);

/* Appends what stands for a Model step to `steps`. Its inner names get the prefix. Those that are
 * weights go in `tensors`, each with a kq_tensor that lives as long as `onnx`. */
bool kq_onnx_expand(kq_onnx *onnx, const json_t *step, const char *prefix, json_t *steps,
                    GHashTable *tensors, kq_error *err);
