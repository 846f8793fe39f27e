#include "kernels/package.h"

#include "common/limits.h"
#include "kernels/format/files.h"
#include "kernels/format/safetensors.h"
#include "kernels/onnx/onnx.h"

/* A pipeline file on its way to a definition. What is malformed is left for the parser to name. */
typedef struct {
    json_t *root;
    const char *folder;
    kq_buffer *weights;
    kq_safetensors file;
    const char *file_name;
    GPtrArray *models;    /* of kq_onnx */
    kq_onnx *own_model;   /* if the pipeline's file is itself a model */
    GHashTable *imported; /* the models' weights that are yet to be taken: kq_tensor by name */
    json_t *table;        /* of the weights taken so far */
} packer;

static GMappedFile *map_beside(const packer *pack, const char *name, size_t most_bytes,
                               kq_error *err)
{
    g_autofree char *path = g_canonicalize_filename(name, pack->folder);
    return kq_map_file(path, most_bytes, err);
}

static json_t *section_of(json_t *root, const char *field)
{
    if (!json_object_get(root, field))
        json_object_set_new(root, field, json_object());
    return json_object_get(root, field);
}

/* Sets a dimension's entry in "dims" or "pad". */
static bool set_dims(json_t *root, const char *field, const char *what, const char *const *settings,
                     kq_error *err)
{
    for (; settings && *settings; settings++) {
        g_auto(GStrv) parts = g_strsplit(*settings, "=", 2);
        gint64 number;
        if (g_strv_length(parts) != 2 ||
            !g_ascii_string_to_signed(parts[1], 10, 1, KQ_MAX_ELEMENTS, &number, NULL))
            return kq_fail(err, KQ_ERR_INVALID, "expected %s, got \"%s\"", what, *settings);
        if (!json_object_get(json_object_get(root, "dims"), parts[0]))
            return kq_fail(err, KQ_ERR_INVALID, "%s: there is no dimension \"%s\"", field,
                           parts[0]);
        json_object_set_new(section_of(root, field), parts[0], json_integer(number));
    }
    return true;
}

static bool apply_options(json_t *root, const kq_package_options *options, kq_error *err)
{
    if (options->name && json_object_set_new(root, "name", json_string(options->name)) != 0)
        return kq_fail(err, KQ_ERR_INVALID, "name: expected UTF-8 text");
    if (options->allows_tf32)
        json_object_set_new(root, "tf32", json_true());
    return set_dims(root, "dims", "a maximum such as n=512", options->dims, err) &&
           set_dims(root, "pad", "a multiple such as n=16", options->pads, err);
}

static bool has_op(const json_t *step, const char *op)
{
    return g_strcmp0(json_string_value(json_object_get(step, "op")), op) == 0;
}

static json_t *attr_of(const json_t *step, const char *name)
{
    return json_object_get(json_object_get(step, "attrs"), name);
}

static kq_onnx *open_model(packer *pack, const json_t *step, kq_error *err)
{
    const json_t *source = attr_of(step, "source");
    if (pack->own_model)
        return pack->own_model;
    if (!kq_json_fields(step, KQ_FIELDS("op", "in", "out", "attrs", "name"), err) ||
        !kq_json_fields(json_object_get(step, "attrs"), KQ_FIELDS("source"), err))
        return NULL;
    if (!json_is_string(source)) {
        kq_json_mismatch(source, "the path of an ONNX file in \"source\"", err);
        return NULL;
    }
    g_autofree char *path = g_canonicalize_filename(json_string_value(source), pack->folder);
    kq_onnx *model = kq_onnx_open(path, err);
    if (model)
        g_ptr_array_add(pack->models, model);
    else
        kq_error_prefix(err, "%s", json_string_value(source));
    return model;
}

static bool expand_model(packer *pack, const json_t *step, json_t *steps, kq_error *err)
{
    kq_onnx *model = open_model(pack, step, err);
    g_autofree char *prefix = g_strdup_printf("%u:", pack->models->len);
    return model && kq_onnx_expand(model, step, prefix, steps, pack->imported, err);
}

/* Replaces each Model among the "steps" of `owner` with the steps that it stands for. */
static bool expand_models(packer *pack, json_t *owner, kq_error *err)
{
    json_t *given = json_object_get(owner, "steps");
    json_auto_t *steps = json_array();
    size_t index;
    json_t *step;
    json_array_foreach (given, index, step) {
        if (has_op(step, "Model")) {
            if (!expand_model(pack, step, steps, err))
                return pack->own_model ? false : kq_fail_in(err, "step %zu (Model)", index + 1);
            continue;
        }
        if (has_op(step, "Repeat") && !expand_models(pack, json_object_get(step, "attrs"), err))
            return kq_fail_in(err, "step %zu (Repeat)", index + 1);
        json_array_append(steps, step);
    }
    if (json_is_array(given))
        json_object_set(owner, "steps", steps);
    return true;
}

