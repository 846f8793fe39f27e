/* Writes an example's weights as a safetensors file: make_weights EXAMPLE PATH */
#include <glib.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>

enum {
    SAMPLE_RATE = 16000,
    FFT_LENGTH = 400,
    BINS = FFT_LENGTH / 2 + 1,
    MELS = 80,
};

typedef struct tensor tensor;
typedef double element_formula(const tensor *self, int row, int column, GRand *random);

struct tensor {
    const char *example;
    const char *name;
    int rows; /* 0 for a vector */
    int columns;
    element_formula *element;
};

/* Keeps a signal's variance from layer to layer. */
static double weight(const tensor *self, int row G_GNUC_UNUSED, int column G_GNUC_UNUSED,
                     GRand *random)
{
    return g_rand_double_range(random, -1, 1) * (self->rows ? sqrt(3.0 / self->rows) : 0.1);
}

static double hann(const tensor *self, int row G_GNUC_UNUSED, int column,
                   GRand *random G_GNUC_UNUSED)
{
    return 0.5 - 0.5 * cos(2 * G_PI * column / self->columns);
}

/* Evenly spaced on Slaney's mel scale: linear up to 1 kHz, which is 15, and logarithmic above. */
static double band_edge_hz(int edge)
{
    double log_step = log(6.4) / 27;
    double mel = (15 + log(SAMPLE_RATE / 2000.0) / log_step) * edge / (MELS + 1);
    return mel < 15 ? mel * 1000 / 15 : 1000 * exp((mel - 15) * log_step);
}

/* Triangles of equal area. */
static double mel_filter(const tensor *self G_GNUC_UNUSED, int bin, int band,
                         GRand *random G_GNUC_UNUSED)
{
    double hz = (double)bin * SAMPLE_RATE / FFT_LENGTH;
    double low = band_edge_hz(band);
    double peak = band_edge_hz(band + 1);
    double high = band_edge_hz(band + 2);
    return fmax(0, fmin((hz - low) / (peak - low), (high - hz) / (high - peak))) * 2 / (high - low);
}

static const tensor tensors[] = {
    {"score", "w1", 256, 1024, weight},        {"score", "b1", 0, 1024, weight},
    {"score", "w2", 1024, 1024, weight},       {"score", "b2", 0, 1024, weight},
    {"score", "w3", 1024, 16, weight},         {"score", "b3", 0, 16, weight},
    {"gru", "w_x", 64, 3 * 128, weight},       {"gru", "b_x", 0, 3 * 128, weight},
    {"gru", "w_h", 128, 3 * 128, weight},      {"gru", "b_h", 0, 3 * 128, weight},
    {"logmel", "window", 0, FFT_LENGTH, hann}, {"logmel", "filters", BINS, MELS, mel_filter},
};

static void add_tensor(const tensor *self, json_t *table, GString *data)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(g_str_hash(self->name));
    json_int_t begin = (json_int_t)data->len;
    for (int row = 0; row < MAX(self->rows, 1); row++) {
        for (int column = 0; column < self->columns; column++) {
            float element = (float)self->element(self, row, column, random);
            g_string_append_len(data, (const char *)&element, sizeof element);
        }
    }
    json_t *shape =
        self->rows ? json_pack("[ii]", self->rows, self->columns) : json_pack("[i]", self->columns);
    json_object_set_new(table, self->name,
                        json_pack("{s:s, s:o, s:[II]}", "dtype", "F32", "shape", shape,
                                  "data_offsets", begin, (json_int_t)data->len));
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: make_weights EXAMPLE PATH\n");
        return 2;
    }
    g_autoptr(GString) file = g_string_new(NULL);
    json_auto_t *table = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(tensors); i++)
        if (g_str_equal(tensors[i].example, argv[1]))
            add_tensor(&tensors[i], table, file);
    g_autofree char *header = json_dumps(table, JSON_COMPACT);
    guint64 header_bytes = GUINT64_TO_LE(strlen(header));
    g_string_prepend(file, header);
    g_string_prepend_len(file, (const char *)&header_bytes, sizeof header_bytes);

    g_autoptr(GError) problem = NULL;
    if (g_file_set_contents(argv[2], file->str, (gssize)file->len, &problem))
        return 0;
    fprintf(stderr, "make_weights: %s\n", problem->message);
    return 1;
}
