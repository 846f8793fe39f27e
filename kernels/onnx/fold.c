#include <math.h>

#include "kernels/onnx/model.h"

typedef struct {
    kq_onnx *onnx;
    GHashTable *uses;  /* a name to its count */
    GHashTable *convs; /* a name to the Conv node that makes it */
} folder;

static bool read_constant(kq_onnx *onnx, const KqOnnx__Node *node, kq_tensor *tensor, kq_error *err)
{
    const KqOnnx__Attribute *value = node->n_attributes == 1 ? node->attributes[0] : NULL;
    const char *form = value ? value->name : "";
    if (value && value->tensor)
        return kq_onnx_read_tensor(onnx, value->tensor, tensor, err);
    if (g_str_equal(form, "value_float"))
        *tensor = (kq_tensor){KQ_FLOAT32, {0}, {&value->real}};
    else if (g_str_equal(form, "value_floats"))
        *tensor = (kq_tensor){KQ_FLOAT32, {1, {(int64_t)value->n_reals}}, {value->reals}};
    else if (g_str_equal(form, "value_int"))
        *tensor = (kq_tensor){KQ_INT64, {0}, {&value->integer}};
    else if (g_str_equal(form, "value_ints"))
        *tensor = (kq_tensor){KQ_INT64, {1, {(int64_t)value->n_integers}}, {value->integers}};
    else
        return kq_fail(err, KQ_ERR_INVALID, "unsupported attribute \"%.40s\"", form);
    tensor->data.size = kq_tensor_bytes(tensor->dtype, &tensor->shape);
    return true;
}

static const kq_tensor *tensor_at(const kq_onnx *onnx, const KqOnnx__Node *node, size_t input)
{
    return input < node->n_inputs ? g_hash_table_lookup(onnx->tensors, node->inputs[input]) : NULL;
}

static double element(const kq_tensor *tensor, int64_t index)
{
    const char *elements = tensor->data.data;
    return (double)kq_number_load(tensor->dtype, elements + index * kq_dtype_size(tensor->dtype));
}

static bool is_list(const kq_tensor *tensor, int64_t length)
{
    return tensor && tensor->shape.rank == 1 && tensor->shape.dims[0] == length;
}

static bool can_absorb(const kq_onnx *onnx, const KqOnnx__Node *conv, const KqOnnx__Node *norm)
{
    const kq_tensor *weights = tensor_at(onnx, conv, 1);
    const KqOnnx__Attribute *training = kq_onnx_attribute(norm, "training_mode");
    if (!weights || weights->shape.rank < 3 || kq_dtype_kind(weights->dtype) != 'f' ||
        weights->data.size == 0 || (training && training->integer))
        return false;
    int64_t features = weights->shape.dims[0];
    for (size_t i = 1; i <= 4; i++)
        if (!is_list(tensor_at(onnx, norm, i), features))
            return false;
    return conv->n_inputs == 2 || is_list(tensor_at(onnx, conv, 2), features);
}

static const char *define_beside(kq_onnx *onnx, const char *name, const char *role,
                                 kq_tensor tensor)
{
    char *full = kq_onnx_keep(onnx, g_strconcat(name, "/folded_", role, NULL));
    kq_onnx_define(onnx, full, tensor);
    return full;
}

