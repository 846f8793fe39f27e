/* Compiles kernels for sm_90 with NVRTC, which needs no GPU. */
#include <glib/gstdio.h>

#include "kernels/backend.h"
#include "tests/kernels/op_cases.h"
#include "tests/kernels/users_kernels.h"

static const kq_backend *cuda_backend(const char *cache)
{
    kq_error err;
    const kq_backend *backend = kq_backend_load("cuda", &err);
    if (!backend)
        skip();
    g_autofree char *kept = rig_build_path("tests/kernels/cache");
    g_setenv("XDG_CACHE_HOME", cache ? cache : kept, true);
    return backend;
}

static void compile_plan(const kq_backend *backend, const kq_pipeline *pipeline, kq_dims dims)
{
    kq_error err;
    kq_plan *plan = kq_plan_new(pipeline, &dims, &err);
    assert_ok(plan, err);
    kq_plan_fuse(plan);
    assert_ok(backend->check_kernels(plan, true, &err), err);
    kq_plan_free(plan);
}

static void compile_json(const kq_backend *backend, char *json)
{
    kq_error err;
    kq_pipeline *pipeline = rig_parse(json, &err);
    assert_ok(pipeline, err);
    compile_plan(backend, pipeline, pipeline->largest.dims);
    kq_pipeline_free(pipeline);
    g_free(json);
}

static kq_pipeline *parse_example(const char *name)
{
    kq_error err;
    kq_package package;
    g_autofree char *relative = g_strdup_printf("examples/%s.json", name);
    g_autofree char *path = rig_build_path(relative);
    assert_ok(kq_package_read(&package, path, NULL, &err), err);
    kq_pipeline *pipeline = kq_pipeline_parse(kq_buffer_bytes(&package.definition), &err);
    kq_package_free(&package);
    return pipeline;
}

TEST(the_kernels_of_every_op_and_example_compile)
{
    static const char *const names[] = {"score",    "logmel", "option", "gru",
                                        "detector", "sobel",  "heat"};
    const kq_backend *backend = cuda_backend(NULL);
    for (size_t i = 0; op_case_at(i); i++)
        compile_json(backend, op_case_json(op_case_at(i)));
    compile_json(backend, function_cases_json("float32", 8));
    compile_json(backend, g_strdup(GRID_PIPELINE));
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        kq_pipeline *example = parse_example(names[i]);
        compile_plan(backend, example, example->largest.dims);
        kq_pipeline_free(example);
    }
}

static GPtrArray *cached_files(const char *cache)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *folder = g_build_filename(cache, "kernq/cubins", NULL);
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));)
        g_ptr_array_add(paths, g_build_filename(folder, name, NULL));
    return paths;
}

static void a_new_length_needs_no_new_kernel(void **folder)
{
    const kq_backend *backend = cuda_backend(*folder);
    kq_pipeline *logmel = parse_example("logmel");
    compile_plan(backend, logmel, (kq_dims){{16000}});
    g_autoptr(GPtrArray) before = cached_files(*folder);
    for (uint32_t samples = 321; samples <= 480000; samples += samples / 7)
        compile_plan(backend, logmel, (kq_dims){{samples}});
    g_autoptr(GPtrArray) after = cached_files(*folder);
    assert_true(before->len > 0);
    assert_int_equal(after->len, before->len);
    kq_pipeline_free(logmel);
}

static void a_damaged_cache_file_is_replaced(void **folder)
{
    kq_error err;
    GStatBuf status;
    cuda_backend(*folder);
    kq_pipeline *tally = rig_parse(TALLY_PIPELINE, &err);
    assert_ok(kq_device_check_kernels(tally, &err), err);
    g_autoptr(GPtrArray) files = cached_files(*folder);
    assert_int_equal(files->len, 1);
    const char *path = files->pdata[0];
    assert_int_equal(g_stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);

    g_autofree char *damaged = NULL;
    g_autofree char *repaired = NULL;
    size_t size;
    assert_true(g_file_get_contents(path, &damaged, &size, NULL));
    assert_non_null(memmem(damaged, size, ".nv.info.kq_main", 16)); /* which marks a kernel */
    damaged[1] = 'X';                                               /* of the ELF header */
    assert_true(g_file_set_contents(path, damaged, (gssize)size, NULL));
    assert_ok(kq_device_check_kernels(tally, &err), err);
    assert_true(g_file_get_contents(path, &repaired, NULL, NULL));
    assert_memory_equal(repaired + 1, "ELF", 3);
    kq_pipeline_free(tally);
}

static void a_cache_that_others_can_write_is_not_used(void **folder)
{
    kq_error err;
    cuda_backend(*folder);
    g_autofree char *cubins = g_build_filename(*folder, "kernq/cubins", NULL);
    assert_int_equal(g_mkdir_with_parents(cubins, 0700), 0);
    assert_int_equal(g_chmod(cubins, 0777), 0);
    kq_pipeline *tally = rig_parse(TALLY_PIPELINE, &err);
    assert_ok(kq_device_check_kernels(tally, &err), err);
    g_autoptr(GPtrArray) files = cached_files(*folder);
    assert_int_equal(files->len, 0);
    kq_pipeline_free(tally);
}

static void check_refusal(const char *right, const char *wrong, const char *words)
{
    kq_error err;
    g_autoptr(GString) json = g_string_new(TALLY_PIPELINE);
    g_string_replace(json, right, wrong, 1);
    kq_pipeline *pipeline = rig_parse(json->str, &err);
    assert_ok(pipeline, err);
    assert_refused(kq_device_check_kernels(pipeline, &err), err, KQ_ERR_INVALID, words);
    assert_contains(err.message, "step 1 (Kernel)");
    kq_pipeline_free(pipeline);
}

TEST(a_bad_kernel_is_refused_in_the_compilers_words)
{
    cuda_backend(NULL);
    check_refusal("__trap();", "\\n oops;", "t.cu(2): error: identifier \"oops\" is undefined");
    check_refusal("'entry': 'tally'", "'entry': 'other'", "\"other\" is undefined");
    check_refusal("'args': ['x', 'y']", "'args': ['x']", "too few arguments");
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(the_kernels_of_every_op_and_example_compile),
        folder_test(a_new_length_needs_no_new_kernel),
        folder_test(a_damaged_cache_file_is_replaced),
        folder_test(a_cache_that_others_can_write_is_not_used),
        cmocka_unit_test(a_bad_kernel_is_refused_in_the_compilers_words),
    };
    return cmocka_run_group_tests(cases, NULL, NULL);
}
