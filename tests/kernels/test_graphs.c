/* What graphs, caches and launches in flight must not change. */
#include "common/limits.h"
#include "tests/kernels/rig.h"

/* y = x * gain + the constant `shift` */
static rig *new_affine(kq_device *device, int shift)
{
    return rig_new(device,
                   "{'name': 'affine', 'dims': {'n': 8000000}, 'outputs': ['y'], 'inputs': {"
                   " 'gain': {'dtype': 'float32', 'shape': []},"
                   " 'x': {'dtype': 'float32', 'shape': ['n']}},"
                   " 'constants': {'shift': {'dtype': 'float32', 'shape': [], 'values': %d}},"
                   " 'steps': [{'op': 'Mul', 'in': ['x', 'gain'], 'out': ['scaled']},"
                   "  {'op': 'Add', 'in': ['scaled', 'shift'], 'out': ['y']}]}",
                   shift);
}

static void check_affine(rig *affine, uint32_t length, int shift, uint32_t seed)
{
    rig_resize(affine, length, 0);
    g_autofree float *inputs = random_floats(length + 1, -9, 9, seed);
    g_autofree float *y = rig_run(affine, inputs, 1, 0);
    for (uint32_t i = 0; i < length; i++)
        if (y[i] != inputs[i + 1] * inputs[0] + (float)shift)
            fail_msg("element %u of %u is wrong", i, length);
}

TEST(a_graph_never_returns_the_previous_answer)
{
    kq_device *eager_device = rig_open_device((kq_device_options){.no_graphs = true});
    rig *eager = rig_example(eager_device, "score");
    g_autoptr(rig) replayed = rig_example(rig_device(), "score");
    for (const char *letter = "AAAAABBBBBCDEFGHIJKL"; *letter; letter++) {
        g_autofree float *x = random_floats(256, -1, 1, *letter);
        g_autofree float *expected = rig_run(eager, x, 1, 0);
        g_autofree float *actual = rig_run(replayed, x, 1, 0);
        assert_memory_equal(actual, expected, 16 * sizeof(float));
    }
    kq_device_stats stats = kq_device_get_stats(eager_device);
    assert_int_equal(stats.eager_graphs_off, 20);
    assert_int_equal(stats.captures, 0);
    rig_free(eager);
    kq_device_close(eager_device);
}

TEST(a_seed_is_not_frozen_at_capture)
{
    g_autoptr(rig) die =
        rig_new(rig_device(), "{'name': 'die', 'outputs': ['y'], 'steps': ["
                              " {'op': 'RandomUniform', 'out': ['y'], 'attrs': {'shape': [4]}}]}");
    g_autofree float *eager = rig_run(die, NULL, 1, 1);
    for (int round = 0; round < 4; round++) {
        g_autofree float *y = rig_run(die, NULL, 1, 1 + round % 2);
        assert_int_equal(y[0] != eager[0] || y[3] != eager[3], round % 2);
    }
}

TEST(a_thousand_scalars_need_one_capture)
{
    g_autoptr(rig) affine = new_affine(rig_device(), 1);
    kq_device_stats before = kq_device_get_stats(affine->device);
    for (uint32_t seed = 0; seed < 1000; seed++)
        check_affine(affine, 8, 1, seed);
    kq_device_stats after = kq_device_get_stats(affine->device);
    assert_int_equal(after.captures - before.captures, rig_on_gpu());
}

TEST(a_graph_holds_no_stale_address)
{
    kq_device *device = rig_open_device((kq_device_options){0});
    for (int shift = 1; shift <= 2; shift++) {
        g_autoptr(rig) affine = new_affine(device, shift);
        for (uint32_t round = 0; round < 9; round++)
            check_affine(affine, round / 3 == 1 ? 2000000 * shift * shift : 8, shift, round);
    }
    kq_device_close(device);
}

TEST(ten_thousand_shapes_fit_a_small_budget_and_the_hot_one_stays)
{
    kq_device *device = rig_open_device((kq_device_options){.cache_bytes = KQ_MIB});
    rig *affine = new_affine(device, 3);
    for (uint32_t length = 2; length < 10002; length++) {
        check_affine(affine, 1, 3, length);
        rig_resize(affine, length, 0);
        g_autofree float *zeros = g_new0(float, length + 1);
        for (int sight = 0; sight < 2; sight++) {
            g_autofree float *y = rig_run(affine, zeros, 1, 0);
            assert_true(y[0] == 3 && y[length - 1] == 3);
        }
        assert_in_range(kq_device_get_stats(device).cache_bytes, 1, KQ_MIB);
    }
    kq_device_stats stats = kq_device_get_stats(device);
    assert_in_range(stats.evictions, 9000, 10000);
    assert_int_equal(stats.eager_first_sight, rig_on_gpu() ? 10001 : 0);
    rig_free(affine);
    assert_int_equal(kq_device_get_stats(device).cache_bytes, 0);
    kq_device_close(device);
}

