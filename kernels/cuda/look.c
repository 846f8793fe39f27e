/* KQ_NODE_LOOK: waits for the GPU, and brings a step's outputs to the host. */
#include "common/clock.h"
#include "kernels/cuda/gpu.h"

static void *prepare(kq_gpu *gpu G_GNUC_UNUSED, kq_program *program,
                     const kq_node *node G_GNUC_UNUSED, size_t *workspace_bytes G_GNUC_UNUSED,
                     kq_error *err G_GNUC_UNUSED)
{
    return program;
}

static bool download(const kq_gpu_batch *batch, void *target, uintptr_t source, size_t size,
                     kq_error *err)
{
    return size == 0 ||
           (kq_cuda_ok(nv.cuMemcpyAsync((uintptr_t)target, source, size, batch->stream), "copy",
                       err) &&
            kq_cuda_ok(nv.cuStreamSynchronize(batch->stream), "copy", err));
}

static bool enqueue(const kq_gpu_batch *batch, const kq_node *node, void *program, kq_error *err)
{
    if (!kq_cuda_ok(nv.cuStreamSynchronize(batch->stream), "the GPU failed", err))
        return false;
    int64_t idle_since_us = kq_clock_us();
    g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func(g_free);
    for (int i = 0; i < node->operand_count; i++) {
        const kq_view *view = &node->operands[i].view;
        size_t size = kq_tensor_bytes(view->dtype, &view->shape);
        g_ptr_array_add(copies, g_malloc(size + 1));
        if (!download(batch, copies->pdata[i], kq_frame_operand(&batch->frame, node, i).address,
                      size, err))
            return false;
    }
    kq_gpu_job job;
    if (!download(batch, &job, (uintptr_t)batch->jobs, sizeof job, err))
        return false;
    kq_program_look(program, node, (const void *const *)copies->pdata, idle_since_us,
                    job.failure != 0);
    return true;
}

const kq_gpu_kind kq_gpu_look = {.prepare = prepare, .enqueue = enqueue};
