/* Each example against a plain reference in double precision. */
#include <math.h>

#include "common/limits.h"
#include "tests/kernels/rig.h"

static void affine(const rig *net, const char *suffix, const double *x, int depth, double *y,
                   int columns)
{
    g_autofree char *weight_name = g_strconcat("w", suffix, NULL);
    g_autofree char *bias_name = g_strconcat("b", suffix, NULL);
    const float *weights = rig_weight(net, weight_name);
    const float *biases = rig_weight(net, bias_name);
    for (int column = 0; column < columns; column++) {
        y[column] = biases[column];
        for (int i = 0; i < depth; i++)
            y[column] += x[i] * weights[i * columns + column];
    }
}

static void gelu(double *x, int count)
{
    for (int i = 0; i < count; i++)
        x[i] *= erfc(-x[i] / sqrt(2)) / 2;
}

TEST(score_is_the_perceptron_in_any_batch)
{
    g_autoptr(rig) net = rig_example(rig_device(), "score");
    g_autofree float *x = random_floats(256, -2, 2, 1);
    double first[1024];
    double second[1024];
    double logits[16];
    for (int i = 0; i < 256; i++)
        second[i] = x[i];
    affine(net, "1", second, 256, first, 1024);
    gelu(first, 1024);
    affine(net, "2", first, 1024, second, 1024);
    gelu(second, 1024);
    affine(net, "3", second, 1024, logits, 16);
    double sum = 0;
    for (int i = 0; i < 16; i++)
        sum += exp(logits[i]);
    g_autofree float *y = rig_run(net, x, 1, 0);
    for (int i = 0; i < 16; i++)
        assert_close(y[i], exp(logits[i]) / sum, 1e-6, "probability");
    rig_check_batch_invariance(net, x, KQ_MAX_BATCH);
}

static void add_frame_bands(const rig *front, const float *audio, int samples, int frame,
                            double *bands)
{
    const float *filters = rig_weight(front, "filters");
    for (int bin = 0; bin <= 200; bin++) {
        double re = 0;
        double im = 0;
        for (int i = 0; i < 400; i++) {
            int at = abs(frame * 160 + i - 200);
            double sample = audio[MIN(at, 2 * (samples - 1) - at)] * pow(sin(G_PI * i / 400), 2);
            re += sample * cos(2 * G_PI * bin * i / 400);
            im += sample * sin(2 * G_PI * bin * i / 400);
        }
        for (int band = 0; band < 80; band++)
            bands[band] += (re * re + im * im) * filters[bin * 80 + band];
    }
}

TEST(logmel_is_whispers_front_end_at_any_length)
{
    enum {
        MOST_FRAMES = 12
    };
    static const int lengths[] = {201, 1600, 1999};
    g_autoptr(rig) front = rig_example(rig_device(), "logmel");
    g_autofree float *audio = random_floats(16000, -1, 1, 2);
    memset(audio + 800, 0, 700 * sizeof(float)); /* a silence, which the floor must lift */
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        int frames = lengths[i] / 160;
        double bands[MOST_FRAMES][80] = {0};
        double peak = 0;
        for (int frame = 0; frame < frames; frame++) {
            add_frame_bands(front, audio, lengths[i], frame, bands[frame]);
            for (int band = 0; band < 80; band++)
                peak = fmax(peak, bands[frame][band]);
        }
        rig_resize(front, lengths[i], 0);
        assert_true(
            kq_shape_equal(&front->layout->outputs.ports->shape, &(kq_shape){2, {80, frames}}));
        g_autofree float *mel = rig_run(front, audio, 1, 0);
        for (int at = 0; at < 80 * frames; at++)
            assert_close(mel[at], log10(fmax(bands[at % frames][at / frames], peak / 1e8)) / 4 + 1,
                         1e-4, "mel");
    }
    rig_resize(front, 16000, 0);
    rig_check_batch_invariance(front, audio, 100);
}

static double black_scholes(const float *terms)
{
    double spread = terms[3] * sqrt((double)terms[4]);
    double strike_today = terms[1] * exp(-(double)terms[2] * terms[4]);
    double d1 = log(terms[0] / strike_today) / spread + spread / 2;
    return (terms[0] * erfc(-d1 / sqrt(2)) - strike_today * erfc((spread - d1) / sqrt(2))) / 2;
}

