/* What is settled while a plan is built: shape arithmetic, padding, Repeat and fusion. */
#include "kernels/plan/plan.h"
#include "tests/kernels/rig.h"

static size_t count_nodes(const rig *self, kq_node_kind kind)
{
    kq_error err;
    kq_plan *plan = kq_plan_new(self->pipeline, &self->dims, &err);
    assert_ok(plan, err);
    kq_plan_fuse(plan);
    size_t count = 0;
    for (size_t i = 0; i < plan->nodes->len; i++)
        count += ((kq_node *)plan->nodes->pdata[i])->kind == kind;
    kq_plan_free(plan);
    return count;
}

TEST(shape_arithmetic_follows_the_job_and_costs_nothing)
{
    g_autoptr(rig) halves = rig_new(
        rig_device(),
        "{'name': 'halves', 'dims': {'n': 64}, 'inputs': {'x': {'dtype': 'int32', 'shape': ['n']}},"
        " 'constants': {'two': {'dtype': 'int64', 'shape': [1], 'values': 2},"
        "               'last': {'dtype': 'int64', 'shape': [1], 'values': -1}},"
        " 'steps': [{'op': 'Shape', 'in': ['x'], 'out': ['shape']},"
        "           {'op': 'Gather', 'in': ['shape', 'last'], 'out': ['n']},"
        "           {'op': 'Div', 'in': ['n', 'two'], 'out': ['half']},"
        "           {'op': 'Concat', 'in': ['two', 'half'], 'out': ['to'], 'attrs': {'axis': 0}},"
        "           {'op': 'Reshape', 'in': ['x', 'to'], 'out': ['y']}], 'outputs': ['y']}");
    assert_string_equal(kq_shape_text(&halves->layout->outputs.ports[0].shape).text, "[2, 32]");
    rig_resize(halves, 6, 0);
    assert_string_equal(kq_shape_text(&halves->layout->outputs.ports[0].shape).text, "[2, 3]");
    assert_int_equal(count_nodes(halves, KQ_NODE_MAP), 1);
}

TEST(padding_before_the_pipeline_or_inside_it_gives_the_same_result)
{
    const int32_t given[] = {1, 2, 3, 4, 5, 6};
    const int32_t expected[] = {1, 3, 6, 6, 4, 9, 15, 15};
    g_autoptr(rig) sums = rig_new(
        rig_device(), "{'name': 'sums', 'dims': {'n': 64}, 'pad': {'n': 4}, 'outputs': ['y'],"
                      " 'inputs': {'x': {'dtype': 'int32', 'shape': [2, 'n']}},"
                      " 'constants': {'axis': {'dtype': 'int64', 'shape': [], 'values': 1}},"
                      " 'steps': [{'op': 'CumSum', 'in': ['x', 'axis'], 'out': ['y']}]}");
    rig_resize(sums, 3, 0);
    g_autofree void *inside = rig_run(sums, given, 1, 0);
    assert_int_equal(sums->layout->outputs.size, sizeof expected);
    assert_memory_equal(inside, expected, sizeof expected);

    int32_t padded[G_N_ELEMENTS(expected)];
    rig_resize(sums, kq_pipeline_padded(sums->pipeline, &sums->dims).values[0], 0);
    assert_int_equal(sums->layout->inputs.size, sizeof padded);
    kq_port_pad(sums->layout->inputs.ports,
                &(kq_tensor){KQ_INT32, {2, {2, 3}}, {given, sizeof given}}, padded);
    g_autofree void *before = rig_run(sums, padded, 1, 0);
    assert_memory_equal(before, expected, sizeof expected);
}

#define FIBONACCI                                                                                  \
    "{'name': 'fibonacci', 'outputs': ['y'], 'inputs': {'x': {'dtype': 'int64', 'shape': []}},"    \
    " 'steps': [{'op': 'Repeat', 'in': ['x', 'x'], 'out': ['y'], 'attrs': {'times': 80,"           \
    "  'carry': ['a', 'b'], 'next': ['b', 'c'],"                                                   \
    "  'steps': [{'op': 'Add', 'in': ['a', 'b'], 'out': ['c']}]}}]}"

TEST(a_repeat_feeds_all_its_values_back_at_once)
{
    const int64_t one = 1;
    g_autoptr(rig) fibonacci = rig_new(rig_device(), FIBONACCI);
    g_autofree int64_t *result = rig_run(fibonacci, &one, 1, 0);
    assert_int_equal(*result, 37889062373143906);
    rig_check_batch_invariance(fibonacci, &one, 32);
}

static void check_refusal(const char *right, const char *wrong, const char *words)
{
    kq_error err;
    g_autoptr(GString) json = g_string_new(FIBONACCI);
    assert_int_equal(g_string_replace(json, right, wrong, 1), 1);
    assert_refused(rig_parse(json->str, &err), err, KQ_ERR_INVALID, words);
}

