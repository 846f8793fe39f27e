#include "kernels/cuda/generator.h"

#include "kernels/cuda/device/launch.h"
#include "kernels/math/elements.h"

#define FORMULA_NAME(name, real, integer) #name,
static const char *const formula_names[] = {KQ_FORMULAS(FORMULA_NAME)};

#define DOMAIN_NAME(constant, name, stored, domain, widened, narrowed) [constant] = #domain,
static const char *const domain_names[KQ_DTYPE_COUNT] = {KQ_ELEMENTS(DOMAIN_NAME)};

/* A map on its way to text, which must depend only on what kq_map_identity covers. */
typedef struct {
    const kq_node *map;
    kq_gait gait;
    int number_count;
    GString *opening; /* once for each thread */
    GString *packs;   /* for each pack */
    GString *values;  /* for each element */
    GString *effects; /* after those, so that no load has to wait behind a store */
    GString *closing;
} map_writer;

static bool can_pack(const kq_plan *plan, const kq_view *view)
{
    int last = view->shape.rank - 1;
    size_t pack_bytes = KQ_GPU_PACK * kq_dtype_size(view->dtype);
    bool is_aligned = view->strides[last] == 1 && view->first % KQ_GPU_PACK == 0 &&
                      kq_plan_block(plan, view->block)->size % pack_bytes == 0;
    for (int axis = 0; axis < last; axis++)
        is_aligned &= view->strides[axis] % KQ_GPU_PACK == 0;
    return is_aligned;
}

static bool is_scalar(const kq_view *view)
{
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (view->strides[axis] != 0)
            return false;
    return true;
}

kq_gait kq_gait_of(const kq_plan *plan, const kq_node *node)
{
    int64_t length = node->fold.length;
    bool folds = kq_node_folds(node);
    bool has_runs = folds && length % KQ_GPU_PACK == 0 && length >= KQ_GPU_WARP * KQ_GPU_PACK;
    kq_gait gait = {.run = has_runs ? KQ_GPU_PACK : 1};
    if (node->kind != KQ_NODE_MAP || node->shape.dims[node->shape.rank - 1] % KQ_GPU_PACK ||
        folds != has_runs)
        return gait;
    unsigned packable = 0;
    for (const kq_term *term = node->terms; term < node->terms + node->term_count; term++) {
        gait.in_packs |= kq_term_is_random(term); /* neighbours share most of the work */
        if ((term->kind == KQ_TERM_LOAD || term->kind == KQ_TERM_STORE) &&
            can_pack(plan, &node->operands[term->index].view)) {
            packable |= 1U << term->index;
            gait.in_packs |= folds || kq_dtype_is_short_float(term->dtype);
        }
    }
    gait.packed = gait.in_packs ? packable : 0;
    for (int i = 0; gait.in_packs && i < node->operand_count; i++) {
        const kq_view *view = &node->operands[i].view;
        gait.uniform |= (view->strides[view->shape.rank - 1] == 0) << i;
        gait.scalar |= is_scalar(view) << i;
    }
    return gait;
}

static bool is_same_in_pack(const map_writer *self, const kq_term *term)
{
    return term->kind == KQ_TERM_LOAD && self->gait.uniform >> term->index & 1;
}

static void write_element(GString *text, const map_writer *self, const kq_term *term)
{
    int operand = term->index;
    if (self->gait.packed >> operand & 1) {
        g_string_append_printf(text, "p%d.at[lane]", operand);
        return;
    }
    g_string_append_printf(text, "kq_element<kq_stored_%s>(operands.at[%d], job, at[%d]",
                           kq_dtype_name(term->dtype), operand, operand);
    if (self->gait.in_packs && !is_same_in_pack(self, term))
        g_string_append_printf(text, " + lane * kq_lane_stride(walk, operands.at[%d])", operand);
    if (term->kind == KQ_TERM_GATHER)
        g_string_append_printf(text, " + (int)t%d", term->args[0]);
    g_string_append(text, ")");
}

