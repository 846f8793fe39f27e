/* The ops that sum, at sizes where libraries and kernels change their ways. */
#include <math.h>

#include "kernels/math/random.h"
#include "tests/kernels/rig.h"

static char *json_numbers(const float *numbers, size_t count)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        g_string_append_printf(text, "%s%.9g", i ? "," : "", numbers[i]);
    return g_string_free(text, false);
}

typedef struct {
    int rows;
    int depth;
    int columns;
} product_size;

static void check_product(product_size size, bool shared, bool transposed)
{
    kq_device *device = rig_device();
    size_t left_count = (size_t)size.rows * size.depth;
    size_t right_count = (size_t)size.depth * size.columns;
    g_autofree float *left = random_floats(left_count + right_count, -1, 1, size.depth);
    const float *right = left + left_count;
    g_autofree char *values = json_numbers(right, right_count);
    g_autoptr(rig) gemm = rig_new(
        device,
        "{'name': 'gemm_%dx%dx%d_%d%d', 'outputs': ['y'], 'inputs': {"
        " 'a': {'dtype': 'float32', 'shape': [%d, %d]}%s"
        " 'b': {'dtype': 'float32', 'shape': [%d, %d], '%s': [%s]}},"
        " 'steps': [{'op': 'Gemm', 'in': ['a', 'b'], 'out': ['y'], 'attrs': {'transB': %d}}]}",
        size.rows, size.depth, size.columns, shared, transposed, size.rows, size.depth,
        shared ? "}, 'constants': {" : ",", transposed ? size.columns : size.depth,
        transposed ? size.depth : size.columns, shared ? "values" : "default", values, transposed);
    g_autofree float *y = rig_run(gemm, left, 1, 0);
    for (int at = 0; at < size.rows * size.columns; at++) {
        int column = at % size.columns;
        double sum = 0;
        for (int i = 0; i < size.depth; i++)
            sum += (double)left[at / size.columns * size.depth + i] *
                   right[transposed ? column * size.depth + i : i * size.columns + column];
        assert_close(y[at], sum, 2e-6 * sqrt(size.depth), "product"); /* which TF32 would miss */
    }
    rig_check_batch_invariance(gemm, left, shared ? 1500 : 150);
}

TEST(products_of_any_shape_keep_their_bits)
{
    static const product_size sizes[] = {{1, 512, 256}, {1, 4099, 1}, {3, 1, 70},    {7, 333, 5},
                                         {1, 2048, 16}, {33, 64, 65}, {20, 201, 80}, {2, 2, 2}};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        for (int variant = 0; variant < 4; variant++)
            check_product(sizes[i], variant & 1, variant & 2);
}

static void check_spectrum(const float *signal, int length, int parts, const float *spectrum,
                           int bins)
{
    for (int bin = 0; bin < bins; bin += 1 + bins / 50) {
        double re = 0;
        double im = 0;
        for (int i = 0; i < length; i++) {
            double angle = -2 * G_PI * (double)((int64_t)bin * i % length) / length;
            double imaginary = parts == 2 ? signal[2 * i + 1] : 0;
            re += signal[parts * i] * cos(angle) - imaginary * sin(angle);
            im += signal[parts * i] * sin(angle) + imaginary * cos(angle);
        }
        assert_close(spectrum[2 * bin], re, 1e-5 * sqrt(length), "real part");
        assert_close(spectrum[2 * bin + 1], im, 1e-5 * sqrt(length), "imaginary part");
    }
}

TEST(transforms_of_any_length_let_no_nan_in)
{
    static const int lengths[] = {1,   2,   4,    6,    14,   15,   30,    64,    97,    250,
                                  400, 686, 1021, 2042, 4096, 4410, 16384, 48000, 600000};
    kq_device *device = rig_device();
    g_autofree float *signal = random_floats(2 * 600000, -1, 1, 3);
    for (int parts = 1; parts <= 2; parts++) {
        g_autoptr(rig) dft =
            rig_new(device,
                    "{'name': 'dft', 'dims': {'n': 600000}, 'outputs': ['y'], 'inputs': {"
                    " 'x': {'dtype': 'float32', 'shape': ['n', %d]}}, 'steps': ["
                    " {'op': 'DFT', 'in': ['x'], 'out': ['y'], 'attrs': {'onesided': %d}}]}",
                    parts, parts == 1);
        for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
            int length = lengths[i];
            if (!rig_on_gpu() && length > 50000)
                continue;
            rig_resize(dft, length, 0);
            g_autofree float *y = rig_run(dft, signal, 1, 0);
            check_spectrum(signal, length, parts, y, parts == 1 ? length / 2 + 1 : length);
            rig_check_batch_invariance(dft, signal,
                                       rig_on_gpu() ? CLAMP(3000000 / length, 3, 4096) : 3);
        }
    }
}

