/* The CPU backend's nodes. Each job's arithmetic is the same whatever else is in the group. */
#pragma once

#include "kernels/backend.h"
#include "kernels/host/host.h"

typedef struct {
    kq_engine base;
    GHashTable *chunkings; /* what product.c has found out about the BLAS library */
    void *registers;       /* KQ_MAX_TERMS tiles */
    void *arena;
    size_t arena_bytes;
    size_t resident_bytes;
} kq_cpu;

/* A few jobs of a launch, few enough that their tensors stay in the cache. */
typedef struct {
    kq_cpu *cpu;
    kq_frame frame;
    kq_task *tasks;
    size_t count;
    size_t *failed; /* for each job, the highest reason so far plus 1 */
} kq_cpu_group;

/* How one kind of node is run. `prepare` and `release` may be NULL. */
typedef struct {
    void *(*prepare)(kq_cpu *cpu, kq_program *program, const kq_node *node, kq_error *err);
    void (*run)(const kq_cpu_group *group, const kq_node *node, void *prepared);
    void (*release)(void *prepared);
} kq_cpu_kind;

extern const kq_cpu_kind kq_cpu_product, kq_cpu_fourier, kq_cpu_layer;

void kq_cpu_describe_blas(GString *description);