static void write_draw(GString *text, const map_writer *self, const kq_term *term)
{
    const char *domain = domain_names[term->dtype];
    int number = self->number_count;
    g_autofree char *arguments = g_strdup_printf(
        "<kq_%s, kq_block_index_%s, kq_%s_pair_%s>(seed, numbers.at[%d]", domain, domain,
        term->kind == KQ_TERM_NORMAL ? "normal" : "uniform", domain, number);
    if (self->gait.in_packs) {
        g_string_append_printf(self->packs, "auto d%d = kq_draw_pack%s, step);\n", number,
                               arguments);
        g_string_append_printf(text, "d%d.at[lane]", number);
    } else {
        g_string_append_printf(text, "kq_draw%s, index)", arguments);
    }
}

static void write_value(GString *text, const map_writer *self, const kq_term *term)
{
    const kq_node *map = self->map;
    const char *dtype = kq_dtype_name(term->dtype);
    const char *domain = domain_names[term->dtype];
    const int *args = term->args;
    switch (term->kind) {
    case KQ_TERM_LOAD:
    case KQ_TERM_GATHER:
        g_string_append_printf(text, "kq_widen_%s(", dtype);
        write_element(text, self, term);
        g_string_append(text, ")");
        break;
    case KQ_TERM_NUMBER:
        g_string_append_printf(text, "kq_from_bits<kq_%s>(numbers.at[%d])", domain,
                               self->number_count);
        break;
    case KQ_TERM_FORMULA:
        g_string_append_printf(text, "kq_%s_%s(t%d, t%d, t%d)", formula_names[term->index], domain,
                               args[0], args[1], args[2]);
        break;
    case KQ_TERM_CAST:
        g_string_append_printf(text, "kq_widen_%s(kq_narrow_%s(kq_%s_from_%s(t%d)))", dtype, dtype,
                               domain, domain_names[map->terms[args[0]].dtype], args[0]);
        break;
    case KQ_TERM_INDEX:
        g_string_append(text, "index");
        break;
    default:
        write_draw(text, self, term);
    }
}

/* Makes the work on one element into that on a pack of them. */
static void wrap_in_packs(GString *body, const map_writer *self)
{
    g_string_prepend(body, "#pragma unroll\nfor (int lane = 0; lane < KQ_GPU_PACK; lane++) {\n"
                           "unsigned index = step * KQ_GPU_PACK + lane;\n");
    g_string_append(body, "}\n");
    g_string_prepend(body, self->packs->str);
    for (int i = 0; i < self->map->operand_count; i++) {
        const kq_operand *operand = &self->map->operands[i];
        if (!(self->gait.packed >> i & 1))
            continue;
        const char *dtype = kq_dtype_name(operand->view.dtype);
        g_autofree char *pack =
            g_strdup_printf("kq_packed<kq_stored_%s>(operands.at[%d], job, at[%d])", dtype, i, i);
        g_autofree char *start = g_strdup_printf("kq_pack<kq_stored_%s> p%d = %s;\n", dtype, i,
                                                 operand->written ? "{}" : pack);
        g_string_prepend(body, start);
        if (operand->written)
            g_string_append_printf(body, "%s = p%d;\n", pack, i);
    }
}

static void write_fold(map_writer *self, const kq_term *term, int index)
{
    const char *domain = domain_names[term->dtype];
    const char *dtype = kq_dtype_name(term->dtype);
    g_autofree char *combine = g_strdup_printf("kq_%s_%s", formula_names[term->formula], domain);
    g_string_append_printf(self->opening, "kq_%s t%d = kq_from_bits<kq_%s>(numbers.at[%d]);\n",
                           domain, index, domain, self->number_count);
    g_string_append_printf(self->effects, "t%d = %s(t%d, t%d, 0);\n", index, combine, index,
                           term->args[0]);
    g_string_append_printf(self->closing,
                           "kq_store_total(walk, operands.at[%d], "
                           "kq_narrow_%s(kq_join_lanes<%s>(walk, t%d)));\n",
                           term->index, dtype, combine, index);
}

