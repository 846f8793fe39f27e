/* Shape arithmetic. Nodes whose operands are small and known run on the host while a plan is being
 * built, so any op's result can decide a later shape. */
#include "kernels/host/host.h"
#include "kernels/plan/builder.h"

enum {
    MOST_BYTES = KQ_MAX_KNOWN * sizeof(int64_t), /* of a known block */
    MOST_TERMS = 8,                              /* of a map, before fusion */
};

typedef struct {
    void *elements;
    bool varies; /* some node that writes it could not be run */
} memo;

struct kq_knowledge {
    GArray *blocks;    /* of memo */
    size_t nodes_seen; /* The others are looked at when next needed. */
    uint64_t tiles[MOST_TERMS][KQ_TILE];
};

static memo *memo_of(const kq_builder *build, int block)
{
    return &g_array_index(build->knowledge->blocks, memo, block);
}

static char *first_element(const kq_builder *build, const kq_view *x)
{
    const kq_allocation *block = kq_plan_block(build->plan, x->block);
    const memo *found = memo_of(build, x->block);
    char *elements = found->varies ? NULL : found->elements;
    if (block->space == KQ_SPACE_CONSTANTS)
        elements = build->plan->pipeline->constants.data + block->offset;
    return elements ? elements + x->first * (int64_t)kq_dtype_size(x->dtype) : NULL;
}

/* The host's math library is no part of a GPU's platform. */
static bool is_exact(const kq_term *term)
{
    if (term->kind != KQ_TERM_FORMULA || kq_dtype_kind(term->dtype) != 'f')
        return !kq_term_is_random(term);
    return term->index <= KQ_Sqrt && term->index != KQ_Pow;
}

static bool can_run(const kq_builder *build, const kq_node *node)
{
    if (node->kind > KQ_NODE_SCATTER || kq_shape_count(&node->shape) > KQ_MAX_KNOWN)
        return false;
    g_assert(node->term_count <= MOST_TERMS);
    for (int i = 0; i < node->term_count; i++)
        if (!is_exact(&node->terms[i]))
            return false;
    for (int i = 0; i < node->operand_count; i++) {
        const kq_view *view = &node->operands[i].view;
        if (node->operands[i].written ? kq_plan_block(build->plan, view->block)->size > MOST_BYTES
                                      : !first_element(build, view))
            return false;
    }
    return true;
}

static void run(const kq_builder *build, const kq_node *node)
{
    kq_operand operands[KQ_MAX_OPERANDS];
    kq_node copy = *node;
    kq_host_job job = {.tiles = build->knowledge->tiles, .failed = &(size_t){0}};
    copy.operands = operands;
    for (int i = 0; i < node->operand_count; i++) {
        operands[i] = node->operands[i];
        kq_view *view = &operands[i].view;
        memo *target = memo_of(build, view->block);
        if (operands[i].written && !target->elements)
            target->elements = g_malloc0(kq_plan_block(build->plan, view->block)->size + 1);
        job.operands[i] = first_element(build, view);
        if (!job.operands[i])
            return;
        if (view->shape.rank == 0)
            view->shape = (kq_shape){1, {1}};
    }
    kq_host_run(&copy, &job);
}

static void catch_up(kq_builder *build)
{
    if (!build->knowledge) {
        build->knowledge = g_new0(struct kq_knowledge, 1);
        build->knowledge->blocks = g_array_new(false, true, sizeof(memo));
    }
    struct kq_knowledge *self = build->knowledge;
    g_array_set_size(self->blocks, build->plan->blocks->len);
    for (; self->nodes_seen < build->plan->nodes->len; self->nodes_seen++) {
        const kq_node *node = build->plan->nodes->pdata[self->nodes_seen];
        if (kq_shape_count(&node->shape) == 0)
            continue;
        bool runs = can_run(build, node);
        if (runs)
            run(build, node);
        for (int i = 0; i < node->operand_count; i++)
            memo_of(build, node->operands[i].view.block)->varies |=
                !runs && node->operands[i].written;
    }
}

static kq_number number_at(kq_view x, const char *first, int64_t position)
{
    static const kq_dtype widest[] = {[KQ_DOMAIN_f32] = KQ_FLOAT32,
                                      [KQ_DOMAIN_f64] = KQ_FLOAT64,
                                      [KQ_DOMAIN_i64] = KQ_INT64,
                                      [KQ_DOMAIN_u64] = KQ_UINT64};
    if (x.block == KQ_NO_BLOCK)
        return kq_number_load(widest[kq_domain_of(x.dtype)], &x.number);
    int64_t offset = 0;
    for (int axis = x.shape.rank - 1; axis >= 0; axis--) {
        offset += position % x.shape.dims[axis] * x.strides[axis];
        position /= x.shape.dims[axis];
    }
    return kq_number_load(x.dtype, first + offset * (int64_t)kq_dtype_size(x.dtype));
}

bool kq_known_numbers(kq_builder *build, kq_view x, kq_number numbers[KQ_MAX_KNOWN])
{
    int64_t count = kq_shape_count(&x.shape);
    const char *first = NULL;
    if (build->failed || count > KQ_MAX_KNOWN)
        return false;
    if (count > 0 && x.block != KQ_NO_BLOCK) {
        catch_up(build);
        first = first_element(build, &x);
        if (!first)
            return false;
    }
    for (int64_t i = 0; i < count; i++)
        numbers[i] = number_at(x, first, i);
    return true;
}

bool kq_known_number(kq_builder *build, kq_view x, kq_number *number)
{
    kq_number numbers[KQ_MAX_KNOWN] = {0};
    if (kq_shape_count(&x.shape) != 1 || !kq_known_numbers(build, x, numbers))
        return false;
    *number = numbers[0];
    return true;
}

kq_view kq_list(kq_builder *build, const int64_t *integers, int64_t count)
{
    kq_view list = kq_new_tensor(build, KQ_INT64, (kq_shape){1, {count}});
    for (int64_t i = 0; i < count; i++)
        kq_assign(build, kq_slice(list, 0, i, 1, 1), kq_scalar(KQ_INT64, integers[i]));
    return list;
}

void kq_knowledge_free(struct kq_knowledge *knowledge)
{
    if (!knowledge)
        return;
    for (size_t i = 0; i < knowledge->blocks->len; i++)
        g_free(g_array_index(knowledge->blocks, memo, i).elements);
    g_array_unref(knowledge->blocks);
    g_free(knowledge);
}
