#include "kernels/plan/builder.h"

#include <math.h>

enum {
    MAX_NODES = 4 * KQ_MAX_STEPS,
    FOLD_SPAN = 2048, /* longer rows fold in stages: in parallel, and with less rounding error */
};

void kq_build_error(kq_builder *build, const char *format, ...)
{
    if (build->failed)
        return;
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    kq_error_set(build->err, KQ_ERR_INVALID, "%s", text);
    build->failed = true;
}

int kq_new_block(kq_builder *build, kq_allocation block)
{
    g_array_append_val(build->plan->blocks, block);
    return (int)build->plan->blocks->len - 1;
}

kq_view kq_new_tensor(kq_builder *build, kq_dtype dtype, kq_shape shape)
{
    build->failed = build->failed || !kq_shape_check(&shape, build->err);
    for (int axis = 0; build->failed && axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    kq_allocation block = {.space = KQ_SPACE_SCRATCH, .size = kq_tensor_bytes(dtype, &shape)};
    return kq_view_of_block(kq_new_block(build, block), dtype, shape);
}

kq_view kq_new_tensor_like(kq_builder *build, kq_dtype dtype, kq_shape shape, kq_view model)
{
    kq_view result = kq_new_tensor(build, dtype, shape);
    if (build->failed || model.shape.rank != shape.rank)
        return result;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] > 1 && (model.shape.dims[axis] <= 1 || model.strides[axis] == 0))
            return result;
    int order[KQ_MAX_RANK];
    kq_memory_order(model, order);
    int64_t stride = 1;
    for (int i = shape.rank - 1; i >= 0; i--) {
        result.strides[order[i]] = stride;
        stride *= shape.dims[order[i]];
    }
    return result;
}

kq_node *kq_new_node(kq_builder *build, kq_node_kind kind, kq_shape shape)
{
    if (build->plan->nodes->len == MAX_NODES)
        kq_build_error(build, "the pipeline needs more than %d operations", MAX_NODES);
    kq_node *node = g_new(kq_node, 1);
    *node = (kq_node){.kind = kind, .step = build->step, .origin = build->origin, .shape = shape};
    g_ptr_array_add(build->plan->nodes, node);
    return node;
}

bool kq_is_shared(const kq_builder *build, kq_view x)
{
    return x.block != KQ_NO_BLOCK && kq_block_is_shared(kq_plan_block(build->plan, x.block));
}

bool kq_fills_block(const kq_builder *build, kq_view x)
{
    int order[KQ_MAX_RANK];
    kq_memory_order(x, order);
    return kq_is_contiguous(kq_permute(x, order)) && x.first == 0 && !kq_is_shared(build, x) &&
           kq_plan_block(build->plan, x.block)->size == kq_tensor_bytes(x.dtype, &x.shape);
}

static int load(kq_builder *build, kq_node *map, kq_view x)
{
    kq_term term = {.kind = KQ_TERM_NUMBER, .dtype = x.dtype, .number = x.number};
    x = kq_expand(build, x, map->shape);
    if (x.block != KQ_NO_BLOCK) {
        term.kind = KQ_TERM_LOAD;
        term.index = kq_node_add_operand(map, x, false);
    }
    return kq_node_add_term(map, term);
}

/* Rounds a term to a dtype, as storing and loading it would: fusion then changes no bits. */
static int round_to(kq_node *map, int term, kq_dtype dtype)
{
    bool is_wide = kq_dtype_size(dtype) == 8 || dtype == KQ_FLOAT32;
    if (is_wide && map->terms[term].dtype == dtype)
        return term;
    return kq_node_add_term(map, (kq_term){.kind = KQ_TERM_CAST, .dtype = dtype, .args = {term}});
}

static kq_view store(kq_builder *build, kq_node *map, int term, kq_view target)
{
    kq_term last = {.kind = KQ_TERM_STORE, .dtype = target.dtype};
    last.args[0] = round_to(map, term, target.dtype);
    last.index = kq_node_add_operand(map, kq_expand(build, target, map->shape), true);
    kq_node_add_term(map, last);
    return target;
}

void kq_assign(kq_builder *build, kq_view target, kq_view x)
{
    kq_node *map = kq_new_node(build, KQ_NODE_MAP, target.shape);
    store(build, map, load(build, map, x), target);
}

kq_view kq_copy(kq_builder *build, kq_view x)
{
    kq_view result = kq_new_tensor(build, x.dtype, x.shape);
    kq_assign(build, result, x);
    return result;
}

kq_view kq_dense(kq_builder *build, kq_view x)
{
    return kq_is_contiguous(x) && kq_fills_block(build, x) ? x : kq_copy(build, x);
}

kq_view kq_reshape(kq_builder *build, kq_view x, kq_shape shape)
{
    if (kq_shape_equal(&x.shape, &shape))
        return x;
    if (build->failed || !kq_shape_check(&shape, build->err))
        return kq_new_tensor(build, x.dtype, shape); /* which fails in the same way */
    if (kq_try_reshape(&x, shape))
        return x;
    return kq_view_of_block(kq_copy(build, x).block, x.dtype, shape);
}