static void check_row(const float *x, int length, const char *outputs, const kq_port *ports)
{
    const float *running = (const float *)(outputs + ports[0].offset);
    double sum = 0;
    int peak = 0;
    for (int i = 0; i < length; i++) {
        sum += x[i];
        peak = x[i] > x[peak] ? i : peak;
        assert_close(running[i], sum, 1e-5, "running sum");
    }
    assert_close((double)kq_number_load(KQ_FLOAT32, outputs + ports[1].offset), sum, 1e-5, "sum");
    assert_int_equal(kq_number_load(KQ_INT64, outputs + ports[2].offset), peak);
}

TEST(long_rows_are_summed_and_searched_in_full)
{
    static const int lengths[] = {1, 31, 33, 513, 2048, 2049, 70001, 4200000};
    g_autoptr(rig) rows =
        rig_new(rig_device(),
                "{'name': 'rows', 'dims': {'n': 4200000}, 'outputs': ['running', 'sum', 'at'],"
                " 'inputs': {'x': {'dtype': 'float32', 'shape': ['n']}},"
                " 'constants': {'axis': {'dtype': 'int64', 'shape': [], 'values': 0}},"
                " 'steps': [{'op': 'CumSum', 'in': ['x', 'axis'], 'out': ['running']},"
                "  {'op': 'ReduceSum', 'in': ['x'], 'out': ['sum']},"
                "  {'op': 'ArgMax', 'in': ['x'], 'out': ['at']}]}");
    g_autofree float *x = random_floats(4200000, 0, 1, 4);
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        rig_resize(rows, lengths[i], 0);
        g_autofree char *outputs = rig_run(rows, x, 1, 0);
        check_row(x, lengths[i], outputs, rows->layout->outputs.ports);
        if (lengths[i] < 100000)
            rig_check_batch_invariance(rows, x, 32);
    }
}

TEST(random_steps_are_independent_and_well_spread)
{
    enum {
        DRAWS = 100000
    };
    g_autoptr(rig) draws =
        rig_new(rig_device(),
                "{'name': 'draws', 'outputs': ['a', 'b', 'u'], 'steps': ["
                " {'op': 'RandomNormal', 'out': ['a'], 'attrs': {'shape': [%d]}},"
                " {'op': 'RandomNormalLike', 'in': ['a'], 'out': ['b']},"
                " {'op': 'RandomUniformLike', 'in': ['a'], 'out': ['u']}]}",
                DRAWS);
    uint64_t seed = 0x123456789ABCDEF;
    g_autofree float *x = rig_run(draws, NULL, 1, seed);
    double moments[5] = {0};
    for (int i = 0; i < DRAWS; i++) {
        moments[0] += x[i];
        moments[1] += pow(x[i], 2);
        moments[2] += pow(x[i], 4);
        moments[3] += x[i] * x[DRAWS + i];
        moments[4] += x[i] * x[i ^ 1] + x[i] * x[i ^ 2];
        assert_close(x[2 * DRAWS + i], kq_uniform_f32(kq_philox(seed, 2, i / 4), i), 0, "uniform");
    }
    assert_close(moments[0] / DRAWS, 0, 0.015, "mean");
    assert_close(moments[1] / DRAWS, 1, 0.02, "variance");
    assert_close(moments[2] / DRAWS, 3, 0.05, "fourth moment");
    assert_close(moments[3] / DRAWS, 0, 0.015, "correlation");
    assert_close(moments[4] / DRAWS, 0, 0.03, "correlation within a block");
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(products_of_any_shape_keep_their_bits),
        cmocka_unit_test(transforms_of_any_length_let_no_nan_in),
        cmocka_unit_test(long_rows_are_summed_and_searched_in_full),
        cmocka_unit_test(random_steps_are_independent_and_well_spread),
    };
    return run_on_each_device(cases);
}
