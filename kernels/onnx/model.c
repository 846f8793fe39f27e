#include "kernels/onnx/model.h"

#include <inttypes.h>

#include "kernels/format/files.h"
#include "kernels/ops/op.h"

enum {
    NODES_SHOWN = 2 /* for each op that is missing */
};

static bool is_standard(const char *domain)
{
    return !*domain || g_str_equal(domain, "ai.onnx");
}

const KqOnnx__Attribute *kq_onnx_attribute(const KqOnnx__Node *node, const char *name)
{
    for (size_t i = 0; i < node->n_attributes; i++)
        if (g_str_equal(node->attributes[i]->name, name))
            return node->attributes[i];
    return NULL;
}

static bool parse(kq_onnx *self, const char *path, kq_error *err)
{
    g_autoptr(GMappedFile) file = kq_map_file(path, INT32_MAX, err);
    if (!file)
        return false;
    kq_bytes bytes = kq_mapped_bytes(file);
    self->model = kq_onnx__model__unpack(NULL, bytes.size, bytes.data);
    if (!self->model || !self->model->graph)
        return kq_fail(err, KQ_ERR_INVALID, "expected an ONNX model, got %zu bytes that are none",
                       bytes.size);
    self->graph = self->model->graph;
    for (size_t i = 0; i < self->model->n_opsets; i++)
        if (is_standard(self->model->opsets[i]->domain))
            self->opset = self->model->opsets[i]->version;
    g_autofree char *folder = g_path_get_dirname(path);
    self->folder = realpath(folder, NULL);
    return self->folder || kq_fail_errno(err, "read %s", folder);
}

static bool check_opset(const kq_onnx *self, kq_error *err)
{
    return (self->opset >= KQ_OLDEST_OPSET && self->opset <= KQ_NEWEST_OPSET) ||
           kq_fail(err, KQ_ERR_INVALID, "expected an opset from %d to %d, got opset %" PRId64,
                   KQ_OLDEST_OPSET, KQ_NEWEST_OPSET, self->opset);
}

static bool is_supported(const KqOnnx__Node *node)
{
    const kq_op *op = kq_op_find(node->op);
    return is_standard(node->domain) && (op ? !op->is_ours : g_str_equal(node->op, "Constant"));
}

static void describe_missing(GString *text, const char *op, const json_t *nodes)
{
    g_string_append_printf(text, "%s%s (", text->len ? "; " : "", op);
    for (size_t i = 0; i < MIN(json_array_size(nodes), NODES_SHOWN); i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "",
                               json_string_value(json_array_get(nodes, i)));
    if (json_array_size(nodes) > NODES_SHOWN)
        g_string_append_printf(text, " and %zu more", json_array_size(nodes) - NODES_SHOWN);
    g_string_append_c(text, ')');
}

static bool check_ops(const kq_onnx *self, kq_error *err)
{
    json_auto_t *missing = json_object();
    for (size_t i = 0; i < self->graph->n_nodes; i++) {
        const KqOnnx__Node *node = self->graph->nodes[i];
        if (is_supported(node))
            continue;
        g_autofree char *op =
            g_strdup_printf("%.40s%s%.40s", node->domain, *node->domain ? "." : "", node->op);
        g_autofree char *place = *node->name ? g_strdup_printf("\"%.40s\"", node->name)
                                             : g_strdup_printf("node %zu", i + 1);
        if (!json_object_get(missing, op))
            json_object_set_new_nocheck(missing, op, json_array());
        json_array_append_new(json_object_get(missing, op), json_string_nocheck(place));
    }
    g_autoptr(GString) text = g_string_new(NULL);
    const char *op;
    json_t *nodes;
    json_object_foreach (missing, op, nodes)
        describe_missing(text, op, nodes);
    g_autofree char *valid = g_utf8_make_valid(text->str, -1);
    return text->len == 0 || kq_fail(err, KQ_ERR_INVALID, "unsupported ops: %s", valid);
}

static bool read_initializers(kq_onnx *self, kq_error *err)
{
    for (size_t i = 0; i < self->graph->n_initializers; i++) {
        const KqOnnx__Tensor *proto = self->graph->initializers[i];
        kq_tensor tensor;
        if (!kq_onnx_read_tensor(self, proto, &tensor, err))
            return kq_fail_in(err, "initializer \"%.80s\"", proto->name);
        kq_onnx_define(self, proto->name, tensor);
    }
    for (size_t i = 0; i < self->graph->n_inputs; i++)
        if (!g_hash_table_contains(self->tensors, self->graph->inputs[i]->name))
            g_ptr_array_add(self->inputs, self->graph->inputs[i]);
    return true;
}

kq_onnx *kq_onnx_open(const char *path, kq_error *err)
{
    kq_onnx *self = g_new(kq_onnx, 1);
    *self = (kq_onnx){.inputs = g_ptr_array_new(),
                      .tensors = g_hash_table_new(g_str_hash, g_str_equal),
                      .replacements = g_hash_table_new(NULL, NULL),
                      .mappings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                                        (GDestroyNotify)g_mapped_file_unref),
                      .memory = g_ptr_array_new_with_free_func(g_free)};
    if (parse(self, path, err) && check_ops(self, err) && check_opset(self, err) &&
        read_initializers(self, err) && kq_onnx_fold(self, err))
        return self;
    kq_onnx_close(self);
    return NULL;
}

void kq_onnx_close(void *onnx)
{
    kq_onnx *self = onnx;
    if (!self)
        return;
    g_ptr_array_unref(self->inputs);
    g_hash_table_unref(self->tensors);
    g_hash_table_unref(self->replacements);
    g_hash_table_unref(self->mappings);
    g_ptr_array_unref(self->memory);
    kq_onnx__model__free_unpacked(self->model, NULL);
    free(self->folder);
    g_free(self);
}
