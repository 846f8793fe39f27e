/* Folds, scans and scatters, each in the order of its elements. */
#include "kernels/host/host.h"
#include "kernels/math/arithmetic.h"

/* Replaces `count` elements of a tile, from `at`, with their running totals. `total` carries the
 * last one over to the next call, unless `restarts`. */
typedef void accumulator(void *tile, int at, int count, void *total, bool restarts);

#define DEFINE_ACCUMULATOR(name, domain)                                                           \
    static void accumulate_##name##_##domain(void *tile, int at, int count, void *total,           \
                                             bool restarts)                                        \
    {                                                                                              \
        kq_##domain *values = (kq_##domain *)tile + at;                                            \
        kq_##domain running = values[0];                                                           \
        if (!restarts)                                                                             \
            memcpy(&running, total, sizeof running);                                               \
        for (int i = restarts; i < count; i++)                                                     \
            values[i] = running = kq_##name##_##domain(running, values[i], 0);                     \
        memcpy(total, &running, sizeof running);                                                   \
    }
#define FOLDS(X) X(Add) X(Mul) X(Max) X(Min)
#define DEFINE_ACCUMULATORS(name)                                                                  \
    DEFINE_ACCUMULATOR(name, f32)                                                                  \
    DEFINE_ACCUMULATOR(name, f64) DEFINE_ACCUMULATOR(name, i64) DEFINE_ACCUMULATOR(name, u64)
FOLDS(DEFINE_ACCUMULATORS)

#define ACCUMULATOR_ROW(name)                                                                      \
    [KQ_##name] = {accumulate_##name##_f32, accumulate_##name##_f64, accumulate_##name##_i64,      \
                   accumulate_##name##_u64},
static accumulator *const accumulators[][KQ_DOMAIN_COUNT] = {FOLDS(ACCUMULATOR_ROW)};

void kq_host_fold(const kq_node *node, const kq_host_job *job)
{
    void *tile = job->tiles;
    char *totals = (char *)tile + KQ_TILE_BYTES;
    const kq_view *view = &node->operands[0].view;
    kq_domain domain = kq_domain_of(view->dtype);
    size_t total_bytes = domain == KQ_DOMAIN_f32 ? sizeof(float) : sizeof(uint64_t);
    accumulator *accumulate = accumulators[node->fold.formula][domain];
    kq_view dense = {.dtype = view->dtype, .shape = {1, {KQ_MAX_ELEMENTS}}, .strides = {1}};
    int64_t elements = kq_shape_count(&node->shape);
    int64_t stored = 0;
    int64_t column = 0;
    int64_t span_left = 0;
    uint64_t total = 0;
    for (int64_t start = 0; start < elements; start += KQ_TILE) {
        int count = (int)MIN(elements - start, KQ_TILE);
        int ended = 0;
        kq_tile_load(tile, view, job->operands[0], start, count);
        for (int at = 0; at < count;) {
            bool restarts = span_left == 0;
            if (restarts)
                span_left = MIN(node->fold.span, node->fold.length - column);
            int taken = (int)MIN(span_left, count - at);
            accumulate(tile, at, taken, &total, restarts);
            at += taken;
            span_left -= taken;
            column = column + taken == node->fold.length ? 0 : column + taken;
            if (span_left == 0)
                memcpy(totals + ended++ * total_bytes, &total, sizeof total);
        }
        bool is_scan = node->kind == KQ_NODE_SCAN;
        kq_tile_store(is_scan ? tile : totals, &dense, job->operands[1], stored,
                      is_scan ? count : ended);
        stored += is_scan ? count : ended;
    }
}

void kq_host_scatter(const kq_node *node, const kq_host_job *job)
{
    kq_view dense = {
        .dtype = node->operands[0].view.dtype, .shape = {1, {KQ_MAX_ELEMENTS}}, .strides = {1}};
    const int64_t *offsets = job->operands[2];
    char *old = job->tiles;
    char *update = old + KQ_TILE_BYTES;
    char *result = update + KQ_TILE_BYTES;
    for (int64_t i = 0, count = kq_shape_count(&node->shape); i < count; i++) {
        kq_tile_load(old, &dense, job->operands[1], offsets[i], 1);
        kq_tile_load(update, &dense, job->operands[0], i, 1);
        kq_tile_apply(node->fold.formula, kq_domain_of(dense.dtype), result,
                      (const void *[]){old, update, old}, 1);
        kq_tile_store(result, &dense, job->operands[1], offsets[i], 1);
    }
}
