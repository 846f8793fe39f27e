/* Writes a model's nodes as steps, in the form that the newest opset gives them. */
#include "kernels/format/files.h"
#include "kernels/onnx/model.h"

enum {
    KIND_REAL = 1,
    KIND_INTEGER,
    KIND_TEXT,
    KIND_TENSOR,
    KIND_INTEGERS = 7,
    KIND_TEXTS,
};

enum {
    ONE_AXIS_SOFTMAX_OPSET = 13,
    DFT_AXIS_INPUT_OPSET = 20,
};

typedef struct {
    kq_onnx *onnx;
    const char *prefix;
    GHashTable *outer_names; /* of the model's inputs */
    GHashTable *tensors;
} expander;

static json_t *valid_string(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

/* A name that is too long or no text gives way to its content id. */
static json_t *name_of(const expander *self, const char *name)
{
    json_t *outer = g_hash_table_lookup(self->outer_names, name);
    if (outer || !*name)
        return outer ? json_incref(outer) : json_string("");
    bool fits = strlen(self->prefix) + strlen(name) <= KQ_MAX_VALUE_NAME_BYTES &&
                g_utf8_validate(name, -1, NULL);
    kq_content_id id = fits ? (kq_content_id){0} : kq_content_id_of(kq_text(name));
    json_t *inner = json_sprintf("%s%s", self->prefix, fits ? name : id.text);
    kq_tensor *tensor = g_hash_table_lookup(self->onnx->tensors, name);
    if (tensor)
        g_hash_table_insert(self->tensors, g_strdup(json_string_value(inner)), tensor);
    return inner;
}

static json_t *names_of(const expander *self, char *const *names, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, name_of(self, names[i]));
    return list;
}

static json_t *convert_list(const KqOnnx__Attribute *attribute)
{
    json_t *list = json_array();
    for (size_t i = 0; i < attribute->n_integers; i++)
        json_array_append_new(list, json_integer(attribute->integers[i]));
    for (size_t i = 0; i < attribute->n_texts; i++)
        json_array_append_new(list, valid_string(attribute->texts[i]));
    return list;
}

static json_t *convert(kq_onnx *onnx, const KqOnnx__Attribute *attribute, kq_error *err)
{
    kq_tensor tensor;
    kq_error_set(err, KQ_ERR_INVALID, "unsupported value");
    switch (attribute->kind) {
    case KIND_REAL:
        return json_real(attribute->real);
    case KIND_INTEGER:
        if (!g_strv_contains(KQ_FIELDS("to", "dtype"), attribute->name))
            return json_integer(attribute->integer);
        return kq_onnx_dtype(attribute->integer, &tensor.dtype, err)
                   ? json_string(kq_dtype_name(tensor.dtype))
                   : NULL;
    case KIND_TEXT:
        return valid_string(attribute->text);
    case KIND_TENSOR:
        if (!attribute->tensor || !kq_onnx_read_tensor(onnx, attribute->tensor, &tensor, err))
            return NULL;
        return kq_tensor_as_constant(&tensor);
    case KIND_INTEGERS:
    case KIND_TEXTS:
        return convert_list(attribute);
    default:
        return NULL;
    }
}

/* Later opsets made inputs of some attributes. */
static void move_to_input(const expander *self, json_t *step, const char *attr, size_t input,
                          kq_tensor tensor, size_t node)
{
    json_t *inputs = json_object_get(step, "in");
    char *name = kq_onnx_keep(self->onnx, g_strdup_printf("node %zu/%s", node + 1, attr));
    tensor.data.size = kq_tensor_bytes(tensor.dtype, &tensor.shape);
    kq_onnx_define(self->onnx, name, tensor);
    while (json_array_size(inputs) < input)
        json_array_append_new(inputs, json_string(""));
    json_array_append_new(inputs, name_of(self, name));
    json_object_del(json_object_get(step, "attrs"), attr);
}

