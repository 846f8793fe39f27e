/* Every op, on both backends: right, and with the same bits in any batch. */
#include <math.h>

#include "common/limits.h"
#include "kernels/ops/op.h"
#include "tests/kernels/op_cases.h"

static void check_output(const char *expected, const kq_port *port, const char *outputs)
{
    kq_error err;
    g_auto(GStrv) parts = g_strsplit(expected, " ", 3);
    g_autofree char *text = g_strdup_printf("{'shape': %s, 'values': [%s]}", parts[1], parts[2]);
    json_auto_t *tensor = kq_json_parse(kq_text(g_strdelimit(text, "'", '"')), &err);
    kq_shape shape;
    assert_ok(kq_expression_shape(json_object_get(tensor, "shape"), &(kq_scope){0}, &shape, &err),
              err);
    assert_string_equal(kq_dtype_name(port->dtype), parts[0]);
    assert_string_equal(kq_shape_text(&port->shape).text, kq_shape_text(&shape).text);
    g_autofree char *elements = g_malloc(port->size + 1);
    assert_ok(kq_json_elements(json_object_get(tensor, "values"), port->dtype,
                               kq_shape_count(&shape), elements, &err),
              err);
    if (port->dtype != KQ_FLOAT32 && port->dtype != KQ_FLOAT64) {
        assert_memory_equal(outputs + port->offset, elements, port->size);
        return;
    }
    for (size_t at = 0; at < port->size; at += kq_dtype_size(port->dtype))
        assert_close((double)kq_number_load(port->dtype, outputs + port->offset + at),
                     (double)kq_number_load(port->dtype, elements + at),
                     port->dtype == KQ_FLOAT32 ? 1e-6 : 1e-14, expected);
}

static void op_gives_the_expected_answer_in_any_batch(void **state)
{
    const op_case *self = *state;
    kq_device *device = rig_device();
    g_autofree char *json = op_case_json(self);
    g_autoptr(rig) step = rig_new(device, "%s", json);
    const kq_signature *signature = kq_pipeline_signature(step->pipeline);
    g_autoptr(GString) inputs = g_string_new(NULL);
    for (size_t i = 0; i < signature->input_count; i++)
        g_string_append_len(inputs, signature->inputs[i].fallback.data,
                            (gssize)signature->inputs[i].fallback.size);
    g_autofree char *outputs = rig_run(step, inputs->str, 1, 0);
    for (size_t i = 0; i < step->layout->outputs.count; i++)
        check_output(self->outputs[i], &step->layout->outputs.ports[i], outputs);
    rig_check_batch_invariance(step, inputs->str, KQ_MAX_BATCH);
}

static void check_functions(kq_dtype dtype, double tolerance)
{
    enum {
        LENGTH = 600
    };
    kq_error err;
    kq_device *device = rig_device();
    g_autofree char *json = function_cases_json(kq_dtype_name(dtype), LENGTH);
    g_autoptr(rig) all = rig_new(device, "%s", json);
    size_t size = kq_dtype_size(dtype);
    g_autofree char *inputs = g_malloc(all->layout->inputs.size);
    for (size_t i = 0; function_case_at(i); i++) {
        const function_case *self = function_case_at(i);
        g_autofree float *x = random_floats(LENGTH, self->low, self->high, i);
        for (size_t j = 0; j < LENGTH; j++)
            kq_number_store(x[j], dtype, inputs + (i * LENGTH + j) * size, &err);
    }
    g_autofree char *outputs = rig_run(all, inputs, 1, 0);
    for (size_t at = 0; at < all->layout->outputs.size; at += size) {
        const function_case *self = function_case_at(at / size / LENGTH);
        assert_close((double)kq_number_load(dtype, outputs + at),
                     self->reference((double)kq_number_load(dtype, inputs + at)), tolerance,
                     self->op);
    }
    rig_check_batch_invariance(all, inputs, 32);
}

TEST(functions_agree_with_the_c_library)
{
    check_functions(KQ_FLOAT32, 1e-6);
    check_functions(KQ_FLOAT64, 1e-13);
    check_functions(KQ_FLOAT16, 1e-3);
}

TEST(every_op_has_a_case)
{
    for (size_t i = 0; kq_op_at(i); i++) {
        const kq_op *op = kq_op_at(i);
        bool found = op->needs == KQ_NEEDS_GPU || op->needs == KQ_NEEDS_PLUGIN;
        for (size_t j = 0; op_case_at(j); j++)
            found |= g_str_equal(op_case_at(j)->op, op->name);
        for (size_t j = 0; function_case_at(j); j++)
            found |= g_str_equal(function_case_at(j)->op, op->name);
        if (!found)
            fail_msg("%s has no case", op->name);
    }
}

int main(void)
{
    const struct CMUnitTest general[] = {
        cmocka_unit_test(functions_agree_with_the_c_library),
        cmocka_unit_test(every_op_has_a_case),
    };
    g_autoptr(GArray) cases = g_array_new(false, false, sizeof(struct CMUnitTest));
    g_array_append_vals(cases, general, G_N_ELEMENTS(general));
    for (size_t i = 0; op_case_at(i); i++) {
        struct CMUnitTest next = {.name = op_case_at(i)->op,
                                  .test_func = op_gives_the_expected_answer_in_any_batch,
                                  .initial_state = (void *)op_case_at(i)};
        g_array_append_val(cases, next);
    }
    return rig_main((const struct CMUnitTest *)cases->data, cases->len);
}
