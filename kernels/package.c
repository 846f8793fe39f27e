#include "kernels/package.h"

#include <sys/stat.h>

#include "common/limits.h"
#include "kernels/format/graph.h"
#include "kernels/format/safetensors.h"

/* A pipeline file on its way to a definition. What is malformed is left for the parser to name. */
typedef struct {
    json_t *root;
    const char *folder;
    kq_buffer *weights;
    kq_safetensors file;
    json_t *table; /* of the weights taken so far */
} packer;

static GMappedFile *map_file(const char *path, size_t most_bytes, kq_error *err)
{
    struct stat status;
    g_autoptr(GError) problem = NULL;
    GMappedFile *file = NULL;
    if (stat(path, &status) != 0)
        kq_error_set_errno(err, "read %s", path);
    else if (!S_ISREG(status.st_mode))
        kq_error_set(err, KQ_ERR_INVALID, "%s is not a regular file", path);
    else if ((size_t)status.st_size > most_bytes)
        kq_error_set(err, KQ_ERR_TOO_LARGE, "%s: expected at most %zu bytes, got %zu", path,
                     most_bytes, (size_t)status.st_size);
    else if (!(file = g_mapped_file_new(path, false, &problem)))
        kq_error_set(err, KQ_ERR_IO, "%s", problem->message);
    return file;
}

static GMappedFile *map_beside(const packer *pack, const char *name, size_t most_bytes,
                               kq_error *err)
{
    g_autofree char *path = g_canonicalize_filename(name, pack->folder);
    return map_file(path, most_bytes, err);
}

static kq_bytes bytes_of(GMappedFile *file)
{
    size_t size = g_mapped_file_get_length(file);
    return (kq_bytes){size ? g_mapped_file_get_contents(file) : "", size};
}

static json_t *section_of(json_t *root, const char *field)
{
    if (!json_object_get(root, field))
        json_object_set_new(root, field, json_object());
    return json_object_get(root, field);
}

static bool set_dim(json_t *root, const char *setting, kq_error *err)
{
    json_t *dims = json_object_get(root, "dims");
    g_auto(GStrv) parts = g_strsplit(setting, "=", 2);
    gint64 most;
    if (g_strv_length(parts) != 2 ||
        !g_ascii_string_to_signed(parts[1], 10, 1, KQ_MAX_ELEMENTS, &most, NULL))
        return kq_fail(err, KQ_ERR_INVALID, "expected a maximum such as n=512, got \"%s\"",
                       setting);
    if (!json_object_get(dims, parts[0]))
        return kq_fail(err, KQ_ERR_INVALID, "dims: there is no dimension \"%s\"", parts[0]);
    json_object_set_new(dims, parts[0], json_integer(most));
    return true;
}

static bool apply_options(json_t *root, const kq_package_options *options, kq_error *err)
{
    if (options->name && json_object_set_new(root, "name", json_string(options->name)) != 0)
        return kq_fail(err, KQ_ERR_INVALID, "name: expected UTF-8 text");
    for (const char *const *setting = options->dims; setting && *setting; setting++)
        if (!set_dim(root, *setting, err))
            return false;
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
    kq_bytes bytes = bytes_of(file);
    g_autofree char *text = g_utf8_make_valid(bytes.data, (gssize)bytes.size);
    json_object_set_new(section_of(pack->root, "sources"), path, json_string(text));
    return true;
}

static bool take_sources(packer *pack, kq_error *err)
{
    size_t index;
    json_t *step;
    json_array_foreach (json_object_get(pack->root, "steps"), index, step) {
        if (g_strcmp0(json_string_value(json_object_get(step, "op")), "Kernel") != 0)
            continue;
        const json_t *attrs = json_object_get(step, "attrs");
        const json_t *headers = json_object_get(attrs, "headers");
        bool ok = take_source(pack, json_object_get(attrs, "source"), err);
        for (size_t i = 0; ok && i < json_array_size(headers); i++)
            ok = take_source(pack, json_array_get(headers, i), err);
        if (!ok)
            return kq_fail_in(err, "step %zu (Kernel)", index + 1);
    }
    return true;
}