kq_view kq_concat(kq_builder *build, const kq_view *parts, size_t count, int axis)
{
    kq_shape shape = parts[0].shape;
    for (size_t i = 1; i < count; i++)
        shape.dims[axis] += parts[i].shape.dims[axis];
    kq_view result = kq_new_tensor_like(build, parts[0].dtype, shape, parts[0]);
    int64_t start = 0;
    for (size_t i = 0; i < count && !build->failed; i++) {
        int64_t length = parts[i].shape.dims[axis];
        kq_assign(build, kq_slice(result, axis, start, length, 1), parts[i]);
        start += length;
    }
    return result;
}

kq_view kq_resize(kq_builder *build, kq_view x, int axis, int64_t length)
{
    if (length <= x.shape.dims[axis])
        return kq_slice(x, axis, 0, length, 1);
    kq_shape rest = x.shape;
    rest.dims[axis] = length - x.shape.dims[axis];
    kq_view parts[] = {x, kq_expand(build, kq_scalar(x.dtype, 0), rest)};
    return kq_concat(build, parts, 2, axis);
}

kq_view kq_apply(kq_builder *build, kq_formula formula, const kq_view *args, int count)
{
    kq_shape shape = args[0].shape;
    for (int i = 1; i < count; i++) {
        shape = kq_broadcast(build, shape, args[i].shape);
        if (args[i].dtype != args[0].dtype)
            kq_build_error(build, "expected inputs of one dtype, got %s and %s",
                           kq_dtype_name(args[0].dtype), kq_dtype_name(args[i].dtype));
    }
    kq_node *map = kq_new_node(build, KQ_NODE_MAP, shape);
    kq_term term = {.kind = KQ_TERM_FORMULA, .dtype = args[0].dtype, .index = (int)formula};
    for (int i = 0; i < 3; i++)
        term.args[i] = i < count ? load(build, map, args[i]) : term.args[0];
    int model = 0;
    while (model < count - 1 &&
           (args[model].block == KQ_NO_BLOCK || !kq_shape_equal(&args[model].shape, &shape)))
        model++;
    kq_view result = kq_new_tensor_like(build, term.dtype, shape, args[model]);
    return store(build, map, kq_node_add_term(map, term), result);
}

kq_view kq_unary(kq_builder *build, kq_formula formula, kq_view a)
{
    return kq_apply(build, formula, &a, 1);
}

kq_view kq_binary(kq_builder *build, kq_formula formula, kq_view a, kq_view b)
{
    return kq_apply(build, formula, (kq_view[]){a, b}, 2);
}

kq_view kq_with_number(kq_builder *build, kq_formula formula, kq_view a, kq_number b)
{
    return kq_binary(build, formula, a, kq_scalar(a.dtype, b));
}

kq_view kq_where(kq_builder *build, kq_view condition, kq_view chosen, kq_view other)
{
    kq_view args[] = {kq_cast(build, condition, chosen.dtype), chosen, other};
    return kq_apply(build, KQ_Where, args, 3);
}

kq_view kq_cast(kq_builder *build, kq_view x, kq_dtype dtype)
{
    if (x.dtype == dtype)
        return x;
    kq_view result = kq_new_tensor_like(build, dtype, x.shape, x);
    kq_assign(build, result, dtype == KQ_BOOL ? kq_unary(build, KQ_NonZero, x) : x);
    return result;
}

kq_view kq_widen(kq_builder *build, kq_view x)
{
    return kq_domain_of(x.dtype) == KQ_DOMAIN_f32 ? kq_cast(build, x, KQ_FLOAT32) : x;
}

kq_view kq_generate(kq_builder *build, kq_term source, kq_shape shape)
{
    kq_node *map = kq_new_node(build, KQ_NODE_MAP, shape);
    kq_view result = kq_new_tensor(build, source.dtype, shape);
    return store(build, map, kq_node_add_term(map, source), result);
}

kq_view kq_positions(kq_builder *build, int64_t count)
{
    kq_term source = {.kind = KQ_TERM_INDEX, .dtype = KQ_INT64};
    return kq_generate(build, source, (kq_shape){1, {count}});
}

kq_view kq_from_end(kq_builder *build, kq_view indices, int64_t length)
{
    kq_view is_negative = kq_with_number(build, KQ_Less, indices, 0);
    return kq_where(build, is_negative, kq_with_number(build, KQ_Add, indices, length), indices);
}

