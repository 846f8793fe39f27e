/* Interprets a map's terms, a tile of elements at a time. */
#include "kernels/host/host.h"
#include "kernels/math/random.h"

typedef struct {
    const kq_node *node;
    const kq_host_job *job;
    int64_t start;
    int count;
    kq_tally *tallies; /* for each operand */
} cursor;

static void *tile_of(const cursor *at, int term)
{
    return (char *)at->job->tiles + (size_t)term * KQ_TILE_BYTES;
}

KQ_VECTORIZED static void draw_blocks(kq_philox_block *blocks, uint64_t seed, uint64_t stream,
                                      int64_t start, int count)
{
    for (int i = 0; i < count; i++)
        blocks[i] = kq_philox(seed, stream, start + i);
}

static void draw(const cursor *at, const kq_term *term, void *tile)
{
    kq_philox_block blocks[KQ_TILE];
    bool is_wide = term->dtype == KQ_FLOAT64;
    bool is_normal = term->kind == KQ_TERM_NORMAL;
    kq_u64 (*block_index)(kq_u64) = is_wide ? kq_block_index_f64 : kq_block_index_f32;
    kq_u64 first = block_index(at->start);
    draw_blocks(blocks, at->job->seed, term->number, (int64_t)first,
                (int)(block_index(at->start + at->count - 1) - first + 1));
    /* A tile starts at an even position, and has room for the last element's neighbour. */
    for (int i = 0; i < at->count; i += 2) {
        kq_u64 index = at->start + i;
        kq_philox_block block = blocks[block_index(index) - first];
        if (is_wide)
            (is_normal ? kq_normal_pair_f64 : kq_uniform_pair_f64)(block, index,
                                                                   (double *)tile + i);
        else
            (is_normal ? kq_normal_pair_f32 : kq_uniform_pair_f32)(block, index, (float *)tile + i);
    }
}

static void require(const cursor *at, const kq_term *term, const kq_i64 *conditions)
{
    size_t *failed = at->job->failed;
    for (int i = 0; i < at->count; i++)
        if (!conditions[i])
            *failed = MAX(*failed, (size_t)term->index + 1);
}

static void evaluate(const cursor *at, const kq_term *term, void *tile)
{
    const kq_node *node = at->node;
    const void *args[] = {tile_of(at, term->args[0]), tile_of(at, term->args[1]),
                          tile_of(at, term->args[2])};
    switch (term->kind) {
    case KQ_TERM_LOAD:
        kq_tile_load(tile, &node->operands[term->index].view, at->job->operands[term->index],
                     at->start, at->count);
        break;
    case KQ_TERM_GATHER:
        kq_tile_gather(tile, &node->operands[term->index].view, at->job->operands[term->index],
                       at->start, at->count, args[0]);
        break;
    case KQ_TERM_STORE:
        kq_tile_store(args[0], &node->operands[term->index].view, at->job->operands[term->index],
                      at->start, at->count);
        break;
    case KQ_TERM_FOLD:
        memcpy(tile, args[0], at->count * kq_domain_bytes(kq_domain_of(term->dtype)));
        kq_host_fold(node, term, at->job, tile, at->count, &at->tallies[term->index]);
        break;
    case KQ_TERM_NUMBER:
        kq_tile_fill(kq_domain_of(term->dtype), tile, term->number, at->count);
        break;
    case KQ_TERM_FORMULA:
        kq_tile_apply((kq_formula)term->index, kq_domain_of(term->dtype), tile, args, at->count);
        break;
    case KQ_TERM_CAST:
        kq_tile_cast(term->dtype, tile, kq_domain_of(node->terms[term->args[0]].dtype), args[0],
                     at->count);
        break;
    case KQ_TERM_INDEX:
        for (int i = 0; i < at->count; i++)
            ((kq_i64 *)tile)[i] = at->start + i;
        break;
    case KQ_TERM_UNIFORM:
    case KQ_TERM_NORMAL:
        draw(at, term, tile);
        break;
    case KQ_TERM_REQUIRE:
        require(at, term, args[0]);
        break;
    }
}

void kq_host_map(const kq_node *node, const kq_host_job *job)
{
    kq_tally tallies[KQ_MAX_OPERANDS];
    memset(tallies, 0, node->operand_count * sizeof *tallies);
    cursor at = {.node = node, .job = job, .tallies = tallies};
    int64_t total = kq_shape_count(&node->shape);
    for (; at.start < total; at.start += KQ_TILE) {
        at.count = (int)MIN(total - at.start, KQ_TILE);
        for (int i = 0; i < node->term_count; i++)
            evaluate(&at, &node->terms[i], tile_of(&at, i));
    }
}
