/* From files to a definition and its weights. */
#include "tests/kernels/rig.h"

static const char *const shifted =
    "\xEF\xBB\xBF{'name': 'shifted', 'dims': {'n': 4}, 'weights': 'w.safetensors',\r\n"
    " 'inputs': {'x': {'dtype': 'float32', 'shape': ['n', 2]}},\r\n"
    " 'steps': [{'op': 'Add', 'in': ['x', 'layer.bias'], 'out': ['sum']},\r\n"
    "  {'op': 'Reshape', 'in': ['sum', 'flat'], 'out': ['y']}], 'outputs': ['y']}\r\n";

static const char *const table =
    "{'__metadata__': {'format': 'pt'},"
    " 'flat': {'dtype': 'I64', 'shape': [1], 'data_offsets': [0, 8]},"
    " 'layer.bias': {'dtype': 'F32', 'shape': [2], 'data_offsets': [8, 16]},"
    " 'unused': {'dtype': 'F8_E4M3', 'shape': [0], 'data_offsets': [16, 16]}}";

/* Returns the path, and turns ' into ". */
static char *write_text(const char *folder, const char *name, const char *text)
{
    char *path = g_build_filename(folder, name, NULL);
    g_autofree char *json = g_strdelimit(g_strdup(text), "'", '"');
    assert_true(g_file_set_contents(path, json, -1, NULL));
    return path;
}

static void write_weights(const char *folder, float bias, size_t cut_bytes)
{
    g_autofree char *path = g_build_filename(folder, "w.safetensors", NULL);
    g_autofree char *json = g_strdelimit(g_strdup(table), "'", '"');
    kq_buffer file = {0};
    kq_buffer_append(&file, &(uint64_t){strlen(json)}, 8);
    kq_buffer_append(&file, json, strlen(json));
    kq_buffer_append(&file, &(int64_t){-1}, 8);
    kq_buffer_append(&file, (float[]){bias, 20}, 8);
    assert_true(g_file_set_contents(path, file.data, (gssize)(file.size - cut_bytes), NULL));
    kq_buffer_free(&file);
}

static kq_content_id version_of(const char *path, const kq_package_options *options)
{
    kq_error err;
    kq_package package;
    assert_ok(kq_package_read(&package, path, options, &err), err);
    kq_content_id version = kq_content_id_of(kq_buffer_bytes(&package.definition));
    kq_package_free(&package);
    return version;
}

static void weights_serve_as_data_and_as_shapes(void **folder)
{
    kq_error err;
    kq_device *device = rig_device();
    g_autofree char *path = write_text(*folder, "p.json", shifted);
    write_weights(*folder, 10, 0);
    g_autoptr(rig) loaded = rig_from_file(device, path);
    const kq_signature *signature = kq_pipeline_signature(loaded->pipeline);
    assert_string_equal(signature->weights_id.text,
                        kq_content_id_of(kq_buffer_bytes(&loaded->package.weights)).text);
    rig_resize(loaded, 2, 0);
    g_autofree float *y = rig_run(loaded, (float[]){1, 2, 3, 4}, 1, 0);
    assert_memory_equal(y, ((float[]){11, 22, 13, 24}), 4 * sizeof(float));
    assert_int_equal(loaded->layout->outputs.ports[0].shape.rank, 1);
    assert_refused(kq_model_load(loaded->device, loaded->pipeline, kq_text("abc"), &err), err,
                   KQ_ERR_INVALID, "expected 8 bytes of weights, got 3");
}

static void the_version_follows_content_and_not_layout(void **folder)
{
    g_autoptr(GString) plain = g_string_new(shifted + 3);
    g_string_replace(plain, "\r\n", "", 0);
    g_autofree char *path = write_text(*folder, "p.json", shifted);
    g_autofree char *twin = write_text(*folder, "q.json", plain->str);
    write_weights(*folder, 10, 0);
    kq_content_id first = version_of(path, NULL);
    assert_string_equal(version_of(twin, NULL).text, first.text);
    write_weights(*folder, 11, 0);
    assert_string_not_equal(version_of(path, NULL).text, first.text);
}

static void options_replace_the_name_and_the_maxima(void **folder)
{
    kq_error err;
    kq_package package;
    kq_dims dims;
    g_autofree char *path = write_text(*folder, "p.json", shifted);
    write_weights(*folder, 10, 0);
    kq_package_options options = {"other", (const char *[]){"n=512", NULL}};
    assert_ok(kq_package_read(&package, path, &options, &err), err);
    kq_pipeline *pipeline = kq_pipeline_parse(kq_buffer_bytes(&package.definition), &err);
    assert_string_equal(kq_pipeline_signature(pipeline)->name, "other");
    const kq_shape *shape = &(kq_shape){2, {512, 2}};
    assert_ok(kq_pipeline_bind(pipeline, &shape, &dims, &err), err);
    kq_pipeline_free(pipeline);
    kq_package_free(&package);

    options.dims = (const char *[]){"m=2", NULL};
    assert_refused(kq_package_read(&package, path, &options, &err), err, KQ_ERR_INVALID,
                   "no dimension \"m\"");
    options.dims = (const char *[]){"n", NULL};
    assert_refused(kq_package_read(&package, path, &options, &err), err, KQ_ERR_INVALID,
                   "such as n=512, got \"n\"");
}

static void missing_and_damaged_files_are_named(void **folder)
{
    kq_error err;
    kq_package package;
    assert_refused(kq_package_read(&package, *folder, NULL, &err), err, KQ_ERR_INVALID,
                   "not a regular file");
    g_autofree char *path = write_text(*folder, "p.json", shifted);
    assert_refused(kq_package_read(&package, path, NULL, &err), err, KQ_ERR_NOT_FOUND,
                   "w.safetensors: No such file");
    write_weights(*folder, 10, 1);
    assert_refused(kq_package_read(&package, path, NULL, &err), err, KQ_ERR_INVALID,
                   "w.safetensors: \"layer.bias\": the file is cut short");
    g_free(write_text(*folder, "w.safetensors", "PK, a zip file from torch.save"));
    assert_refused(kq_package_read(&package, path, NULL, &err), err, KQ_ERR_INVALID,
                   "expected a safetensors file");
    g_free(write_text(*folder, "p.json", "{'name': 'p',\r\n  oops}"));
    assert_refused(kq_package_read(&package, path, NULL, &err), err, KQ_ERR_INVALID,
                   "p.json: line 2, column 6");
    g_free(write_text(*folder, "p.json",
                      "{'steps': [{'op': 'Kernel', 'attrs': {'source': 'k.cu'}}]}"));
    assert_refused(kq_package_read(&package, path, NULL, &err), err, KQ_ERR_NOT_FOUND,
                   "step 1 (Kernel): read");
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        folder_test(the_version_follows_content_and_not_layout),
        folder_test(options_replace_the_name_and_the_maxima),
        folder_test(missing_and_damaged_files_are_named),
    };
    const struct CMUnitTest device_cases[] = {folder_test(weights_serve_as_data_and_as_shapes)};
    return cmocka_run_group_tests(cases, NULL, NULL) + run_on_each_device(device_cases);
}
