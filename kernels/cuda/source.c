#include "kernels/cuda/source.h"

#include "kernels/cuda/generator.h"
#include "kernels/math/elements.h"

#define STORED_NAME(constant, name, stored, domain, widened, narrowed) [constant] = #stored,
static const char *const stored_names[KQ_DTYPE_COUNT] = {KQ_ELEMENTS(STORED_NAME)};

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
    const char *type = kq_dtype_size(dtype) == 8 && kq_dtype_kind(dtype) != 'f'
                           ? (dtype == KQ_INT64 ? "long long" : "unsigned long long")
                           : stored_names[dtype];
    if (arg->kind == KQ_ARG_SCALAR)
        g_string_append_printf(text, "*(const %s *)",
                               kq_dtype_is_short_float(dtype) ? "kq_short_float" : type);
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
    const json_t *attrs = node->origin->attrs;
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
    return node->kind != KQ_NODE_PRODUCT && node->kind != KQ_NODE_FOURIER &&
           node->kind != KQ_NODE_PLUGIN && node->kind != KQ_NODE_LOOK;
}

int kq_attention_tiles(const kq_node *node)
{
    return node->shape.dims[2] >= 1024 && node->shape.dims[3] <= 64 ? 2 : 1;
}

/* These kernels are written by hand, and take their settings as macros. */
static void write_layer(GString *text, const kq_node *node)
{
    const char *file = "audition";
    int64_t width = node->shape.dims[node->shape.rank - 1];
    g_string_printf(text, "#define KQ_TYPED(name) name##%s\n",
                    kq_dtype_name(node->operands[0].view.dtype));
    if (node->kind == KQ_NODE_NORMALIZATION) {
        file = "normalization";
        g_string_append_printf(text, "#define KQ_LENGTH %d\n", (int)width);
    } else if (node->kind == KQ_NODE_ATTENTION) {
        file = "attention";
        g_string_append_printf(text,
                               "#define KQ_WIDTH %d\n#define KQ_TILES %d\n"
                               "#define KQ_HAS_MASK %d\n#define KQ_PTX_TYPE \"%s\"\n",
                               (int)width, kq_attention_tiles(node), node->operand_count > KQ_MASK,
                               node->operands[0].view.dtype == KQ_FLOAT16 ? "f16" : "bf16");
    }
    g_string_append_printf(text, "#include \"kernels/cuda/device/%s.cuh\"\n", file);
}

static kq_source new_source(const char *text)
{
    return (kq_source){g_string_new(text), g_ptr_array_new()};
}

kq_source kq_source_of_node(const kq_plan *plan, const kq_node *node)
{
    kq_source source = new_source("");
    if (node->kind == KQ_NODE_KERNEL)
        write_users_kernel(&source, plan->pipeline, node);
    else if (node->kind <= KQ_NODE_SCATTER)
        kq_generate_kernel(source.text, plan, node);
    else
        write_layer(source.text, node);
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
