/* KERNQ_FUZZ names the target, and KERNQ_FUZZ_CORPUS a folder for its seeds. */
#include <sys/prctl.h>

#include "common/log.h"
#include "tests/fuzz/targets.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const kq_fuzz_target *target;

static void write_seeds(const char *folder)
{
    g_autoptr(GPtrArray) seeds = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    target->add_seeds(seeds);
    for (guint i = 0; i < seeds->len; i++) {
        g_autofree char *path = g_strdup_printf("%s/seed-%u", folder, i);
        g_file_set_contents(path, g_bytes_get_data(seeds->pdata[i], NULL),
                            (gssize)g_bytes_get_size(seeds->pdata[i]), NULL);
    }
}

int LLVMFuzzerInitialize(int *argc G_GNUC_UNUSED, char ***argv G_GNUC_UNUSED)
{
    const kq_fuzz_target *const targets[] = {KQ_FUZZ_TARGETS};
    kq_log_setup("fuzzer", KQ_SILENT);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* or each run would clear an index's whole filter */
    for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
        if (g_strcmp0(targets[i]->name, g_getenv("KERNQ_FUZZ")) == 0)
            target = targets[i];
    if (!target)
        g_error("KERNQ_FUZZ names no target");
    if (g_getenv("KERNQ_FUZZ_CORPUS"))
        write_seeds(g_getenv("KERNQ_FUZZ_CORPUS"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run((kq_bytes){data, size});
    return 0;
}