kq_view kq_take(kq_builder *build, kq_view base, kq_view offsets)
{
    kq_shape shape = kq_broadcast(build, base.shape, offsets.shape);
    base = kq_expand(build, base, shape);
    if (base.block == KQ_NO_BLOCK)
        return base;
    kq_node *map = kq_new_node(build, KQ_NODE_MAP, shape);
    kq_term term = {.kind = KQ_TERM_GATHER, .dtype = base.dtype};
    term.args[0] = load(build, map, offsets);
    term.index = kq_node_add_operand(map, base, false);
    return store(build, map, kq_node_add_term(map, term), kq_new_tensor(build, base.dtype, shape));
}

kq_view kq_take_along(kq_builder *build, kq_view x, int axis, kq_view positions)
{
    kq_view offsets = kq_with_number(build, KQ_Mul, positions, x.strides[axis]);
    return kq_take(build, kq_slice(x, axis, 0, 1, 1), offsets);
}

static bool is_known_to_hold(kq_builder *build, kq_view condition)
{
    kq_number numbers[KQ_MAX_KNOWN];
    bool holds = kq_known_numbers(build, condition, numbers);
    for (int64_t i = 0; holds && i < kq_shape_count(&condition.shape); i++)
        holds = numbers[i] != 0;
    return holds;
}

void kq_require(kq_builder *build, kq_view condition, char *reason)
{
    if (is_known_to_hold(build, condition)) {
        g_free(reason);
        return;
    }
    GPtrArray *failures = build->plan->failures;
    kq_node *map = kq_new_node(build, KQ_NODE_MAP, condition.shape);
    kq_term term = {.kind = KQ_TERM_REQUIRE, .dtype = KQ_INT64, .index = (int)failures->len};
    term.args[0] = round_to(map, load(build, map, condition), KQ_INT64);
    kq_node_add_term(map, term);
    g_ptr_array_add(failures, reason);
}

kq_number kq_fold_identity(kq_formula formula, kq_dtype dtype)
{
    if (formula == KQ_Add || formula == KQ_Mul)
        return formula == KQ_Mul;
    char kind = kq_dtype_kind(dtype);
    if (kind == 'f')
        return formula == KQ_Max ? -INFINITY : INFINITY;
    kq_number range = kind == 'b' ? 2 : ldexpl(1, 8 * (int)kq_dtype_size(dtype));
    kq_number least = kind == 'i' ? -range / 2 : 0;
    return formula == KQ_Max ? least : least + range - 1;
}

static kq_view fold_rows(kq_builder *build, kq_formula formula, kq_view x, int64_t rows,
                         int64_t length)
{
    int64_t spans = (length + FOLD_SPAN - 1) / FOLD_SPAN;
    kq_view result = kq_new_tensor(build, x.dtype, (kq_shape){2, {rows, spans}});
    kq_view totals = {.dtype = x.dtype, .block = result.block, .shape = x.shape};
    kq_node *map = kq_new_node(build, KQ_NODE_MAP, x.shape);
    map->fold = (kq_fold){.length = length, .span = MIN(length, FOLD_SPAN)};
    /* Adding +0 would lose the sign of -0. */
    kq_number start = formula == KQ_Add ? -0.0L : kq_fold_identity(formula, x.dtype);
    kq_term fold = {.kind = KQ_TERM_FOLD,
                    .dtype = x.dtype,
                    .args = {load(build, map, x)},
                    .formula = formula,
                    .number = kq_scalar(x.dtype, start).number};
    fold.index = kq_node_add_operand(map, totals, true);
    kq_node_add_term(map, fold);
    return spans > 1 ? fold_rows(build, formula, result, rows, spans) : result;
}

kq_view kq_reduce(kq_builder *build, kq_formula formula, kq_view x, unsigned axes)
{
    kq_shape kept = x.shape;
    kq_view rows = x;
    int64_t length = 1;
    for (int axis = 0, moved = 0; axis < x.shape.rank; axis++) {
        if (!(axes >> axis & 1))
            continue;
        rows = kq_move_axis(rows, axis - moved++, x.shape.rank - 1);
        length *= x.shape.dims[axis];
        kept.dims[axis] = 1;
    }
    if (length == 0)
        return kq_expand(build, kq_scalar(x.dtype, kq_fold_identity(formula, x.dtype)), kept);
    if (length == 1)
        return x;
    kq_view folded =
        fold_rows(build, formula, kq_widen(build, rows), kq_shape_count(&kept), length);
    return kq_cast(build, kq_reshape(build, folded, kept), x.dtype);
}

kq_view kq_mean(kq_builder *build, kq_view x, unsigned axes)
{
    int64_t length = 1;
    for (int axis = 0; axis < x.shape.rank; axis++)
        length *= axes >> axis & 1 ? x.shape.dims[axis] : 1;
    bool is_integer = kq_domain_of(x.dtype) == KQ_DOMAIN_i64;
    kq_view wide = is_integer ? kq_cast(build, x, KQ_INT64) : kq_widen(build, x);
    kq_view sum = kq_reduce(build, KQ_Add, wide, axes);
    return kq_cast(build, kq_with_number(build, KQ_Div, sum, length), x.dtype);
}