static bool take_source(packer *pack, const json_t *name, kq_error *err)
{
    const char *path = json_string_value(name);
    if (!path || json_object_get(json_object_get(pack->root, "sources"), path))
        return true;
    g_autoptr(GMappedFile) file = map_beside(pack, path, KQ_MAX_DEFINITION_BYTES, err);
    if (!file)
        return false;
    kq_bytes bytes = kq_mapped_bytes(file);
    g_autofree char *text = g_utf8_make_valid(bytes.data, (gssize)bytes.size);
    json_object_set_new(section_of(pack->root, "sources"), path, json_string(text));
    return true;
}

static bool take_sources(packer *pack, const json_t *steps, kq_error *err)
{
    size_t index;
    json_t *step;
    json_array_foreach (steps, index, step) {
        if (has_op(step, "Repeat") && !take_sources(pack, attr_of(step, "steps"), err))
            return kq_fail_in(err, "step %zu (Repeat)", index + 1);
        if (!has_op(step, "Kernel"))
            continue;
        const json_t *headers = attr_of(step, "headers");
        bool ok = take_source(pack, attr_of(step, "source"), err);
        for (size_t i = 0; ok && i < json_array_size(headers); i++)
            ok = take_source(pack, json_array_get(headers, i), err);
        if (!ok)
            return kq_fail_in(err, "step %zu (Kernel)", index + 1);
    }
    return true;
}

static void append_channels_last(kq_buffer *weights, const kq_tensor *tensor)
{
    size_t size = kq_dtype_size(tensor->dtype);
    int64_t channels = tensor->shape.dims[1];
    int64_t taps = kq_shape_count(&tensor->shape) / tensor->shape.dims[0] / channels;
    char *target = kq_buffer_extend(weights, tensor->data.size);
    const char *filter = tensor->data.data;
    for (int64_t i = 0; i < tensor->shape.dims[0]; i++, filter += channels * taps * size)
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t channel = 0; channel < channels; channel++)
                target = mempcpy(target, filter + (channel * taps + tap) * size, size);
}

static bool store_weight(packer *pack, const char *name, const kq_tensor *tensor, bool is_filter,
                         kq_error *err)
{
    size_t offset = kq_align_weights(pack->weights);
    if (offset + tensor->data.size > KQ_MAX_REQUEST_BYTES)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "expected at most %zu bytes in all",
                       KQ_MAX_REQUEST_BYTES);
    json_t *spec = kq_tensor_type(tensor);
    json_object_set_new(spec, "offset", json_integer((json_int_t)offset));
    json_object_set_new(pack->table, name, spec);
    if (is_filter && tensor->shape.rank > 2 && tensor->data.size) {
        json_object_set_new(spec, "channels_last", json_true());
        append_channels_last(pack->weights, tensor);
    } else {
        kq_buffer_append(pack->weights, tensor->data.data, tensor->data.size);
    }
    return true;
}

/* Moves the tensor of that name, if a file still has one, into the package. A small one may decide
 * a shape, which the broker finds without the weights, so it becomes a constant. */
static bool take_weight(packer *pack, const json_t *reference, bool is_filter, kq_error *err)
{
    const char *name = json_string_value(reference);
    const kq_tensor *imported = name ? g_hash_table_lookup(pack->imported, name) : NULL;
    kq_tensor tensor = imported ? *imported : (kq_tensor){0};
    if (!imported && (!name || !json_object_get(pack->file.table, name)))
        return true;
    if (!imported && !kq_safetensors_get(&pack->file, name, &tensor, err))
        return kq_fail_in(err, "%s: \"%.80s\"", pack->file_name, name);
    g_hash_table_remove(pack->imported, name);
    json_object_del(pack->file.table, name);
    bool clashes = json_object_get(json_object_get(pack->root, "constants"), name);
    bool may_decide = imported || kq_dtype_kind(tensor.dtype) == 'i';
    json_t *constant = may_decide && !is_filter && !clashes ? kq_tensor_as_constant(&tensor) : NULL;
    if (!constant)
        return store_weight(pack, name, &tensor, is_filter, err);
    json_object_set_new(section_of(pack->root, "constants"), name, constant);
    return true;
}

static bool take_listed_weights(packer *pack, const json_t *names, bool is_conv, kq_error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!take_weight(pack, json_array_get(names, i), is_conv && i == 1, err))
            return false;
    return true;
}

static bool take_steps_weights(packer *pack, const json_t *steps, kq_error *err)
{
    size_t index;
    json_t *step;
    json_array_foreach (steps, index, step)
        if (!take_listed_weights(pack, json_object_get(step, "in"), has_op(step, "Conv"), err) ||
            !take_steps_weights(pack, attr_of(step, "steps"), err) ||
            !take_listed_weights(pack, attr_of(step, "next"), false, err))
            return false;
    return true;
}