TEST(option_prices_scatter_around_black_scholes_by_their_stated_error)
{
    enum {
        JOBS = 64
    };
    g_autoptr(rig) pricer = rig_example(rig_device(), "option");
    float terms[JOBS][5];
    for (int job = 0; job < JOBS; job++)
        memcpy(terms[job], (float[]){100, 70.0F + job, 0.03F, 0.25F, 1.5F}, sizeof terms[job]);
    g_autofree float *quotes = rig_run(pricer, terms, JOBS, 1);
    double mean = 0;
    double mean_square = 0;
    for (int job = 0; job < JOBS; job++) {
        double miss = (quotes[2 * job] - black_scholes(terms[job])) / quotes[2 * job + 1];
        mean += miss / JOBS;
        mean_square += miss * miss / JOBS;
    }
    assert_close(mean, 0, 0.4, "mean miss, in standard errors");
    assert_close(mean_square, 1, 0.5, "mean squared miss");
    rig_check_batch_invariance(pricer, terms, 7);
}

static void gru_step(const rig *cell, const float *x, double *h)
{
    double wide[64];
    double from_x[384];
    double from_h[384];
    for (int i = 0; i < 64; i++)
        wide[i] = x[i];
    affine(cell, "_x", wide, 64, from_x, 384);
    affine(cell, "_h", h, 128, from_h, 384);
    for (int i = 0; i < 128; i++) {
        double reset = 1 / (1 + exp(-from_x[i] - from_h[i]));
        double update = 1 / (1 + exp(-from_x[128 + i] - from_h[128 + i]));
        h[i] = (1 - update) * tanh(from_x[256 + i] + reset * from_h[256 + i]) + update * h[i];
    }
}

TEST(gru_carries_its_state_from_job_to_job)
{
    kq_error err;
    g_autoptr(rig) cell = rig_example(rig_device(), "gru");
    kq_state *stream = kq_state_new(cell->model, (kq_bytes){0}, &err);
    double h[128] = {0};
    for (int step = 0; step < 20; step++) {
        g_autofree float *x = random_floats(64, -1, 1, step);
        float y[128];
        rig_launch(cell, &(kq_task){.inputs = x, .outputs = y, .state = stream}, 1);
        gru_step(cell, x, h);
        for (int i = 0; i < 128; i++)
            assert_close(y[i], h[i], 1e-5, "h");
    }
    kq_state_free(stream);
}

TEST(detector_raises_an_alarm_for_an_outlier_and_skips_nan)
{
    struct __attribute__((packed)) {
        float score;
        bool alarm;
        double count;
        double mean;
    } verdict;
    kq_error err;
    g_autoptr(rig) detector = rig_example(rig_device(), "detector");
    float inputs[] = {0, 4};
    kq_task task = {.inputs = inputs, .outputs = &verdict};
    task.state = kq_state_new(detector->model, (kq_bytes){0}, &err);
    for (int step = 0; step < 40; step++) {
        inputs[0] = step % 2 ? 9 : 11;
        rig_launch(detector, &task, 1);
        assert_false(verdict.alarm);
    }
    inputs[0] = NAN;
    rig_launch(detector, &task, 1);
    assert_non_null(task.failure);
    inputs[0] = 51;
    rig_launch(detector, &task, 1);
    assert_true(verdict.alarm);
    assert_close(verdict.score, 41, 1e-6, "score");
    assert_close(verdict.count, 41, 0, "count");
    assert_close(verdict.mean, 11, 1e-12, "mean");
    kq_state_free(task.state);
}

TEST(sobel_finds_the_slope_of_a_plane)
{
    enum {
        HEIGHT = 21,
        WIDTH = 45
    };
    rig_need_gpu();
    g_autoptr(rig) filter = rig_example(rig_device(), "sobel");
    float inputs[HEIGHT * WIDTH + 1];
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            inputs[y * WIDTH + x] = (float)(3 * x + 4 * y);
    inputs[HEIGHT * WIDTH] = 0.5F;
    rig_resize(filter, HEIGHT, WIDTH);
    g_autofree float *edges = rig_run(filter, inputs, 1, 0);
    for (int i = 0; i < (HEIGHT - 2) * (WIDTH - 2); i++)
        assert_close(edges[i], 0.5 * 8 * 5, 0, "edge");
    rig_check_batch_invariance(filter, inputs, KQ_MAX_BATCH);
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(score_is_the_perceptron_in_any_batch),
        cmocka_unit_test(logmel_is_whispers_front_end_at_any_length),
        cmocka_unit_test(option_prices_scatter_around_black_scholes_by_their_stated_error),
        cmocka_unit_test(gru_carries_its_state_from_job_to_job),
        cmocka_unit_test(detector_raises_an_alarm_for_an_outlier_and_skips_nan),
        cmocka_unit_test(sobel_finds_the_slope_of_a_plane),
    };
    return run_on_each_device(cases);
}
