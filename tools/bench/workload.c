#include "tools/bench/workload.h"

#include <glib.h>

static const kq_workload workloads[] = {
    {"score", .tolerance = 1e-5},
    {"logmel", .dim = "n=16000", .values = "audio=-0.5..0.5", .tolerance = 1e-3},
    {"option", .values = "strike=80..120", .tolerance = 1e-3},
    {"gru", .tolerance = 1e-4},
    {"noop", .dim = "n=256"},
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
    kq_error_set(err, KQ_ERR_INVALID,
                 "unknown workload \"%s\"; expected one of: %s, or a pipeline file", name,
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
