#include "kernels/cuda/source.h"

#include "kernels/math/elements.h"

#define FORMULA_NAME(name, real, integer) #name,
static const char *const formula_names[] = {KQ_FORMULAS(FORMULA_NAME)};

#define ELEMENT_NAMES(constant, name, stored, domain, widened, narrowed)                           \
    [constant] = {#stored, #domain},
static const struct {
    const char *stored;
    const char *domain;
} element_names[KQ_DTYPE_COUNT] = {KQ_ELEMENTS(ELEMENT_NAMES)};

static void write_element(GString *text, const kq_term *term)
{
    g_string_append_printf(text, "kq_element<kq_stored_%s>(operands.at[%d], job, at[%d])",
                           kq_dtype_name(term->dtype), term->index, term->index);
}

static void write_value(GString *text, const kq_node *map, const kq_term *term, int number)
{
    const char *dtype = kq_dtype_name(term->dtype);
    const char *domain = element_names[term->dtype].domain;
    const int *args = term->args;
    switch (term->kind) {
    case KQ_TERM_LOAD:
        g_string_append_printf(text, "kq_widen_%s(", dtype);
        write_element(text, term);
        g_string_append(text, ")");
        break;
    case KQ_TERM_NUMBER:
        g_string_append_printf(text, "kq_from_bits<kq_%s>(numbers.at[%d])", domain, number);
        break;
    case KQ_TERM_FORMULA:
        g_string_append_printf(text, "kq_%s_%s(t%d, t%d, t%d)", formula_names[term->index], domain,
                               args[0], args[1], args[2]);
        break;
    case KQ_TERM_CAST:
        g_string_append_printf(text, "kq_widen_%s(kq_narrow_%s(kq_%s_from_%s(t%d)))", dtype, dtype,
                               domain, element_names[map->terms[args[0]].dtype].domain, args[0]);
        break;
    case KQ_TERM_INDEX:
        g_string_append(text, "index");
        break;
    default:
        g_string_append_printf(text,
                               "kq_%s_%s(kq_philox(walk.jobs[job].seed, numbers.at[%d], index))",
                               term->kind == KQ_TERM_NORMAL ? "normal" : "uniform", domain, number);
    }
}

static void write_map(GString *text, const kq_node *map)
{
    /* Effects go last, so that no load has to wait behind a store. */
    g_autoptr(GString) values = g_string_new(NULL);
    g_autoptr(GString) effects = g_string_new(NULL);
    int numbers = 0;
    for (int i = 0; i < map->term_count; i++) {
        const kq_term *term = &map->terms[i];
        if (term->kind == KQ_TERM_STORE) {
            write_element(effects, term);
            g_string_append_printf(effects, " = kq_narrow_%s(t%d);\n", kq_dtype_name(term->dtype),
                                   term->args[0]);
        } else if (term->kind == KQ_TERM_REQUIRE) {
            g_string_append_printf(effects, "if (!t%d) atomicMax(&walk.jobs[job].failure, %dU);\n",
                                   term->args[0], term->index + 1);
        } else {
            g_string_append_printf(values, "kq_%s t%d = ", element_names[term->dtype].domain, i);
            write_value(values, map, term, numbers);
            g_string_append(values, ";\n");
            numbers += kq_term_has_number(term);
        }
    }
    g_string_append_printf(text,
                           "KQ_NODE(%d, %d)\n{\n"
                           "kq_map<%d>(walk, operands.at, [&](unsigned job, unsigned index, "
                           "const int *at) {\n%s%s});\n}\n",
                           map->operand_count, numbers, map->operand_count, values->str,
                           effects->str);
}

static void write_row_node(GString *text, const kq_node *node)
{
    kq_dtype dtype = node->operands[0].view.dtype;
    g_string_append_printf(
        text, "KQ_ROW_NODE(%s, %s, %s, %s)\n", node->kind == KQ_NODE_SCAN ? "kq_scan" : "kq_fold",
        formula_names[node->fold.formula], kq_dtype_name(dtype), element_names[dtype].domain);
}

static void write_arg(GString *text, const kq_node *node, size_t index)
{
    const kq_kernel_arg *arg = &node->args[index];
    if (arg->kind == KQ_ARG_SEED) {
        g_string_append(text, "kq_jobs[kq_job].seed");
        return;
    }
    if (arg->kind == KQ_ARG_INTEGER) {
        g_string_append_printf(text, "(int)kq_args.at[%zu].value", index);
        return;
    }
    kq_dtype dtype = node->operands[arg->value].view.dtype;
    bool is_short_float = dtype == KQ_FLOAT16 || dtype == KQ_BFLOAT16;
    const char *type = kq_dtype_size(dtype) == 8 && kq_dtype_kind(dtype) != 'f'
                           ? (dtype == KQ_INT64 ? "long long" : "unsigned long long")
                           : element_names[dtype].stored;
    if (arg->kind == KQ_ARG_SCALAR)
        g_string_append_printf(text, "*(const %s *)", is_short_float ? "kq_short_float" : type);
    g_string_append_printf(text, "kq_pointer(kq_args.at[%zu], kq_job)", index);
}

/* A header answers both to its path and to its bare name. */
static void add_file(kq_source *source, const kq_pipeline *pipeline, const json_t *name)
{
    const char *path = json_string_value(name);
    const json_t *file = json_object_get(json_object_get(pipeline->root, "sources"), path);
    const char *slash = strrchr(path, '/');
    const char *names[] = {path, slash ? slash + 1 : NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(names) && names[i]; i++) {
        if (g_ptr_array_find_with_equal_func(source->headers, names[i], g_str_equal, NULL))
            continue;
        g_ptr_array_add(source->headers, (char *)names[i]);
        g_ptr_array_add(source->headers, (char *)json_string_value(file));
    }
}

static void write_users_kernel(kq_source *source, const kq_pipeline *pipeline, const kq_node *node)
{
    const json_t *attrs = pipeline->steps[node->step].attrs;
    const json_t *headers = json_object_get(attrs, "headers");
    const kq_kernel *kernel = &node->kernel;
    add_file(source, pipeline, json_object_get(attrs, "source"));
    for (size_t i = 0; i < json_array_size(headers); i++)
        add_file(source, pipeline, json_array_get(headers, i));
    g_string_append_printf(source->text,
                           "#define KQ_USES_Z %d\n"
                           "#include \"kernels/cuda/device/one_job.cuh\"\n"
                           "#include \"%s\"\n"
                           "KQ_CALLER(%u, %zu)\n{\n"
                           "unsigned kq_job = kq_enter_job(kq_width);\n"
                           "if (kq_jobs[kq_job].live)\n"
                           "#line 1 \"the call made from entry and args\"\n%s(",
                           kernel->rank == 3, (char *)source->headers->pdata[0],
                           kernel->block[0] * kernel->block[1] * kernel->block[2],
                           kernel->arg_count, json_string_value(json_object_get(attrs, "entry")));
    for (size_t i = 0; i < kernel->arg_count; i++) {
        g_string_append(source->text, i ? ",\n" : "");
        write_arg(source->text, node, i);
    }
    g_string_append(source->text, ");\n}\n");
}

bool kq_node_has_source(const kq_node *node)
{
    return node->kind == KQ_NODE_MAP || node->kind == KQ_NODE_FOLD || node->kind == KQ_NODE_SCAN ||
           node->kind == KQ_NODE_KERNEL;
}

static kq_source new_source(const char *text)
{
    return (kq_source){g_string_new(text), g_ptr_array_new()};
}

kq_source kq_source_of_node(const kq_plan *plan, const kq_node *node)
{
    bool is_ours = node->kind != KQ_NODE_KERNEL;
    kq_source source = new_source(is_ours ? "#include \"kernels/cuda/device/nodes.cuh\"\n" : "");
    if (!is_ours)
        write_users_kernel(&source, plan->pipeline, node);
    else if (node->kind == KQ_NODE_MAP)
        write_map(source.text, node);
    else
        write_row_node(source.text, node);
    return source;
}

kq_source kq_source_of_transfers(void)
{
    return new_source("#include \"kernels/cuda/device/transfer.cuh\"\n");
}

void kq_source_clear(kq_source *source)
{
    g_string_free(source->text, true);
    g_ptr_array_unref(source->headers);
}

char *kq_source_identity(const kq_source *source)
{
    GString *identity = g_string_new(source->text->str);
    for (size_t i = 0; i < source->headers->len; i++) {
        const char *part = source->headers->pdata[i];
        g_string_append_printf(identity, "%zu:%s", strlen(part), part);
    }
    return g_string_free(identity, false);
}
