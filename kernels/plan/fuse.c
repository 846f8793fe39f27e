#include "kernels/plan/builder.h"

enum {
    REACH = 8 /* nodes */
};

static bool is_same_view(const kq_view *a, const kq_view *b)
{
    return a->block == b->block && a->first == b->first &&
           memcmp(a->strides, b->strides, a->shape.rank * sizeof a->strides[0]) == 0;
}

static bool touches_memory(const kq_term *term)
{
    return term->kind == KQ_TERM_LOAD || term->kind == KQ_TERM_STORE;
}

/* The term of `map` that already holds what `view` would load, or -1. */
static int find_held(const kq_node *map, const kq_view *view)
{
    for (int i = 0; i < map->term_count; i++) {
        const kq_term *term = &map->terms[i];
        if (touches_memory(term) && is_same_view(&map->operands[term->index].view, view))
            return term->kind == KQ_TERM_LOAD ? i : term->args[0];
    }
    return -1;
}

/* Whether a term of `map` makes elements that `reader` takes at other positions. */
static bool writes_across(const kq_node *map, const kq_view *read, const kq_term *reader)
{
    for (const kq_term *term = map->terms; term < map->terms + map->term_count; term++) {
        if (term->kind != KQ_TERM_STORE && term->kind != KQ_TERM_FOLD)
            continue;
        const kq_view *made = &map->operands[term->index].view;
        if (made->block == read->block &&
            (term->kind == KQ_TERM_FOLD || reader->kind == KQ_TERM_GATHER ||
             !is_same_view(made, read)))
            return true;
    }
    return false;
}

static bool reads_across(const kq_node *map, const kq_node *later)
{
    for (const kq_term *term = later->terms; term < later->terms + later->term_count; term++)
        if ((term->kind == KQ_TERM_LOAD || term->kind == KQ_TERM_GATHER) &&
            writes_across(map, &later->operands[term->index].view, term))
            return true;
    return false;
}

static bool has_adjacent_rows(const kq_node *map)
{
    int axis = map->shape.rank - 1;
    while (axis > 0 && map->shape.dims[axis] == 1)
        axis--;
    for (int i = 0; i < map->operand_count; i++)
        if (llabs(map->operands[i].view.strides[axis]) > 1)
            return false;
    return true;
}

/* A fold sets the order of the walk, which must not be a slow one for the other map. */
static bool walk_alike(const kq_node *a, const kq_node *b)
{
    if (!kq_shape_equal(&a->shape, &b->shape))
        return false;
    if (kq_node_folds(a) == kq_node_folds(b))
        return a->fold.length == b->fold.length;
    return has_adjacent_rows(kq_node_folds(a) ? b : a);
}

static bool can_join(const kq_node *map, const kq_node *later)
{
    return walk_alike(map, later) && map->operand_count + later->operand_count <= KQ_MAX_OPERANDS &&
           map->term_count + later->term_count <= KQ_MAX_TERMS && !reads_across(map, later);
}

static bool must_follow(const kq_node *later, const kq_node *earlier)
{
    for (const kq_operand *a = earlier->operands; a < earlier->operands + earlier->operand_count;
         a++)
        for (const kq_operand *b = later->operands; b < later->operands + later->operand_count; b++)
            if (a->view.block == b->view.block && (a->written || b->written))
                return true;
    return false;
}

/* The latest of the nodes that can take `later` in, or NULL. A map may overtake a few others. */
static kq_node *find_host(const GPtrArray *nodes, const kq_node *later)
{
    for (size_t back = 1; later->kind == KQ_NODE_MAP && back <= MIN(nodes->len, REACH); back++) {
        kq_node *earlier = nodes->pdata[nodes->len - back];
        if (earlier->kind != KQ_NODE_MAP)
            break;
        if (can_join(earlier, later))
            return earlier;
        if (must_follow(later, earlier))
            break;
    }
    return NULL;
}

/* Appends the terms of `later`, less those that write blocks that are not `needed` (if given). */
static void append_terms(kq_node *map, const kq_node *later, const bool *needed)
{
    int moved[KQ_MAX_TERMS] = {0};
    for (int i = 0; i < later->term_count; i++) {
        kq_term term = later->terms[i];
        for (int arg = 0; arg < 3; arg++)
            term.args[arg] = moved[term.args[arg]];
        if (touches_memory(&term) || term.kind == KQ_TERM_FOLD) {
            const kq_operand *operand = &later->operands[term.index];
            moved[i] = operand->written ? -1 : find_held(map, &operand->view);
            if (moved[i] >= 0 || (operand->written && needed && !needed[operand->view.block]))
                continue;
            term.index = kq_node_add_operand(map, operand->view, operand->written);
        } else if (term.kind == KQ_TERM_GATHER) {
            term.index = kq_node_add_operand(map, later->operands[term.index].view, false);
        }
        if (term.kind == KQ_TERM_FOLD)
            map->fold = later->fold;
        moved[i] = kq_node_add_term(map, term);
    }
}

