/* Lets a library use its best algorithm for each batch size, and still keeps a job's bits.
 *
 * A fixed rule picks a reference algorithm, whose result for one job alone is the definition. For
 * each batch size the library's own favourites then audition on data that shows any change in the
 * order of a sum. The first to give every job the reference's bits gets the part. If none does,
 * the batch is split. Nothing is timed. */
#pragma once

#include "kernels/cuda/gpu.h"

/* A product or convolution, for any number of jobs. */
typedef struct {
    kq_gpu *gpu;
    const kq_node *node;
    bool allows_tf32;
} kq_role;

/* An algorithm is plain data, for g_free. A method is one made ready for a number of jobs. */
typedef struct {
    /* Appends algorithms, the best first. Given the reference, it may leave out hopeless ones. */
    void (*rank)(const kq_role *role, size_t jobs, const void *reference, GPtrArray *algorithms);
    void *(*make)(const kq_role *role, size_t jobs, const void *algorithm); /* NULL if unfit */
    bool (*call)(const kq_gpu_batch *batch, void *method, kq_addresses at, kq_error *err);
    void (*release)(void *method); /* Accepts NULL. */
    size_t workspace_bytes;
} kq_troupe;

/* The three parts of a kq_gpu_kind. Equal nodes share what has been found. */
void *kq_audition_prepare(const kq_troupe *troupe, kq_gpu *gpu, kq_program *program,
                          const kq_node *node, size_t *workspace_bytes, kq_error *err);
bool kq_audition_enqueue(const kq_gpu_batch *batch, const kq_node *node, void *prepared,
                         kq_error *err);
void kq_audition_release(kq_gpu *gpu, void *prepared);