static json_t *describe_type(const kq_tensor *tensor)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        json_array_append_new(shape, json_integer(tensor->shape.dims[axis]));
    return json_pack("{s:s, s:o}", "dtype", kq_dtype_name(tensor->dtype), "shape", shape);
}

/* Such a tensor may decide a shape, and the broker finds shapes without the weights. */
static bool may_decide_shapes(const kq_tensor *tensor)
{
    return kq_dtype_kind(tensor->dtype) == 'i' && kq_shape_count(&tensor->shape) <= KQ_MAX_KNOWN;
}

static json_t *list_integers(const kq_tensor *tensor)
{
    json_t *values = json_array();
    for (size_t at = 0; at < tensor->data.size; at += kq_dtype_size(tensor->dtype)) {
        kq_number number = kq_number_load(tensor->dtype, (const char *)tensor->data.data + at);
        json_array_append_new(values, json_integer((json_int_t)number));
    }
    return values;
}

/* Moves the tensor of that name, if the file still has one, into the package. */
static bool take_weight(packer *pack, const json_t *reference, kq_error *err)
{
    const char *name = json_string_value(reference);
    kq_tensor tensor;
    if (!name || !json_object_get(pack->file.table, name))
        return true;
    if (!kq_safetensors_get(&pack->file, name, &tensor, err))
        return kq_fail_in(err, "\"%.80s\"", name);
    json_t *spec = describe_type(&tensor);
    bool clashes = json_object_get(json_object_get(pack->root, "constants"), name);
    if (may_decide_shapes(&tensor) && !clashes) {
        json_object_set_new(spec, "values", list_integers(&tensor));
        json_object_set_new(section_of(pack->root, "constants"), name, spec);
    } else {
        json_int_t offset = (json_int_t)kq_align_weights(pack->weights);
        json_object_set_new(spec, "offset", json_integer(offset));
        json_object_set_new(pack->table, name, spec);
        kq_buffer_append(pack->weights, tensor.data.data, tensor.data.size);
    }
    json_object_del(pack->file.table, name);
    return true;
}

static bool take_listed_weights(packer *pack, const json_t *names, kq_error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!take_weight(pack, json_array_get(names, i), err))
            return false;
    return true;
}

static bool take_used_weights(packer *pack, kq_error *err)
{
    size_t index;
    const char *name;
    json_t *user;
    json_array_foreach (json_object_get(pack->root, "steps"), index, user)
        if (!take_listed_weights(pack, json_object_get(user, "in"), err))
            return false;
    json_object_foreach (json_object_get(pack->root, "state"), name, user)
        if (!take_weight(pack, json_object_get(user, "init"), err) ||
            !take_weight(pack, json_object_get(user, "next"), err))
            return false;
    return take_listed_weights(pack, json_object_get(pack->root, "outputs"), err);
}

static bool take_weights(packer *pack, kq_error *err)
{
    const json_t *name = json_object_get(pack->root, "weights");
    if (!name)
        return true;
    if (!json_is_string(name))
        return kq_json_expected(name, "the path of a safetensors file", err);
    g_autoptr(GMappedFile) file =
        map_beside(pack, json_string_value(name), KQ_MAX_REQUEST_BYTES, err);
    if (!file)
        return false;
    if (!kq_safetensors_open(&pack->file, bytes_of(file), err) || !take_used_weights(pack, err))
        return kq_fail_in(err, "%s", json_string_value(name));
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
    if (options && !apply_options(pack->root, options, err))
        return false;
    return take_sources(pack, err) && (take_weights(pack, err) || kq_fail_in(err, "weights"));
}

bool kq_package_read(kq_package *package, const char *path, const kq_package_options *options,
                     kq_error *err)
{
    *package = (kq_package){0};
    g_autoptr(GMappedFile) file = map_file(path, KQ_MAX_DEFINITION_BYTES, err);
    if (!file)
        return false;
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    g_autofree char *folder = g_path_get_dirname(absolute);
    packer pack = {.root = kq_json_parse(bytes_of(file), err),
                   .folder = folder,
                   .weights = &package->weights,
                   .table = json_object()};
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
