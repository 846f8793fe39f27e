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

static kq_view dense_view(kq_dtype dtype)
{
    return (kq_view){.dtype = dtype, .shape = {1, {KQ_MAX_ELEMENTS}}, .strides = {1}};
}

/* Accumulates from `at` to the end of the span or of the tile, and gives where that is. */
static int advance(kq_tally *tally, const kq_fold *fold, accumulator *accumulate, void *tile,
                   int at, int count)
{
    bool restarts = tally->span_left == 0;
    if (restarts)
        tally->span_left = MIN(fold->span, fold->length - tally->column);
    int taken = (int)MIN(tally->span_left, count - at);
    accumulate(tile, at, taken, &tally->total, restarts);
    tally->span_left -= taken;
    tally->column = tally->column + taken == fold->length ? 0 : tally->column + taken;
    return at + taken;
}

void kq_host_fold(const kq_node *map, const kq_term *term, const kq_host_job *job, void *tile,
                  int count, kq_tally *tally)
{
    kq_domain domain = kq_domain_of(term->dtype);
    size_t total_bytes = kq_domain_bytes(domain);
    kq_view dense = dense_view(term->dtype);
    int ended = 0;
    for (int at = 0; at < count;) {
        at = advance(tally, &map->fold, accumulators[term->formula][domain], tile, at, count);
        if (tally->span_left == 0)
            memcpy((char *)tile + ended++ * total_bytes, &tally->total, total_bytes);
    }
    kq_tile_store(tile, &dense, job->operands[term->index], tally->stored, ended);
    tally->stored += ended;
}

void kq_host_scan(const kq_node *node, const kq_host_job *job)
{
    const kq_view *view = &node->operands[0].view;
    accumulator *accumulate = accumulators[node->fold.formula][kq_domain_of(view->dtype)];
    kq_view dense = dense_view(view->dtype);
    kq_tally tally = {0};
    int64_t elements = kq_shape_count(&node->shape);
    for (int64_t start = 0; start < elements; start += KQ_TILE) {
        int count = (int)MIN(elements - start, KQ_TILE);
        kq_tile_load(job->tiles, view, job->operands[0], start, count);
        for (int at = 0; at < count;)
            at = advance(&tally, &node->fold, accumulate, job->tiles, at, count);
        kq_tile_store(job->tiles, &dense, job->operands[1], start, count);
    }
}

void kq_host_scatter(const kq_node *node, const kq_host_job *job)
{
    kq_view dense = dense_view(node->operands[0].view.dtype);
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
