#include "tools/bench/workload.h"

#include <glib.h>

#include "common/digest.h"

static const kq_workload workloads[] = {
    {"score", "x", 256, -1, 1, 0, 16384, 3000000, 30000, 1e-5},
    {"logmel", "audio", 16000, -0.5F, 0.5F, 0, 1024, 30000, 2000, 1e-3},
    {"option", "strike", 0, 80, 120, 0, 8192, 500000, 2000, 1e-3},
    {"gru", "x", 64, -1, 1, 1000, 16384, 1000000, 100000, 1e-4},
};

/* Relative to the program: in the build folder, and where it is installed. */
static const char *const example_folders[] = {"examples", "../share/kernq/examples"};

const kq_workload *kq_workload_find(const char *name, kq_error *err)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(workloads); i++) {
        if (g_str_equal(name, workloads[i].name))
            return &workloads[i];
        g_string_append_printf(names, "%s%s", i ? ", " : "", workloads[i].name);
    }
    kq_error_set(err, KQ_ERR_INVALID, "unknown workload \"%s\"; expected one of: %s", name,
                 names->str);
    return NULL;
}

char *kq_workload_pipeline_path(const kq_workload *workload, const char *program, kq_error *err)
{
    g_autofree char *folder = g_path_get_dirname(program);
    for (size_t i = 0; i < G_N_ELEMENTS(example_folders); i++) {
        char *path = g_strdup_printf("%s/%s/%s.json", folder, example_folders[i], workload->name);
        if (g_file_test(path, G_FILE_TEST_EXISTS))
            return path;
        g_free(path);
    }
    kq_error_set(err, KQ_ERR_NOT_FOUND, "the example %s.json is not installed with %s",
                 workload->name, program);
    return NULL;
}

void kq_traffic_generate(kq_traffic *traffic)
{
    const kq_workload *workload = traffic->workload;
    size_t count = traffic->job_count + workload->length;
    traffic->salt = kq_random_id();
    traffic->values = g_new(float, count);
    g_autoptr(GRand) dice = g_rand_new_with_seed((guint32)traffic->salt);
    for (size_t i = 0; i < count; i++)
        traffic->values[i] = (float)g_rand_double_range(dice, workload->low, workload->high);
}

void kq_traffic_clear(kq_traffic *traffic)
{
    g_clear_pointer(&traffic->values, g_free);
}

/* 32 hexadecimal digits that look random, as a UUID's do. */
static const char *write_label(char label[33], uint64_t number, uint64_t salt)
{
    uint64_t halves[] = {kq_digest_seeded((kq_bytes){&number, sizeof number}, salt), number};
    for (size_t digit = 0; digit < 32; digit++)
        label[digit] = "0123456789abcdef"[halves[digit / 16] >> digit % 16 * 4 & 15];
    label[32] = '\0';
    return label;
}

void kq_traffic_make_job(const kq_traffic *traffic, uint64_t number, kq_traffic_job *made)
{
    size_t length = traffic->workload->length;
    made->input = (kernq_input){.name = traffic->workload->input,
                                .tensor = {.dtype = KERNQ_FLOAT32,
                                           .rank = length > 0,
                                           .shape = {(int64_t)length},
                                           .data = traffic->values + number,
                                           .size_bytes = MAX(length, 1) * sizeof(float)}};
    made->job = (kernq_job){.inputs = &made->input, .input_count = 1};
    if (traffic->has_keys)
        made->job.key = write_label(made->key, number, traffic->salt);
    if (traffic->stream_count)
        made->job.stream = write_label(made->stream, number % traffic->stream_count, traffic->salt);
}