/* Leaves all as it is if a weight would overflow its dtype. */
static void absorb(kq_onnx *onnx, KqOnnx__Node *conv, KqOnnx__Node *norm)
{
    kq_tensor weights = *tensor_at(onnx, conv, 1);
    const kq_tensor *bias = tensor_at(onnx, conv, 2);
    const KqOnnx__Attribute *epsilon = kq_onnx_attribute(norm, "epsilon");
    int64_t features = weights.shape.dims[0];
    int64_t depth = kq_shape_count(&weights.shape) / features;
    size_t size = kq_dtype_size(weights.dtype);
    char *scaled = kq_onnx_keep(onnx, g_malloc(weights.data.size));
    char *shifts = kq_onnx_keep(onnx, g_malloc(features * size));
    kq_error ignored;
    for (int64_t feature = 0; feature < features; feature++) {
        double variance = element(tensor_at(onnx, norm, 4), feature);
        double factor = element(tensor_at(onnx, norm, 1), feature) /
                        sqrt(variance + (epsilon ? epsilon->real : 1e-5));
        double offset =
            (bias ? element(bias, feature) : 0) - element(tensor_at(onnx, norm, 3), feature);
        double shift = offset * factor + element(tensor_at(onnx, norm, 2), feature);
        if (!kq_number_store(shift, weights.dtype, shifts + feature * size, &ignored))
            return;
        for (int64_t i = feature * depth; i < (feature + 1) * depth; i++)
            if (!kq_number_store(element(&weights, i) * factor, weights.dtype, scaled + i * size,
                                 &ignored))
                return;
    }
    weights.data.data = scaled;
    kq_tensor folded_bias = {weights.dtype, {1, {features}}, {shifts, features * size}};
    const char **names = kq_onnx_keep(onnx, g_new(const char *, 3));
    names[0] = conv->inputs[0];
    names[1] = define_beside(onnx, norm->outputs[0], "weights", weights);
    names[2] = define_beside(onnx, norm->outputs[0], "bias", folded_bias);
    KqOnnx__Node *merged = kq_onnx_keep(onnx, g_memdup2(conv, sizeof *conv));
    merged->inputs = (char **)names;
    merged->n_inputs = 3;
    merged->outputs = norm->outputs;
    g_hash_table_insert(onnx->replacements, conv, merged);
    g_hash_table_insert(onnx->replacements, norm, NULL);
}

static bool fold_node(const folder *self, KqOnnx__Node *node, kq_error *err)
{
    kq_onnx *onnx = self->onnx;
    kq_tensor tensor;
    if (g_str_equal(node->op, "Constant")) {
        if (!read_constant(onnx, node, &tensor, err))
            return kq_fail_in(err, "Constant \"%.80s\"", node->outputs[0]);
        kq_onnx_define(onnx, node->outputs[0], tensor);
        g_hash_table_insert(onnx->replacements, node, NULL);
    } else if (g_str_equal(node->op, "Identity") && tensor_at(onnx, node, 0)) {
        kq_onnx_define(onnx, node->outputs[0], *tensor_at(onnx, node, 0));
        g_hash_table_insert(onnx->replacements, node, NULL);
    } else if (g_str_equal(node->op, "Conv")) {
        g_hash_table_insert(self->convs, node->outputs[0], node);
    } else if (g_str_equal(node->op, "BatchNormalization") && node->n_inputs == 5) {
        KqOnnx__Node *conv = g_hash_table_lookup(self->convs, node->inputs[0]);
        size_t uses = GPOINTER_TO_SIZE(g_hash_table_lookup(self->uses, node->inputs[0]));
        if (conv && uses == 1 && can_absorb(onnx, conv, node))
            absorb(onnx, conv, node);
    }
    return true;
}

static void count_use(GHashTable *uses, char *name)
{
    size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(uses, name));
    g_hash_table_insert(uses, name, GSIZE_TO_POINTER(count + 1));
}

bool kq_onnx_fold(kq_onnx *onnx, kq_error *err)
{
    const KqOnnx__Graph *graph = onnx->graph;
    g_autoptr(GHashTable) uses = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) convs = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < graph->n_nodes; i++)
        for (size_t input = 0; input < graph->nodes[i]->n_inputs; input++)
            count_use(uses, graph->nodes[i]->inputs[input]);
    for (size_t i = 0; i < graph->n_outputs; i++)
        count_use(uses, graph->outputs[i]->name);
    for (size_t i = 0; i < graph->n_nodes; i++)
        if (graph->nodes[i]->n_outputs == 1 &&
            !fold_node(&(folder){onnx, uses, convs}, graph->nodes[i], err))
            return false;
    return true;
}
