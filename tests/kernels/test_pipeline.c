/* Parsing, binding and planning, none of which needs a device. */
#include "kernels/plan/plan.h"
#include "tests/kernels/op_cases.h"

static const char *const smooth =
    "{'name': 'smooth', 'dims': {'n': 64},"
    " 'inputs': {'x': {'dtype': 'float32', 'shape': ['n', 4]},"
    "  'mask': {'dtype': 'bool', 'shape': ['(n+1)/2']},"
    "  'alpha': {'dtype': 'float32', 'shape': [], 'default': 0.5}},"
    " 'constants': {'rows': {'dtype': 'int64', 'shape': [1], 'values': [0]},"
    "  'flat': {'dtype': 'int64', 'shape': [1], 'values': ['4*n']}},"
    " 'state': {'level': {'dtype': 'float32', 'shape': [4], 'next': 'y'}},"
    " 'steps': ["
    "  {'op': 'ReduceMean', 'in': ['x', 'rows'], 'out': ['m'], 'attrs': {'keepdims': 0}},"
    "  {'op': 'Mul', 'in': ['level', 'alpha'], 'out': ['old']},"
    "  {'op': 'Add', 'in': ['old', 'm'], 'out': ['y']},"
    "  {'op': 'Reshape', 'in': ['x', 'flat'], 'out': ['all']}],"
    " 'outputs': ['mask', 'y', 'all']}";

static kq_pipeline *parse_changed(const char *old, const char *replacement, kq_error *err)
{
    g_autoptr(GString) json = g_string_new(smooth);
    assert_int_equal(g_string_replace(json, old, replacement, 1), 1);
    return rig_parse(json->str, err);
}