static void join_maps(kq_plan *plan)
{
    GPtrArray *joined = g_ptr_array_new_with_free_func(kq_node_free);
    for (size_t i = 0; i < plan->nodes->len; i++) {
        kq_node *node = plan->nodes->pdata[i];
        if (!node)
            continue;
        kq_node *host = find_host(joined, node);
        if (host)
            append_terms(host, node, NULL);
        else
            g_ptr_array_add(joined, g_steal_pointer(&plan->nodes->pdata[i]));
    }
    g_ptr_array_unref(plan->nodes);
    plan->nodes = joined;
}

static bool is_needed(const kq_node *node, const bool *needed)
{
    if (kq_node_is_users_code(node) || node->kind == KQ_NODE_LOOK)
        return true;
    if (kq_shape_count(&node->shape) == 0)
        return false;
    for (int i = 0; i < node->term_count; i++)
        if (node->terms[i].kind == KQ_TERM_REQUIRE)
            return true;
    for (int i = 0; i < node->operand_count; i++)
        if (node->operands[i].written && needed[node->operands[i].view.block])
            return true;
    return false;
}

static kq_node *without_unneeded_stores(kq_node *map, const bool *needed)
{
    kq_node *lean = g_new(kq_node, 1);
    *lean = (kq_node){.kind = KQ_NODE_MAP, .step = map->step, .shape = map->shape};
    append_terms(lean, map, needed);
    kq_node_free(map);
    return lean;
}

/* Leaves NULL in place of each node that nothing depends on. */
static void drop_unneeded(kq_plan *plan)
{
    g_autofree bool *needed = g_new0(bool, plan->blocks->len);
    for (size_t i = 0; i < plan->layout->outputs.count; i++)
        needed[plan->outputs[i]] = true;
    for (size_t i = 0; i < plan->layout->state.count; i++)
        needed[plan->next_states[i]] = true;
    for (size_t i = plan->nodes->len; i-- > 0;) {
        kq_node *node = plan->nodes->pdata[i];
        if (!is_needed(node, needed)) {
            g_clear_pointer(&plan->nodes->pdata[i], kq_node_free);
            continue;
        }
        if (node->kind == KQ_NODE_MAP)
            plan->nodes->pdata[i] = node = without_unneeded_stores(node, needed);
        for (int j = 0; j < node->operand_count; j++)
            needed[node->operands[j].view.block] |=
                !node->operands[j].written || kq_node_is_users_code(node);
    }
}

static bool axes_adjoin(const kq_node *node, int strided, int outer, int inner)
{
    for (int i = 0; i < strided; i++) {
        const int64_t *strides = node->operands[i].view.strides;
        if (strides[outer] != strides[inner] * node->shape.dims[inner])
            return false;
    }
    return true;
}

/* Walks the same elements in the same order with fewer axes, and with at least one. */
static void merge_axes(kq_node *node, int strided)
{
    kq_shape merged = {0};
    for (int axis = 0; axis < node->shape.rank; axis++) {
        if (node->shape.dims[axis] == 1)
            continue;
        if (merged.rank == 0 || !axes_adjoin(node, strided, merged.rank - 1, axis))
            merged.dims[merged.rank++] = 1;
        merged.dims[merged.rank - 1] *= node->shape.dims[axis];
        for (int i = 0; i < strided; i++) {
            int64_t *strides = node->operands[i].view.strides;
            strides[merged.rank - 1] = strides[axis];
        }
    }
    node->shape = merged.rank ? merged : (kq_shape){1, {1}};
    for (int i = 0; i < strided; i++)
        node->operands[i].view.shape = node->shape;
}

/* Walks a map in the order of the memory that it writes, unless its terms count positions. */
static void sort_axes(kq_node *map)
{
    int order[KQ_MAX_RANK];
    int written = -1;
    for (const kq_term *term = map->terms; term < map->terms + map->term_count; term++) {
        if (term->kind == KQ_TERM_INDEX || term->kind == KQ_TERM_FOLD || kq_term_is_random(term))
            return;
        if (term->kind == KQ_TERM_STORE)
            written = term->index;
    }
    if (written < 0)
        return;
    kq_memory_order(map->operands[written].view, order);
    for (int i = 0; i < map->operand_count; i++)
        map->operands[i].view = kq_permute(map->operands[i].view, order);
    map->shape = map->operands[written].view.shape;
}

void kq_plan_fuse(kq_plan *plan)
{
    drop_unneeded(plan);
    join_maps(plan);
    drop_unneeded(plan);
    while (g_ptr_array_remove(plan->nodes, NULL))
        continue;
    for (size_t i = 0; i < plan->nodes->len; i++) {
        kq_node *node = plan->nodes->pdata[i];
        if (node->kind == KQ_NODE_MAP) {
            sort_axes(node);
            merge_axes(node, node->operand_count);
        } else if (node->kind == KQ_NODE_SCAN) {
            merge_axes(node, 1);
        }
    }
}