static void modernize(const expander *self, const KqOnnx__Node *node, size_t index, json_t *step)
{
    static const int64_t old_dft_axis = 1;
    json_t *attrs = json_object_get(step, "attrs");
    const KqOnnx__Attribute *list = kq_onnx_attribute(node, "axes");
    const KqOnnx__Attribute *axis = kq_onnx_attribute(node, "axis");
    list = list ? list : kq_onnx_attribute(node, "split");
    if (list && (g_str_has_prefix(node->op, "Reduce") ||
                 g_strv_contains(KQ_FIELDS("Squeeze", "Unsqueeze", "Split"), node->op)))
        move_to_input(self, step, list->name, 1,
                      (kq_tensor){KQ_INT64, {1, {(int64_t)list->n_integers}}, {list->integers}},
                      index);
    if (g_str_has_suffix(node->op, "Softmax") && self->onnx->opset < ONE_AXIS_SOFTMAX_OPSET) {
        json_object_set_new(attrs, "axis", json_integer(axis ? axis->integer : 1));
        json_object_set_new(attrs, "flattens", json_true());
    }
    if (g_str_equal(node->op, "DFT") && self->onnx->opset < DFT_AXIS_INPUT_OPSET)
        move_to_input(self, step, "axis", 2,
                      (kq_tensor){KQ_INT64, {0}, {axis ? &axis->integer : &old_dft_axis}}, index);
    json_object_del(attrs, "round_mode"); /* It concerns 8-bit floats. */
    if (node->n_outputs > 0 && !*node->outputs[0])
        json_array_set_new(json_object_get(step, "out"), 0,
                           json_sprintf("%snode %zu/unused", self->prefix, index + 1));
}

static bool append_step(const expander *self, const KqOnnx__Node *node, size_t index, json_t *steps,
                        kq_error *err)
{
    json_t *attrs = json_object();
    json_t *step = json_pack("{s:s, s:o, s:o, s:o}", "op", node->op, "in",
                             names_of(self, node->inputs, node->n_inputs), "out",
                             names_of(self, node->outputs, node->n_outputs), "attrs", attrs);
    json_array_append_new(steps, step);
    if (*node->name)
        json_object_set_new(step, "name", valid_string(node->name));
    for (size_t i = 0; i < node->n_attributes; i++) {
        const KqOnnx__Attribute *attribute = node->attributes[i];
        if (json_object_set_new(attrs, attribute->name, convert(self->onnx, attribute, err)) != 0)
            return kq_fail_in(err, "node %zu (%s): attribute \"%.40s\"", index + 1, node->op,
                              attribute->name);
    }
    modernize(self, node, index, step);
    if (json_object_size(attrs) == 0)
        json_object_del(step, "attrs");
    return true;
}

bool kq_onnx_expand(kq_onnx *onnx, const json_t *step, const char *prefix, json_t *steps,
                    GHashTable *tensors, kq_error *err)
{
    const KqOnnx__Graph *graph = onnx->graph;
    const json_t *inputs = json_object_get(step, "in");
    const json_t *outputs = json_object_get(step, "out");
    if (!kq_json_list(inputs, onnx->inputs->len, onnx->inputs->len, err))
        return kq_fail_in(err, "in");
    if (!kq_json_list(outputs, MIN(1, graph->n_outputs), graph->n_outputs, err))
        return kq_fail_in(err, "out");
    g_autoptr(GHashTable) outer_names = g_hash_table_new(g_str_hash, g_str_equal);
    expander self = {onnx, prefix, outer_names, tensors};
    for (size_t i = 0; i < onnx->inputs->len; i++)
        g_hash_table_insert(outer_names, ((KqOnnx__Port *)onnx->inputs->pdata[i])->name,
                            json_array_get(inputs, i));
    for (size_t i = 0; i < graph->n_nodes; i++) {
        const KqOnnx__Node *node = graph->nodes[i];
        if (g_hash_table_contains(onnx->replacements, node))
            node = g_hash_table_lookup(onnx->replacements, node);
        if (node && !append_step(&self, node, i, steps, err))
            return false;
    }
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        json_t *name = json_array_get(outputs, i);
        if (g_strcmp0(json_string_value(name), "") != 0)
            json_array_append_new(steps,
                                  json_pack("{s:s, s:[o], s:[O]}", "op", "Identity", "in",
                                            name_of(&self, graph->outputs[i]->name), "out", name));
    }
    return true;
}
