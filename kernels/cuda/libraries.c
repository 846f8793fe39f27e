#include "kernels/cuda/libraries.h"

#include <dlfcn.h>
#include <glib.h>

struct kq_nvidia nv;

typedef struct {
    const char *name;
    void *slot;
} symbol;

/* The headers rename some functions to their current versions, and this follows them. */
#define SYMBOL(name) {G_STRINGIFY(name), &nv.name},
#define SYMBOLS(list) ((const symbol[]){list(SYMBOL){NULL, NULL}})
#define NO_FUNCTIONS(X)

static struct {
    const char *pattern; /* of the file's name, for the major and minor version */
    const symbol *symbols;
    int major;
    int minor;
    bool is_loaded;
    GMutex lock;
} libraries[] = {
    [KQ_LIBRARY_DRIVER] = {.pattern = "libcuda.so.%d",
                           .symbols = SYMBOLS(KQ_DRIVER_FUNCTIONS),
                           .major = 1},
    [KQ_LIBRARY_NVRTC] = {.pattern = "libnvrtc.so.%d",
                          .symbols = SYMBOLS(KQ_NVRTC_FUNCTIONS),
                          .major = CUDA_VERSION / 1000},
    [KQ_LIBRARY_NVRTC_BUILTINS] = {.pattern = "libnvrtc-builtins.so.%d.%d",
                                   .symbols = SYMBOLS(NO_FUNCTIONS),
                                   .major = CUDA_VERSION / 1000,
                                   .minor = CUDA_VERSION % 1000 / 10},
    [KQ_LIBRARY_BLAS] = {.pattern = "libcublasLt.so.%d",
                         .symbols = SYMBOLS(KQ_BLAS_FUNCTIONS),
                         .major = CUBLAS_VER_MAJOR},
    [KQ_LIBRARY_FFT] = {.pattern = "libcufft.so.%d",
                        .symbols = SYMBOLS(KQ_FFT_FUNCTIONS),
                        .major = CUFFT_VER_MAJOR},
    [KQ_LIBRARY_DNN] = {.pattern = "libcudnn.so.%d",
                        .symbols = SYMBOLS(KQ_DNN_FUNCTIONS),
                        .major = 9},
};

/* The first of the usual installations that has such a file, or NULL. */
static char *find_installed(const char *folder, const char *name)
{
    const char *roots[] = {g_getenv("CUDA_HOME"), g_getenv("CUDA_PATH"), "/usr/local/cuda",
                           "/usr/local/nvidia",   "/opt/cuda",           "/usr"};
    for (size_t i = 0; i < G_N_ELEMENTS(roots); i++) {
        g_autofree char *path = roots[i] ? g_build_filename(roots[i], folder, name, NULL) : NULL;
        if (path && g_file_test(path, G_FILE_TEST_EXISTS))
            return g_steal_pointer(&path);
    }
    return NULL;
}

char *kq_toolkit_includes(void)
{
    g_autofree char *header = find_installed("include", "cuda_fp16.h");
    return header ? g_path_get_dirname(header) : NULL;
}

static void *open_file(const char *name, kq_error *err)
{
    void *handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    g_autofree char *path = handle ? NULL : find_installed("lib64", name);
    if (!handle && !path)
        path = find_installed("lib", name);
    if (path)
        handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!handle)
        kq_error_set(err, KQ_ERR_UNAVAILABLE, "%s (set CUDA_HOME or LD_LIBRARY_PATH)", dlerror());
    return handle;
}

static bool load(kq_library library, kq_error *err)
{
    g_autofree char *name = g_strdup_printf(libraries[library].pattern, libraries[library].major,
                                            libraries[library].minor);
    void *handle = open_file(name, err);
    for (const symbol *next = libraries[library].symbols; handle && next->name; next++) {
        void *function = dlsym(handle, next->name);
        if (!function)
            return kq_fail(err, KQ_ERR_UNAVAILABLE, "%s is too old: it lacks %s", name, next->name);
        memcpy(next->slot, &function, sizeof function);
    }
    return handle != NULL;
}

bool kq_library_load(kq_library library, kq_error *err)
{
    g_mutex_lock(&libraries[library].lock);
    bool ok = libraries[library].is_loaded || load(library, err);
    libraries[library].is_loaded = ok;
    g_mutex_unlock(&libraries[library].lock);
    return ok;
}

static kq_code code_of(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return KQ_ERR_MEMORY;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
        return KQ_ERR_INVALID;
    default:
        return KQ_ERR_DEVICE;
    }
}

bool kq_cuda_ok(CUresult result, const char *what, kq_error *err)
{
    if (result == CUDA_SUCCESS)
        return true;
    const char *name = NULL;
    const char *text = NULL;
    nv.cuGetErrorName(result, &name);
    nv.cuGetErrorString(result, &text);
    return kq_fail(err, code_of(result), "%s: %s (%s)", what, name ? name : "unknown CUDA error",
                   text ? text : "no description");
}