TEST(repeated_batches_are_graphs_and_the_rest_say_why)
{
    static const char *const names[] = {"score", "logmel", "option", "sobel"};
    rig_need_gpu();
    g_autofree float *inputs = random_floats(3 * 16001, 0.1, 1, 5);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autoptr(rig) example = rig_example(rig_device(), names[i]);
        if (kq_pipeline_signature(example->pipeline)->dim_count)
            rig_resize(example, 1000, example->dims.values[1] ? 16 : 0);
        kq_device_stats before = kq_device_get_stats(example->device);
        for (int round = 0; round < 300; round++)
            g_free(rig_run(example, inputs, 1 + round % 3, round));
        kq_device_stats after = kq_device_get_stats(example->device);
        assert_int_equal(after.graph_launches - before.graph_launches, 297);
        assert_int_equal(after.eager_first_sight - before.eager_first_sight, 3);
    }
}

TEST(shapes_that_come_back_late_are_captured_only_once_they_are_regular)
{
    enum {
        SHAPES = 100
    };
    rig_need_gpu();
    g_autoptr(rig) affine = new_affine(rig_device(), 4);
    uint64_t captures = kq_device_get_stats(affine->device).captures;
    for (uint32_t round = 1; round <= 9; round++) {
        for (uint32_t length = 1; length <= SHAPES; length++)
            check_affine(affine, length, 4, round);
        assert_int_equal(kq_device_get_stats(affine->device).captures - captures,
                         round < 8 ? 0 : SHAPES);
    }
}

TEST(launches_in_flight_keep_their_own_data_through_evictions)
{
    enum {
        LAUNCHES = 60
    };
    kq_error err;
    kq_device *device = rig_open_device((kq_device_options){.cache_bytes = 1});
    rig *affine = new_affine(device, 0);
    size_t depth = kq_device_depth(device);
    kq_task tasks[LAUNCHES] = {0};
    kq_launch launches[LAUNCHES] = {0};
    for (size_t i = 0; i < LAUNCHES + depth; i++) {
        if (i >= depth) {
            assert_ok(kq_device_finish(device, &err), err);
            g_autofree float *x = (float *)tasks[i - depth].inputs;
            g_autofree float *y = tasks[i - depth].outputs;
            for (uint32_t j = 0; j < launches[i - depth].dims.values[0]; j++)
                assert_true(y[j] == x[j + 1] * x[0]);
        }
        if (i < LAUNCHES) {
            uint32_t length = i / 7 % 2 ? 5 : 100000 + i / 14;
            tasks[i] = (kq_task){.inputs = random_floats(length + 1, 1, 2, i),
                                 .outputs = g_new(float, length)};
            launches[i] = (kq_launch){affine->model, {{length}}, &tasks[i], 1, 0};
            assert_ok(kq_device_start(device, &launches[i], &err), err);
        }
    }
    assert_true(kq_device_ready(device));
    assert_true(kq_device_get_stats(device).evictions > 0);
    rig_free(affine);
    kq_device_close(device);
}

TEST(running_out_of_memory_gives_both_numbers_and_harms_nothing)
{
    enum {
        JOBS = 16,
        LENGTH = 500000
    };
    kq_error err;
    kq_device *device = rig_open_device((kq_device_options){.memory_bytes = 32 * KQ_MIB});
    rig *affine = new_affine(device, 1);
    g_autofree float *zeros = g_new0(float, 8000001);
    kq_task tasks[JOBS];
    for (int job = 0; job < JOBS; job++)
        tasks[job] = (kq_task){.inputs = zeros, .outputs = zeros + LENGTH + 1};
    kq_launch launch = {affine->model, {{8000000}}, tasks, 1, 0};
    assert_refused(kq_device_start(device, &launch, &err), err, KQ_ERR_MEMORY, "64000");
    assert_contains(err.message, "needed, 3355");

    launch = (kq_launch){affine->model, {{LENGTH}}, tasks, JOBS, 0};
    for (; !kq_device_start(device, &launch, &err); launch.count /= 2)
        assert_int_equal(err.code, KQ_ERR_MEMORY);
    assert_ok(kq_device_finish(device, &err), err);
    assert_int_equal(launch.count, rig_on_gpu() ? 8 : JOBS);
    check_affine(affine, LENGTH, 1, 0);
    rig_free(affine);
    kq_device_close(device);
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(a_graph_never_returns_the_previous_answer),
        cmocka_unit_test(a_seed_is_not_frozen_at_capture),
        cmocka_unit_test(a_thousand_scalars_need_one_capture),
        cmocka_unit_test(a_graph_holds_no_stale_address),
        cmocka_unit_test(ten_thousand_shapes_fit_a_small_budget_and_the_hot_one_stays),
        cmocka_unit_test(repeated_batches_are_graphs_and_the_rest_say_why),
        cmocka_unit_test(shapes_that_come_back_late_are_captured_only_once_they_are_regular),
        cmocka_unit_test(launches_in_flight_keep_their_own_data_through_evictions),
        cmocka_unit_test(running_out_of_memory_gives_both_numbers_and_harms_nothing),
    };
    return run_on_each_device(cases);
}
