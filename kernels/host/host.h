/* Runs a plan's simplest nodes in host memory: for the CPU backend, and for shape arithmetic. */
#pragma once

#include "kernels/plan/plan.h"

/* One job's part in a node. */
typedef struct {
    void *operands[KQ_MAX_OPERANDS];
    void *tiles; /* one for each term, and at least 3 */
    uint64_t seed;
    size_t *failed; /* the highest reason so far plus 1 */
} kq_host_job;

/* Their nodes have at least one axis. */
void kq_host_map(const kq_node *node, const kq_host_job *job);
void kq_host_scan(const kq_node *node, const kq_host_job *job);
void kq_host_scatter(const kq_node *node, const kq_host_job *job);

static inline void kq_host_run(const kq_node *node, const kq_host_job *job)
{
    if (node->kind == KQ_NODE_MAP)
        kq_host_map(node, job);
    else if (node->kind == KQ_NODE_SCAN)
        kq_host_scan(node, job);
    else
        kq_host_scatter(node, job);
}

/* How far a fold or scan has come. It starts as zeros. */
typedef struct {
    int64_t column;
    int64_t span_left;
    int64_t stored;
    uint64_t total;
} kq_tally;

/* Takes the next `count` elements of a KQ_TERM_FOLD from a tile, which it spoils. */
void kq_host_fold(const kq_node *map, const kq_term *term, const kq_host_job *job, void *tile,
                  int count, kq_tally *tally);

/* Tiles (tile.c): short runs of elements, widened to their domain. */

enum {
    KQ_TILE = 512,
    KQ_TILE_BYTES = KQ_TILE * sizeof(uint64_t),
};

/* Both cover positions `start` to `start + count` of the view, in row-major order. */
void kq_tile_load(void *tile, const kq_view *view, const void *first, int64_t start, int count);
void kq_tile_store(const void *tile, const kq_view *view, void *first, int64_t start, int count);
/* Loads each element from `offsets` further on. */
void kq_tile_gather(void *tile, const kq_view *view, const void *first, int64_t start, int count,
                    const long long *offsets);

static inline size_t kq_domain_bytes(kq_domain domain)
{
    return domain == KQ_DOMAIN_f32 ? sizeof(float) : sizeof(uint64_t);
}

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
