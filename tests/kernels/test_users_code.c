/* Kernel and Plugin steps. */
#include "tests/kernels/rig.h"
#include "tests/kernels/users_kernels.h"

#define PLUGIN_PIPELINE                                                                            \
    "{'name': 'p', 'outputs': ['y'], 'inputs': {'x': {'dtype': 'float32', 'shape': [%d]}},"        \
    " 'state': {'last': {'dtype': 'float32', 'shape': [2], 'next': 'y'}},"                         \
    " 'steps': [{'op': 'Plugin', 'in': ['x'], 'out': ['y'], 'attrs': {'plugin': '%s',"             \
    "  'batch': %s, 'out_types': [{'dtype': 'float32', 'shape': [2]}]}}]}"

TEST(a_kernel_sees_one_jobs_grid_and_arguments)
{
    enum {
        JOBS = 5,
        N = 3
    };
    rig_need_gpu();
    g_autoptr(rig) grid = rig_new(rig_device(), "%s", GRID_PIPELINE);
    rig_resize(grid, N, 0);
    struct __attribute__((packed)) {
        int8_t x[N];
        double wide;
        uint16_t narrow;
    } inputs[JOBS];
    for (int job = 0; job < JOBS; job++)
        inputs[job] = (typeof(*inputs)){{0, 0, (int8_t)-job}, 0.1 * job, 0x3E00 /* 1.5 */};
    for (int round = 0; round < 3; round++) {
        g_autofree struct {
            int32_t places[2 * 3 * N];
            double echo[7];
        } *outputs = rig_run(grid, inputs, JOBS, 70 + round);
        for (int job = 0; job < JOBS; job++) {
            double echo[] = {-job, 0.1 * job, 1.5, 70 + round + job, 20300 + N, 0, 0};
            assert_memory_equal(outputs[job].echo, echo, sizeof echo);
            for (int at = 0; at < 2 * 3 * N; at++)
                assert_int_equal(outputs[job].places[at],
                                 at / (3 * N) * 10000 + at / N % 3 * 100 + at % N);
        }
    }
}

TEST(padding_and_capture_run_no_kernel)
{
    rig_need_gpu();
    g_autoptr(rig) tally = rig_new(rig_device(), "%s", TALLY_PIPELINE);
    const int32_t zeros[9] = {0};
    for (int round = 0; round < 4; round++)
        g_free(rig_run(tally, zeros, 9, 0));
    g_autofree int32_t *runs = rig_run(tally, zeros, 1, 0);
    assert_int_equal(*runs, 4 * 9 + 1);
}

static void a_plugin_fails_one_job_and_is_not_called_for_padding(void **folder)
{
    kq_error err;
    g_autoptr(rig) step = rig_new(rig_device(), PLUGIN_PIPELINE, 2, "test", "true");
    g_autofree char *path = g_build_filename(*folder, "tally", NULL);
    const float inputs[5][2] = {{0, 1}, {1, 2}, {5, 3}, {0, 4}, {0, 5}};
    float outputs[5][2];
    kq_task tasks[5];
    for (int job = 0; job < 5; job++)
        tasks[job] = (kq_task){.inputs = inputs[job],
                               .outputs = outputs[job],
                               .state = kq_state_new(step->model, (kq_bytes){0}, &err)};
    g_setenv("KERNQ_TEST_TALLY", path, true);
    rig_launch(step, tasks, 5);
    g_unsetenv("KERNQ_TEST_TALLY");
    for (int job = 0; job < 5; job++) {
        assert_int_equal(tasks[job].failure != NULL, job == 2);
        assert_int_equal(tasks[job].state_after == tasks[job].state_before, job == 2);
        if (job != 2)
            assert_memory_equal(outputs[job], inputs[job], sizeof inputs[job]);
        kq_state_free(tasks[job].state);
    }
    assert_contains(tasks[2].failure, "asked to fail");
    g_autofree char *tally = NULL;
    assert_true(g_file_get_contents(path, &tally, NULL, NULL));
    assert_string_equal(tally, "0 1\n1 2\n5 3\n0 4\n0 5\n");
    assert_int_equal(kq_device_get_stats(step->device).eager_plugin, rig_on_gpu());
}

TEST(a_plugin_may_refuse_a_step)
{
    kq_error err;
    g_autoptr(rig) step = rig_new(rig_device(), PLUGIN_PIPELINE, 3, "test", "false");
    assert_false(kq_pipeline_signature(step->pipeline)->batches);
    assert_refused(kq_model_prepare(step->model, &step->dims, &err), err, KQ_ERR_INVALID,
                   "step 1 (Plugin): plugin \"test\": expected one input");
}

TEST(a_platform_names_only_what_a_pipeline_uses)
{
    kq_error err;
    const char *description = kq_device_description(rig_device());
    g_autoptr(rig) step = rig_new(rig_device(), PLUGIN_PIPELINE, 2, "test", "true");
    g_autoptr(rig) score = rig_example(rig_device(), "score");
    g_autofree char *with_plugin = kq_pipeline_platform(step->pipeline, description, &err);
    g_autofree char *with_blas = kq_pipeline_platform(score->pipeline, description, &err);
    assert_true(g_regex_match_simple("^numerics=.*plugin.test=[0-9a-f]{32}$", with_plugin, 0, 0));
    assert_null(strstr(with_plugin, "blas="));
    assert_contains(with_blas, "blas=");
    assert_false(strstr(with_blas, "plugin") || strstr(with_blas, "fft="));

    assert_refused(kq_pipeline_platform(step->pipeline, with_blas, &err), err, KQ_ERR_UNAVAILABLE,
                   "no plugin \"test\"");
    kq_pipeline *kernel = rig_parse(TALLY_PIPELINE, &err);
    assert_refused(kq_pipeline_platform(kernel, "numerics=1; cpu=x86_64", &err), err,
                   KQ_ERR_UNAVAILABLE, "step 1 (Kernel): this device cannot run it");
    kq_pipeline_free(kernel);
}

TEST(a_wrong_device_or_plugin_is_named)
{
    kq_error err;
    g_autofree char *stranger = rig_build_path("libkernq-cpu.so");
    kq_device_options options = {.name = "tpu"};
    assert_refused(kq_device_open(&options, &err), err, KQ_ERR_INVALID, "expected cpu or cuda:N");
    options = (kq_device_options){.name = "cpu", .plugins = (const char *[]){"absent.so", NULL}};
    assert_refused(kq_device_open(&options, &err), err, KQ_ERR_NOT_FOUND, "plugin absent.so");
    options.plugins = (const char *[]){stranger, NULL};
    assert_refused(kq_device_open(&options, &err), err, KQ_ERR_INVALID, "kernq_plugin_entry");
    assert_null(kq_device_open(&(kq_device_options){.name = "cuda:99"}, &err));
    assert_contains(err.message, "device cuda:99");
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(a_kernel_sees_one_jobs_grid_and_arguments),
        cmocka_unit_test(padding_and_capture_run_no_kernel),
        folder_test(a_plugin_fails_one_job_and_is_not_called_for_padding),
        cmocka_unit_test(a_plugin_may_refuse_a_step),
        cmocka_unit_test(a_platform_names_only_what_a_pipeline_uses),
        cmocka_unit_test(a_wrong_device_or_plugin_is_named),
    };
    return run_on_each_device(cases);
}
