/* The inside of an open ONNX file. */
#pragma once

#include "kernels/onnx/model.pb-c.h"
#include "kernels/onnx/onnx.h"

struct kq_onnx {
    KqOnnx__Model *model;
    const KqOnnx__Graph *graph;
    int64_t opset;
    char *folder;             /* with no symbolic link in it */
    GPtrArray *inputs;        /* of KqOnnx__Port: those that are no initializers */
    GHashTable *tensors;      /* kq_tensor by name: initializers, and what nodes were folded to */
    GHashTable *replacements; /* for folded nodes: another node, or NULL for none */
    GHashTable *mappings;     /* GMappedFile by path */
    GPtrArray *memory;        /* for g_free */
};

static inline void *kq_onnx_keep(kq_onnx *onnx, void *memory)
{
    g_ptr_array_add(onnx->memory, memory);
    return memory;
}

const KqOnnx__Attribute *kq_onnx_attribute(const KqOnnx__Node *node,
                                           const char *name); /* or NULL */

/* tensors.c */
bool kq_onnx_dtype(int64_t code, kq_dtype *dtype, kq_error *err);
bool kq_onnx_read_tensor(kq_onnx *onnx, const KqOnnx__Tensor *proto, kq_tensor *tensor,
                         kq_error *err);
void kq_onnx_define(kq_onnx *onnx, const char *name, kq_tensor tensor); /* Borrows both. */

/* fold.c: turns Constant nodes into tensors, and batch norms into their Conv's weights. */
bool kq_onnx_fold(kq_onnx *onnx, kq_error *err);
