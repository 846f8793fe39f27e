/* The pipeline around a model that is added on its own: its inputs, outputs, dimensions and state.
 */
#include "common/limits.h"
#include "kernels/onnx/model.h"

#define WORD G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

/* Replaces what such a name may not hold with "_". */
static char *public_name(const char *name, const char *allowed)
{
    char *result = g_strcanon(g_strndup(*name ? name : "_", KQ_MAX_NAME_BYTES), allowed, '_');
    if (!strchr(WORD, *result))
        *result = '_';
    return result;
}

static char *port_name(const char *name)
{
    return public_name(name, WORD ".-");
}

static char *dim_name(const char *input, size_t position, const KqOnnx__Axis *axis)
{
    g_autofree char *name =
        *axis->symbol ? g_strdup(axis->symbol) : g_strdup_printf("%s_%zu", input, position);
    g_autofree char *lettered = g_strconcat(g_ascii_isdigit(*name) ? "_" : "", name, NULL);
    return public_name(lettered, WORD);
}

static bool has_setting(const char *const *settings, const char *name)
{
    for (; settings && *settings; settings++)
        if (g_str_has_prefix(*settings, name) && (*settings)[strlen(name)] == '=')
            return true;
    return false;
}

typedef struct {
    const kq_package_options *options;
    json_t *dims;     /* those with a maximum among the options, which is set later */
    json_t *batches;  /* those that become 1 */
    GString *unknown; /* the options that the others need */
} dim_finder;

static json_t *describe_axis(dim_finder *self, const char *input, const KqOnnx__Shape *shape,
                             size_t position)
{
    const KqOnnx__Axis *axis = shape->axes[position];
    if (axis->has_length && axis->length >= 0)
        return json_integer(axis->length);
    g_autofree char *name = dim_name(input, position, axis);
    bool is_new = !json_object_get(self->dims, name);
    bool is_given = has_setting(self->options->dims, name);
    bool is_batch = (position == 0 && shape->n_axes > 1) || strstr(name, "batch") ||
                    json_object_get(self->batches, name);
    if (is_batch && is_new && !is_given) {
        json_object_set_new(self->batches, name, json_true());
        return json_integer(1);
    }
    if (is_new && !is_given)
        g_string_append_printf(self->unknown, " --dim %s=N", name);
    json_object_set_new(self->dims, name, json_integer(1));
    return json_string(name);
}

static bool describe_input(dim_finder *finder, const KqOnnx__Port *port, json_t *inputs,
                           kq_error *err)
{
    const KqOnnx__TensorType *type = port->type ? port->type->tensor : NULL;
    g_autofree char *name = port_name(port->name);
    kq_dtype dtype;
    if (!type || !type->shape)
        return kq_fail(err, KQ_ERR_INVALID, "unsupported type: expected a tensor of known rank");
    if (!kq_onnx_dtype(type->dtype, &dtype, err))
        return false;
    if (json_object_get(inputs, name))
        return kq_fail(err, KQ_ERR_INVALID, "another input is also called \"%s\"", name);
    json_t *shape = json_array();
    for (size_t i = 0; i < type->shape->n_axes; i++)
        json_array_append_new(shape, describe_axis(finder, name, type->shape, i));
    json_object_set_new(inputs, name,
                        json_pack("{s:s, s:o}", "dtype", kq_dtype_name(dtype), "shape", shape));
    return true;
}

static bool describe_inputs(const kq_onnx *onnx, const kq_package_options *options, json_t *root,
                            kq_error *err)
{
    json_auto_t *batches = json_object();
    g_autoptr(GString) unknown = g_string_new(NULL);
    dim_finder finder = {options, json_object_get(root, "dims"), batches, unknown};
    for (size_t i = 0; i < onnx->inputs->len; i++) {
        const KqOnnx__Port *port = onnx->inputs->pdata[i];
        if (!describe_input(&finder, port, json_object_get(root, "inputs"), err))
            return kq_fail_in(err, "input \"%.80s\"", port->name);
    }
    return unknown->len == 0 ||
           kq_fail(err, KQ_ERR_INVALID, "each variable dimension needs a maximum: add it with%s",
                   unknown->str);
}

static bool mark_state(json_t *root, const char *setting, kq_error *err)
{
    g_auto(GStrv) parts = g_strsplit(setting, "=", 2);
    json_t *outputs = json_object_get(root, "outputs");
    json_t *inputs = json_object_get(root, "inputs");
    json_t *input = g_strv_length(parts) == 2 ? json_object_get(inputs, parts[0]) : NULL;
    for (size_t i = 0; input && i < json_array_size(outputs); i++) {
        if (!g_str_equal(json_string_value(json_array_get(outputs, i)), parts[1]))
            continue;
        json_object_set(input, "next", json_array_get(outputs, i));
        json_object_set(json_object_get(root, "state"), parts[0], input);
        json_object_del(inputs, parts[0]);
        if (json_array_size(outputs) > 1)
            json_array_remove(outputs, i);
        return true;
    }
    return kq_fail(
        err, KQ_ERR_INVALID,
        "state: expected an input and an output of the model as INPUT=OUTPUT, got \"%s\"", setting);
}

static json_t *port_names(KqOnnx__Port *const *ports, size_t count)
{
    json_t *names = json_array();
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = port_name(ports[i]->name);
        json_array_append_new(names, json_string(name));
    }
    return names;
}

json_t *kq_onnx_pipeline(const kq_onnx *onnx, const char *path, const kq_package_options *options,
                         kq_error *err)
{
    g_autofree char *file = g_path_get_basename(path);
    g_autofree char *stem = g_strndup(file, strlen(file) - strlen(".onnx"));
    g_autofree char *name = port_name(stem);
    const KqOnnx__Graph *graph = onnx->graph;
    json_auto_t *root = json_pack("{s:s, s:{}, s:{}, s:{}, s:[{s:s, s:o, s:o}], s:o}", "name", name,
                                  "dims", "inputs", "state", "steps", "op", "Model", "in",
                                  port_names((void *)onnx->inputs->pdata, onnx->inputs->len), "out",
                                  port_names(graph->outputs, graph->n_outputs), "outputs",
                                  port_names(graph->outputs, graph->n_outputs));
    if (!describe_inputs(onnx, options, root, err))
        return NULL;
    for (const char *const *setting = options->states; setting && *setting; setting++)
        if (!mark_state(root, *setting, err))
            return NULL;
    return json_incref(root);
}