TEST(a_bad_pipeline_is_refused_with_the_place_and_the_cause)
{
    static const char *const mistakes[][3] = {
        {"'dims'", "'dimz'", "unknown field \"dimz\"; expected one of name, dims"},
        {"'dims': {", "\n'dims' {", "line 2, column 8"},
        {"'name': 'smooth'", "'name': 'a', 'name': 'b'", "duplicate object key"},
        {"'smooth'", "'a@b'", "name: expected a name of 1 to 64"},
        {"'smooth'", "7", "name: expected a string, got 7"},
        {"'dims'", "'format': 2, 'dims'", "expected format 1"},
        {"'dims'", "'batch': 1, 'dims'", "batch: expected true or false, got 1"},
        {"'dims'", "'on_failure': 'x', 'dims'", "on_failure: expected \"block\" or \"skip\""},
        {"'dims'", "'state_version': -1, 'dims'", "state_version: expected an integer from 0"},
        {"'n': 64", "'n': 0", "dims: \"n\": expected an integer from 1"},
        {"'n': 64", "'n': 64, 'k': 2", "no input has an axis that is just \"k\""},
        {"'mask': {", "'../m': {", "inputs: \"../m\": expected a name"},
        {"'bool'", "'boolean'", "inputs: \"mask\": dtype: expected a dtype"},
        {"(n+1)/2", "(n+1", "shape: in \"(n+1\": a \")\" is missing"},
        {"(n+1)/2", "m", "a name declared in \"dims\""},
        {"(n+1)/2", "n/0", "a divisor must be positive"},
        {"(n+1)/2", "n*9999999999*9999999999", "overflows"},
        {"(n+1)/2", "n-65", "no negative dimension, got [-1]"},
        {"(n+1)/2", "n*n*n*n*n*n", "at most 2147483647 elements"},
        {"'n', 4]", "'n', 9999999]", "with n=64"},
        {"'n', 4]", "'n', 4], 'default': 0", "default: only an input of fixed shape"},
        {"0.5", "1e39", "default: expected a number that float32 can hold"},
        {"[0]}", "[0, 1]}", "values: expected a flat list of 1 numbers, got 2"},
        {"[1], 'values': [0]", "[9999999], 'values': 0", "at most 16777216 bytes"},
        {"[4], 'next'", "['n'], 'next'", "state: \"level\": expected a fixed shape"},
        {"'next': 'y'", "'next': 'x'", "next: expected float32 [4], got float32 [64, 4]"},
        {"'next': 'y'", "'next': 'y', 'init': 'rows'", "init: expected float32 [4], got int64 [1]"},
        {"'Mul'", "'Times'", "step 2: unknown op \"Times\""},
        {"'keepdims'", "'keep'", "step 1 (ReduceMean): attrs: unknown field \"keep\""},
        {"'keepdims': 0", "'keepdims': 'no'", "attrs: keepdims: expected an integer, got \"no\""},
        {"'level', 'alpha'", "'level'", "step 2 (Mul): in: expected a list of 2, got 1"},
        {"'level', 'alpha'", "'level', 'y'", "earlier output, got \"y\""},
        {"'level', 'alpha'", "'level', 'rows'", "one dtype, got float32 and int64"},
        {"'level', 'alpha'", "'mask', 'mask'", "|int8, got bool"},
        {"['old']", "['x']", "out: \"x\" is already defined"},
        {"'x', 'rows'", "'x', 'alpha'", "\"alpha\" decides a shape: expected a constant"},
        {"[0]}", "[2]}", "expected an axis of a tensor of rank 2, got 2"},
        {"[0]}", "[1]}", "step 3 (Add): expected shapes that broadcast, got [4] and [64]"},
        {"4*n", "5*n", "as many elements as [64, 4], got [320]"},
        {"'y', 'all']}", "'y', 'y']}", "outputs: \"y\" is listed twice"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(mistakes); i++) {
        kq_error err;
        if (parse_changed(mistakes[i][0], mistakes[i][1], &err))
            fail_msg("accepted %s", mistakes[i][1]);
        assert_contains(err.message, mistakes[i][2]);
        assert_true(err.code == KQ_ERR_INVALID || err.code == KQ_ERR_TOO_LARGE);
    }
}

TEST(a_bad_step_is_refused_with_what_was_expected_and_what_came)
{
#define X "float32 [2,3] 0,0,0,0,0,0"
#define KERNEL "'source':'k.cu','entry':'k'"
    static const struct {
        op_case step;
        const char *words;
    } mistakes[] = {
        {{"MatMul", "", {X, X}, {""}}, "inner dimensions agree, got [2, 3] and [2, 3]"},
        {{"Gemm", "", {X, "float32 [3] 0,0,0"}, {""}}, "rank 2, got shape [3]"},
        {{"Cast", "", {X}, {""}}, "to: expected a dtype's name, got nothing"},
        {{"Transpose", "'perm':[0,0]", {X}, {""}}, "distinct axes, got 0 twice"},
        {{"Squeeze", "", {X, "=int64 [1] 1"}, {""}}, "axis 1 to have length 1"},
        {{"Unsqueeze", "", {X, "=int64 [7] 0,1,2,3,4,5,6"}, {""}}, "more than 8 axes"},
        {{"Concat", "'axis':0", {X, "float32 [1,1] 0"}, {""}}, "differ only on axis 0"},
        {{"Split", "", {X, "=int64 [2] 1,2"}, {"", ""}}, "2 lengths that add up to 2"},
        {{"Slice", "", {X, "=int64 [1] 0", "=int64 [1] 1", "", "=int64 [1] 0"}, {""}},
         "other than 0"},
        {{"Pad", "'mode':'zero'", {X, "=int64 [4] 0,0,0,0"}, {""}}, "constant or reflect or"},
        {{"Pad", "", {X, "=int64 [4] -3,0,0,0"}, {""}}, "pads that suit axis 0"},
        {{"Expand", "", {X, "=int64 [3] 2000000000,1,1"}, {""}}, "at most 2147483647 elements"},
        {{"ArgMax", "", {"float32 [0] "}, {""}}, "at least one element"},
        {{"DFT", "", {X}, {""}}, "1 (real) or 2 (complex), got shape [2, 3]"},
        {{"STFT", "", {"float32 [1,1,1] 0", "=int64 [] 1", "", "=int64 [] 2"}, {""}},
         "frame length from 1 to 1, got 2"},
        {{"RandomNormal", "'shape':[1],'dtype':'int8'", {0}, {""}}, "a float dtype"},
        {{"Kernel", KERNEL, {X}, {""}}, "source: expected the path of a CUDA file"},
        {{"Plugin", "'plugin':'p'", {X}, {""}}, "out_types: expected a dtype and shape for each"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(mistakes); i++) {
        kq_error err;
        g_autofree char *json = op_case_json(&mistakes[i].step);
        assert_null(rig_parse(json, &err));
        assert_contains(err.message, mistakes[i].words);
        assert_contains(err.message, mistakes[i].step.op);
    }
}

TEST(a_job_binds_to_dimensions_and_a_packed_layout)
{
    kq_error err;
    kq_dims dims;
    kq_pipeline *pipeline = rig_parse(smooth, &err);
    assert_ok(pipeline, err);
    const kq_signature *signature = kq_pipeline_signature(pipeline);
    assert_int_equal(signature->state_bytes, 16);
    assert_null(signature->inputs[0].fallback.data);
    assert_memory_equal(signature->inputs[2].fallback.data, &(float){0.5F}, sizeof(float));

    const kq_shape *shapes[] = {&(kq_shape){2, {5, 4}}, &(kq_shape){1, {3}}, NULL};
    assert_ok(kq_pipeline_bind(pipeline, shapes, &dims, &err), err);
    assert_memory_equal(&dims, &(kq_dims){{5}}, sizeof dims);
    kq_layout *layout = kq_pipeline_layout(pipeline, &dims, &err);
    assert_int_equal(layout->inputs.ports[2].offset, 80 + 3);
    assert_int_equal(layout->outputs.size, 3 + 16 + 80);
    assert_string_equal(kq_shape_text(&layout->outputs.ports[2].shape).text, "[20]");
    kq_layout_free(layout);
    kq_pipeline_free(pipeline);
}

TEST(a_job_of_the_wrong_shape_is_refused)
{
    const struct {
        const kq_shape *shapes[3];
        const char *words;
    } jobs[] = {
        {{NULL}, "input \"x\" is missing"},
        {{&(kq_shape){1, {5}}}, "input \"x\": expected shape [\"n\", 4], got [5]"},
        {{&(kq_shape){2, {65, 4}}}, "expected n to be at most 64, got shape [65, 4]"},
        {{&(kq_shape){2, {5, 4}}, &(kq_shape){1, {2}}}, "here [3], got [2]"},
        {{&(kq_shape){2, {5, 3}}, &(kq_shape){1, {3}}}, "here [5, 4], got [5, 3]"},
        {{&(kq_shape){2, {5, 4}}, &(kq_shape){1, {3}}, &(kq_shape){1, {1}}}, "shape [], got [1]"},
    };
    kq_error err;
    kq_dims dims;
    kq_pipeline *pipeline = rig_parse(smooth, &err);
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++)
        assert_refused(kq_pipeline_bind(pipeline, jobs[i].shapes, &dims, &err), err, KQ_ERR_INVALID,
                       jobs[i].words);
    kq_pipeline_free(pipeline);
}

TEST(the_state_layout_follows_the_state_and_not_the_steps)
{
    kq_error err;
    kq_pipeline *pipelines[] = {
        rig_parse(smooth, &err), parse_changed("'Add'", "'Sub'", &err),
        parse_changed("'state': {",
                      "'state': {'k': {'dtype': 'int64', 'shape': [1], 'next': 'rows'},", &err)};
    const kq_signature *first = kq_pipeline_signature(pipelines[0]);
    assert_string_not_equal(first->version.text, kq_pipeline_signature(pipelines[1])->version.text);
    assert_int_equal(first->state_layout, kq_pipeline_signature(pipelines[1])->state_layout);
    assert_int_not_equal(first->state_layout, kq_pipeline_signature(pipelines[2])->state_layout);
    for (size_t i = 0; i < G_N_ELEMENTS(pipelines); i++)
        kq_pipeline_free(pipelines[i]);
}

static kq_pipeline *parse_chain(const char *op, int steps, kq_error *err)
{
    g_autoptr(GString) json = g_string_new(NULL);
    g_string_printf(json,
                    "{'name': 'chain', 'inputs': {'v0': {'dtype': 'float32', 'shape': [1024]}},"
                    " 'outputs': ['v%d'], 'steps': [",
                    steps);
    for (int i = 0; i < steps; i++)
        g_string_append_printf(json, "{'op': '%s', 'in': ['v%d'], 'out': ['v%d']}%s", op, i, i + 1,
                               i + 1 < steps ? "," : "]}");
    return rig_parse(json->str, err);
}

static void check_chain(const char *op, int steps, size_t most_nodes, size_t most_scratch_bytes)
{
    kq_error err;
    kq_pipeline *pipeline = parse_chain(op, steps, &err);
    assert_ok(pipeline, err);
    kq_plan *plan = kq_plan_new(pipeline, &(kq_dims){0}, &err);
    kq_plan_fuse(plan);
    kq_plan_place(plan);
    assert_in_range(plan->nodes->len, 1, most_nodes);
    assert_in_range(plan->space_bytes[KQ_SPACE_SCRATCH], 0, most_scratch_bytes);
    kq_plan_free(plan);
    kq_pipeline_free(pipeline);
}

TEST(long_pipelines_fuse_and_reuse_their_memory)
{
    kq_error err;
    check_chain("Tanh", 20, 1, 0);
    check_chain("Softmax", 5000, 4 * 5000, 4 * 4096);
    assert_refused(parse_chain("Neg", KQ_MAX_STEPS + 1, &err), err, KQ_ERR_INVALID,
                   "steps: expected a list of 0 to 65536, got 65537");
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(a_bad_pipeline_is_refused_with_the_place_and_the_cause),
        cmocka_unit_test(a_bad_step_is_refused_with_what_was_expected_and_what_came),
        cmocka_unit_test(a_job_binds_to_dimensions_and_a_packed_layout),
        cmocka_unit_test(a_job_of_the_wrong_shape_is_refused),
        cmocka_unit_test(the_state_layout_follows_the_state_and_not_the_steps),
        cmocka_unit_test(long_pipelines_fuse_and_reuse_their_memory),
    };
    return cmocka_run_group_tests(cases, NULL, NULL);
}