TEST(a_bad_repeat_is_refused_by_its_cause)
{
    check_refusal("80", "65537", "times: expected 0 to 65536");
    check_refusal("'Add'", "'Less'", "next: expected int64 [], got bool []");
    check_refusal("'Add'", "'And'", "step 1 (Repeat): step 1 (And): expected an input of bool");
    check_refusal("'Add'", "'Repeat'", "cannot stand inside another");
    check_refusal("'next': ['b', 'c']", "'next': ['b']", "next: expected a list of 2");
    check_refusal("'outputs': ['y']", "'outputs': ['c']", "got \"c\"");
}

TEST(each_round_draws_new_random_numbers)
{
    enum {
        WALKS = 4096
    };
    g_autoptr(rig) walk =
        rig_new(rig_device(),
                "{'name': 'walk', 'outputs': ['y'],"
                " 'constants': {'start': {'dtype': 'float32', 'shape': [%d], 'values': 0}},"
                " 'steps': [{'op': 'Repeat', 'in': ['start'], 'out': ['y'], 'attrs': {'times': 25,"
                "  'carry': ['a'], 'next': ['b'],"
                "  'steps': [{'op': 'RandomNormalLike', 'in': ['a'], 'out': ['step']},"
                "            {'op': 'Add', 'in': ['a', 'step'], 'out': ['b']}]}}]}",
                WALKS);
    g_autofree float *ends = rig_run(walk, NULL, 1, 0);
    double variance = 0;
    for (int i = 0; i < WALKS; i++)
        variance += ends[i] * ends[i] / WALKS;
    assert_close(variance, 25, 0.1, "variance");
}

static void diffuse(const double *before, double *after, int height, int width, double rate)
{
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            const double *own = &before[y * width + x];
            double around = own[y > 0 ? -width : 0] + own[y < height - 1 ? width : 0] +
                            own[x > 0 ? -1 : 0] + own[x < width - 1 ? 1 : 0];
            after[y * width + x] = *own + rate * (around - 4 * *own);
        }
    }
}

TEST(heat_diffuses_for_a_thousand_steps_in_one_graph)
{
    enum {
        HEIGHT = 45,
        WIDTH = 70,
        CELLS = HEIGHT * WIDTH,
    };
    static double plates[2][CELLS];
    rig_need_gpu();
    g_autoptr(rig) heat = rig_example(rig_device(), "heat");
    rig_resize(heat, HEIGHT, WIDTH);
    g_autofree float *inputs = random_floats(CELLS + 1, 0, 100, 1);
    inputs[CELLS] = 0.01F;
    for (int i = 0; i < CELLS; i++)
        plates[0][i] = inputs[i];
    for (int step = 0; step < 1000; step++)
        diffuse(plates[step % 2], plates[1 - step % 2], HEIGHT, WIDTH, inputs[CELLS]);
    g_free(rig_run(heat, inputs, 1, 0));
    uint64_t graph_launches = kq_device_get_stats(heat->device).graph_launches;
    g_autofree float *result = rig_run(heat, inputs, 1, 0);
    assert_int_equal(kq_device_get_stats(heat->device).graph_launches, graph_launches + 1);
    for (int i = 0; i < CELLS; i++)
        assert_close(result[i], plates[0][i], 1e-5, "temperature");
    rig_check_batch_invariance(heat, inputs, 7);
}

TEST(a_layer_with_its_bias_residual_and_relu_is_one_node)
{
    g_autoptr(rig) layer = rig_new(
        rig_device(),
        "{'name': 'layer', 'outputs': ['y'],"
        " 'inputs': {'x': {'dtype': 'float16', 'shape': [1, 4, 16, 32]}},"
        " 'constants': {'w': {'dtype': 'float16', 'shape': [32, 32], 'values': 0.125},"
        "               'bias': {'dtype': 'float16', 'shape': [32], 'values': 1}},"
        " 'steps': [{'op': 'Transpose', 'in': ['x'], 'out': ['k'], 'attrs': {'perm': [0,1,3,2]}},"
        "           {'op': 'MatMul', 'in': ['x', 'k'], 'out': ['scores']},"
        "           {'op': 'Softmax', 'in': ['scores'], 'out': ['p']},"
        "           {'op': 'MatMul', 'in': ['p', 'x'], 'out': ['a']},"
        "           {'op': 'MatMul', 'in': ['a', 'w'], 'out': ['b']},"
        "           {'op': 'Add', 'in': ['b', 'bias'], 'out': ['c']},"
        "           {'op': 'Add', 'in': ['x', 'c'], 'out': ['d']},"
        "           {'op': 'Relu', 'in': ['d'], 'out': ['y']}]}");
    assert_int_equal(count_nodes(layer, KQ_NODE_ATTENTION), 1);
    assert_int_equal(count_nodes(layer, KQ_NODE_TENSOR_PRODUCT), 1);
    assert_int_equal(count_nodes(layer, KQ_NODE_MAP), 1); /* It puts the heads first again. */
    g_autofree uint16_t *inputs = g_malloc(layer->layout->inputs.size);
    for (size_t i = 0; i < layer->layout->inputs.size / sizeof *inputs; i++)
        inputs[i] = (uint16_t)(i * 40503) & 0xb7ff; /* numbers below 1/2 */
    rig_check_batch_invariance(layer, inputs, 100);
}