static bool take_used_weights(packer *pack, kq_error *err)
{
    const char *name;
    json_t *state;
    if (!take_steps_weights(pack, json_object_get(pack->root, "steps"), err))
        return false;
    json_object_foreach (json_object_get(pack->root, "state"), name, state)
        if (!take_weight(pack, json_object_get(state, "init"), false, err) ||
            !take_weight(pack, json_object_get(state, "next"), false, err))
            return false;
    return take_listed_weights(pack, json_object_get(pack->root, "outputs"), false, err);
}

static bool take_weights(packer *pack, kq_error *err)
{
    const json_t *name = json_object_get(pack->root, "weights");
    if (name && !json_is_string(name))
        return kq_json_expected(name, "the path of a safetensors file", err);
    pack->file_name = json_string_value(name);
    g_autoptr(GMappedFile) file =
        name ? map_beside(pack, pack->file_name, KQ_MAX_REQUEST_BYTES, err) : NULL;
    if (name && !file)
        return false;
    if (file && !kq_safetensors_open(&pack->file, kq_mapped_bytes(file), err))
        return kq_fail_in(err, "%s", pack->file_name);
    if (!take_used_weights(pack, err))
        return false;
    if (!name && json_object_size(pack->table) == 0)
        return true;
    kq_content_id id = kq_content_id_of(kq_buffer_bytes(pack->weights));
    json_object_set_new(pack->root, "weights",
                        json_pack("{s:s, s:I, s:O}", "id", id.text, "bytes",
                                  (json_int_t)pack->weights->size, "tensors", pack->table));
    return true;
}

static bool write_definition(json_t *root, kq_buffer *definition, kq_error *err)
{
    if (!json_object_get(root, "format"))
        json_object_set_new(root, "format", json_integer(KQ_DEFINITION_FORMAT));
    size_t size = json_dumpb(root, NULL, 0, JSON_COMPACT);
    json_dumpb(root, kq_buffer_extend(definition, size), size, JSON_COMPACT);
    kq_pipeline *pipeline = kq_pipeline_parse(kq_buffer_bytes(definition), err);
    bool ok = pipeline != NULL;
    kq_pipeline_free(pipeline);
    return ok;
}

static bool gather(packer *pack, const kq_package_options *options, kq_error *err)
{
    return apply_options(pack->root, options, err) &&
           take_sources(pack, json_object_get(pack->root, "steps"), err) &&
           expand_models(pack, pack->root, err) &&
           (take_weights(pack, err) || kq_fail_in(err, "weights"));
}

static json_t *read_root(packer *pack, const char *path, kq_bytes file,
                         const kq_package_options *options, kq_error *err)
{
    if (!kq_is_model_file(path)) {
        if (!options->states)
            return kq_json_parse(file, err);
        kq_error_set(err, KQ_ERR_INVALID, "a pipeline file declares its state itself");
        return NULL;
    }
    pack->own_model = kq_onnx_open(path, err);
    g_ptr_array_add(pack->models, pack->own_model);
    return pack->own_model ? kq_onnx_pipeline(pack->own_model, path, options, err) : NULL;
}

bool kq_is_model_file(const char *path)
{
    return g_str_has_suffix(path, ".onnx");
}

bool kq_package_read(kq_package *package, const char *path, const kq_package_options *options,
                     kq_error *err)
{
    static const kq_package_options no_options;
    *package = (kq_package){0};
    options = options ? options : &no_options;
    size_t most_bytes = kq_is_model_file(path) ? SIZE_MAX : KQ_MAX_DEFINITION_BYTES;
    g_autoptr(GMappedFile) file = kq_map_file(path, most_bytes, err);
    if (!file)
        return false;
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    g_autofree char *folder = g_path_get_dirname(absolute);
    g_autoptr(GPtrArray) models = g_ptr_array_new_with_free_func(kq_onnx_close);
    g_autoptr(GHashTable) imported = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    packer pack = {.folder = folder,
                   .weights = &package->weights,
                   .table = json_object(),
                   .models = models,
                   .imported = imported};
    pack.root = read_root(&pack, path, kq_mapped_bytes(file), options, err);
    bool ok = pack.root && gather(&pack, options, err) &&
              write_definition(pack.root, &package->definition, err);
    json_decref(pack.root);
    json_decref(pack.table);
    json_decref(pack.file.table);
    if (!ok)
        kq_package_free(package);
    return ok || kq_fail_in(err, "%s", path);
}

void kq_package_free(kq_package *package)
{
    kq_buffer_free(&package->definition);
    kq_buffer_free(&package->weights);
}
