/* Finds the backends' modules and the machine's GPUs, without starting either. */
#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <unistd.h>

#include "kernels/backend.h"

#define NVIDIA_VENDOR "0x10de"
#define DISPLAY_CLASS "0x03"

/* The program, or the library that this code is part of. */
static char *own_file(void)
{
    Dl_info found;
    struct link_map *map = NULL;
    if (dladdr1(own_file, &found, (void **)&map, RTLD_DL_LINKMAP) && *map->l_name)
        return g_strdup(map->l_name);
    return g_file_read_link("/proc/self/exe", NULL);
}

/* Beside the program, in an installation, and above a test program. This is not left to the run
 * path, which sanitizers ignore. */
static char *find_module(const char *name, kq_error *err)
{
    static const char *const folders[] = {".", "../lib/kernq", "../.."};
    g_autofree char *program = own_file();
    g_autofree char *home = g_path_get_dirname(program ? program : ".");
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        g_autofree char *path = g_strdup_printf("%s/%s/libkernq-%s.so", home, folders[i], name);
        if (access(path, F_OK) == 0)
            return g_steal_pointer(&path);
    }
    kq_error_set(err, KQ_ERR_UNAVAILABLE,
                 "this build has no %s backend: libkernq-%s.so is not in %s or %s/../lib/kernq",
                 name, name, home, home);
    return NULL;
}

const kq_backend *kq_backend_load(const char *name, kq_error *err)
{
    g_autofree char *path = find_module(name, err);
    if (!path)
        return NULL;
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const kq_backend *backend = module ? dlsym(module, "kq_backend_entry") : NULL;
    if (!backend)
        kq_error_set(err, KQ_ERR_UNAVAILABLE, "load the %s backend: %s", name, dlerror());
    return backend;
}

static bool file_starts_with(const char *folder, const char *name, const char *prefix)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) && g_str_has_prefix(text, prefix);
}

/* A container sees the host's bus, so a card that has a driver there is not counted. */
static bool has_card_without_driver(void)
{
    glob_t cards = {0};
    bool found = false;
    glob("/sys/bus/pci/devices/*", 0, NULL, &cards);
    for (size_t i = 0; i < cards.gl_pathc && !found; i++) {
        g_autofree char *driver = g_build_filename(cards.gl_pathv[i], "driver", NULL);
        found = access(driver, F_OK) != 0 &&
                file_starts_with(cards.gl_pathv[i], "vendor", NVIDIA_VENDOR) &&
                file_starts_with(cards.gl_pathv[i], "class", DISPLAY_CLASS);
    }
    globfree(&cards);
    return found;
}

static int count_device_files(void)
{
    glob_t files = {0};
    glob("/dev/nvidia[0-9]*", 0, NULL, &files);
    int count = (int)files.gl_pathc;
    globfree(&files);
    return count;
}

/* CUDA reads this list up to its first invalid entry. */
static int count_visible(const char *list, int present)
{
    g_auto(GStrv) entries = g_strsplit(list, ",", -1);
    int count = 0;
    for (; entries[count]; count++) {
        const char *entry = g_strstrip(entries[count]);
        bool is_uuid = g_str_has_prefix(entry, "GPU-") || g_str_has_prefix(entry, "MIG-");
        if (!is_uuid && !g_ascii_string_to_signed(entry, 10, 0, present - 1, NULL, NULL))
            break;
    }
    return count;
}

bool kq_device_count_gpus(int *count, kq_error *err)
{
    const char *visible = g_getenv("CUDA_VISIBLE_DEVICES");
    *count = 0;
    if (visible && count_visible(visible, G_MAXINT) == 0)
        return true;
    int present = count_device_files();
    if (present == 0)
        return !has_card_without_driver() ||
               kq_fail(err, KQ_ERR_UNAVAILABLE, "an NVIDIA GPU is present but has no driver");
    g_autofree char *module = find_module("cuda", err);
    if (!module)
        return kq_fail_in(err, "an NVIDIA GPU is present");
    *count = visible ? count_visible(visible, present) : present;
    return true;
}