static void check_moments(const float *x, int rows, int length, const char *outputs,
                          const kq_port *ports)
{
    const float *sums = (const float *)(outputs + ports[0].offset);
    const float *peaks = (const float *)(outputs + ports[1].offset);
    const float *squares = (const float *)(outputs + ports[2].offset);
    for (int row = 0; row < rows; row++) {
        double sum = 0;
        float peak = 0;
        for (int at = row * length; at < (row + 1) * length; at++) {
            assert_close(squares[at], x[at] * x[at], 0, "square");
            sum += squares[at];
            peak = MAX(peak, x[at] + squares[at]);
        }
        assert_close(sums[row], sum, 1e-5, "sum");
        assert_close(peaks[row], peak, 0, "peak");
    }
}

TEST(elementwise_ops_and_their_reductions_make_one_pass)
{
    enum {
        ROWS = 3
    };
    static const int lengths[] = {2, 8, 33, 248, 256, 264, 700, 2048, 2056, 5001, 16384};
    g_autoptr(rig) moments =
        rig_new(rig_device(),
                "{'name': 'moments', 'dims': {'n': 16384}, 'outputs': ['sum', 'peak', 'square'],"
                " 'inputs': {'x': {'dtype': 'float32', 'shape': [%d, 'n']}},"
                " 'constants': {'axes': {'dtype': 'int64', 'shape': [1], 'values': 1}},"
                " 'steps': [{'op': 'Mul', 'in': ['x', 'x'], 'out': ['square']},"
                "           {'op': 'ReduceSum', 'in': ['square', 'axes'], 'out': ['sum']},"
                "           {'op': 'Add', 'in': ['x', 'square'], 'out': ['both']},"
                "           {'op': 'ReduceMax', 'in': ['both', 'axes'], 'out': ['peak']}]}",
                ROWS);
    g_autofree float *x = random_floats(ROWS * 16384, 0, 1, 5);
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        rig_resize(moments, lengths[i], 0);
        /* A long row takes a second stage. */
        assert_int_equal(count_nodes(moments, KQ_NODE_MAP), lengths[i] > 2048 ? 2 : 1);
        g_autofree char *outputs = rig_run(moments, x, 1, 0);
        check_moments(x, ROWS, lengths[i], outputs, moments->layout->outputs.ports);
        rig_check_batch_invariance(moments, x, 32);
    }
}

/* Each case walks the elements in another way when it is fused than when it is not. */
TEST(a_fused_reduction_adds_in_the_order_of_a_separate_one)
{
    static const struct {
        const char *shape;
        const char *axes;
    } cases[] = {{"[64, 12]", "[0, 1]"},
                 {"[3, 64, 16]", "[1, 2]"},
                 {"[256, 256]", "[0, 1]"},
                 {"[256, 1, 256]", "[0, 1]"},
                 {"[5, 1, 24]", "[1, 2]"}};
    kq_device *device = rig_device();
    g_autofree float *x = random_floats(256 * 256, -1, 1, 6);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(rig) noisy =
            rig_new(device,
                    "{'name': 'noisy', 'outputs': ['y'], 'inputs': {'x': {'dtype': 'float32', "
                    "'shape': %s}},"
                    " 'constants': {'axes': {'dtype': 'int64', 'shape': [2], 'values': %s},"
                    "               'last': {'dtype': 'int64', 'shape': [1], 'values': -1}},"
                    " 'steps': [{'op': 'ReduceMean', 'in': ['x', 'last'], 'out': ['mean']},"
                    "           {'op': 'RandomNormalLike', 'in': ['x'], 'out': ['z']},"
                    "           {'op': 'Sum', 'in': ['z', 'x', 'mean'], 'out': ['all']},"
                    "           {'op': 'ReduceSum', 'in': ['all', 'axes'], 'out': ['y']}]}",
                    cases[i].shape, cases[i].axes);
        rig_check_batch_invariance(noisy, x, 7);
    }
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(shape_arithmetic_follows_the_job_and_costs_nothing),
        cmocka_unit_test(padding_before_the_pipeline_or_inside_it_gives_the_same_result),
        cmocka_unit_test(a_repeat_feeds_all_its_values_back_at_once),
        cmocka_unit_test(a_bad_repeat_is_refused_by_its_cause),
        cmocka_unit_test(each_round_draws_new_random_numbers),
        cmocka_unit_test(heat_diffuses_for_a_thousand_steps_in_one_graph),
        cmocka_unit_test(a_layer_with_its_bias_residual_and_relu_is_one_node),
        cmocka_unit_test(elementwise_ops_and_their_reductions_make_one_pass),
        cmocka_unit_test(a_fused_reduction_adds_in_the_order_of_a_separate_one),
    };
    return run_on_each_device(cases);
}
