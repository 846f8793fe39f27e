/* The CPU backend's nodes. Each job's arithmetic is the same whatever else is in the group. */
#pragma once

#include "kernels/backend.h"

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

extern const kq_cpu_kind kq_cpu_map, kq_cpu_fold, kq_cpu_product, kq_cpu_fourier;

void kq_cpu_describe_blas(GString *description);

/* Tiles (tile.c): short runs of elements, widened to their domain. */

enum {
    KQ_TILE = 512,
    KQ_TILE_BYTES = KQ_TILE * sizeof(uint64_t),
};

/* Both cover positions `start` to `start + count` of the view, in row-major order. */
void kq_tile_load(void *tile, const kq_view *view, const void *first, int64_t start, int count);
void kq_tile_store(const void *tile, const kq_view *view, void *first, int64_t start, int count);

void kq_tile_apply(kq_formula formula, kq_domain domain, void *tile, const void *const args[3],
                   int count);
void kq_tile_cast(kq_dtype dtype, void *tile, kq_domain from, const void *source, int count);
void kq_tile_fill(kq_domain domain, void *tile, uint64_t number, int count);

/* Vector width changes no result: contraction is off and sums keep their order. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) &&                \
    !defined(__SANITIZE_THREAD__)
#define KQ_VECTORIZED __attribute__((target_clones("default", "avx2")))
#else
#define KQ_VECTORIZED
#endif