/* The compiler would not hoist these loads by itself. */
static GString *place_of_value(const map_writer *self, const kq_term *term)
{
    if (!is_same_in_pack(self, term))
        return self->values;
    return self->gait.scalar >> term->index & 1 ? self->opening : self->packs;
}

static void write_term(map_writer *self, int index)
{
    const kq_term *term = &self->map->terms[index];
    if (term->kind == KQ_TERM_STORE) {
        write_element(self->effects, self, term);
        g_string_append_printf(self->effects, " = kq_narrow_%s(t%d);\n", kq_dtype_name(term->dtype),
                               term->args[0]);
    } else if (term->kind == KQ_TERM_FOLD) {
        write_fold(self, term, index);
    } else if (term->kind == KQ_TERM_REQUIRE) {
        g_string_append_printf(self->effects,
                               "if (!t%d) atomicMax(&walk.jobs[job].failure, %dU);\n",
                               term->args[0], term->index + 1);
    } else {
        GString *text = place_of_value(self, term);
        g_string_append_printf(text, "kq_%s t%d = ", domain_names[term->dtype], index);
        write_value(text, self, term);
        g_string_append(text, ";\n");
    }
    self->number_count += kq_term_has_number(term);
}

static void write_map(GString *text, const kq_plan *plan, const kq_node *map)
{
    g_autoptr(GString) opening = g_string_new("KQ_OPEN_MAP\n");
    g_autoptr(GString) packs = g_string_new(NULL);
    g_autoptr(GString) body = g_string_new(NULL);
    g_autoptr(GString) effects = g_string_new(NULL);
    g_autoptr(GString) closing = g_string_new(NULL);
    map_writer self = {map, kq_gait_of(plan, map), 0, opening, packs, body, effects, closing};
    for (int i = 0; i < map->term_count; i++)
        write_term(&self, i);
    g_string_append(body, effects->str);
    if (self.gait.in_packs)
        wrap_in_packs(body, &self);
    const char *skeleton = !kq_node_folds(map)  ? "kq_map"
                           : self.gait.in_packs ? "kq_map_packs_of_span"
                                                : "kq_map_span";
    g_string_append_printf(text,
                           "KQ_NODE(%d, %d)\n{\n%s"
                           "%s<%d>(walk, operands.at, [&](unsigned job, unsigned %s, "
                           "const int *at) {\n%s});\n%s}\n",
                           map->operand_count, self.number_count, opening->str, skeleton,
                           map->operand_count, self.gait.in_packs ? "step" : "index", body->str,
                           closing->str);
}

static void write_row_node(GString *text, const kq_node *node)
{
    kq_dtype dtype = node->operands[0].view.dtype;
    g_string_append_printf(text, "KQ_ROW_NODE(%s, %s, %s, %s)\n",
                           node->kind == KQ_NODE_SCAN ? "kq_scan" : "kq_scatter",
                           formula_names[node->fold.formula], kq_dtype_name(dtype),
                           domain_names[dtype]);
}

void kq_generate_kernel(GString *text, const kq_plan *plan, const kq_node *node)
{
    g_string_append(text, "#include \"kernels/cuda/device/nodes.cuh\"\n");
    if (node->kind == KQ_NODE_MAP)
        write_map(text, plan, node);
    else
        write_row_node(text, node);
}

GBytes *kq_map_identity(const kq_plan *plan, const kq_node *map)
{
    kq_gait gait = kq_gait_of(plan, map);
    unsigned words[] = {kq_node_folds(map), gait.in_packs, gait.packed, gait.uniform, gait.scalar};
    kq_buffer identity = {0};
    kq_buffer_append(&identity, words, sizeof words);
    for (const kq_term *term = map->terms; term < map->terms + map->term_count; term++)
        kq_buffer_append(&identity, term, offsetof(kq_term, formula) + sizeof term->formula);
    return g_bytes_new_take(identity.data, identity.size);
}
