#include "kernels/cuda/compiler.h"

#include <sys/stat.h>
#include <unistd.h>

#include "kernels/cuda/libraries.h"

/* X(symbol, path): the headers that generated sources include, built into this module. */
#define OUR_HEADERS(X)                                                                             \
    X(elements, "kernels/math/elements.h")                                                         \
    X(formulas, "kernels/math/formulas.h")                                                         \
    X(arithmetic, "kernels/math/arithmetic.h")                                                     \
    X(random, "kernels/math/random.h")                                                             \
    X(state_digest, "kernels/math/state_digest.h")                                                 \
    X(launch, "kernels/cuda/device/launch.h")                                                      \
    X(nodes, "kernels/cuda/device/nodes.cuh")                                                      \
    X(attention, "kernels/cuda/device/attention.cuh")                                              \
    X(audition, "kernels/cuda/device/audition.cuh")                                                \
    X(normalization, "kernels/cuda/device/normalization.cuh")                                      \
    X(transfer, "kernels/cuda/device/transfer.cuh")                                                \
    X(one_job, "kernels/cuda/device/one_job.cuh")

#define EMBED(symbol, path)                                                                        \
    __asm__(".pushsection .rodata\nkq_text_" #symbol ": .incbin \"" path "\"\n"                    \
            ".byte 0\n.popsection");                                                               \
    extern __attribute__((visibility("hidden"))) const char kq_text_##symbol[];
OUR_HEADERS(EMBED)

#define HEADER_ROW(symbol, path) {path, kq_text_##symbol},
static const struct {
    const char *name;
    const char *text;
} our_headers[] = {OUR_HEADERS(HEADER_ROW)};

char *kq_compiler_version(void)
{
    int major = 0;
    int minor = 0;
    nv.nvrtcVersion(&major, &minor);
    return g_strdup_printf("%d.%d", major, minor);
}

/* Our kernels round after each operation, as the CPU does, so that fusion changes no bits.
 * Users' kernels get the compiler's defaults and the toolkit's headers. */
static GStrv options_for(const kq_source *source, int architecture)
{
    g_autoptr(GStrvBuilder) options = g_strv_builder_new();
    g_autofree char *target = g_strdup_printf("--gpu-architecture=sm_%d", architecture);
    g_strv_builder_add_many(options, target, "--std=c++17", "--no-source-include", NULL);
    if (source->headers->len == 0) {
        g_strv_builder_add(options, "--fmad=false");
        return g_strv_builder_end(options);
    }
    g_strv_builder_add(options, "--generate-line-info");
    g_autofree char *includes = kq_toolkit_includes();
    g_autofree char *library = includes ? g_build_filename(includes, "cccl", NULL) : NULL;
    if (includes)
        g_strv_builder_add_many(options, "-I", includes, "-I", library, NULL);
    return g_strv_builder_end(options);
}

static nvrtcResult create_program(const kq_source *source, nvrtcProgram *program)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    g_autoptr(GPtrArray) texts = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(our_headers); i++) {
        g_ptr_array_add(names, (char *)our_headers[i].name);
        g_ptr_array_add(texts, (char *)our_headers[i].text);
    }
    for (size_t i = 0; i < source->headers->len; i++)
        g_ptr_array_add(i % 2 ? texts : names, source->headers->pdata[i]);
    return nv.nvrtcCreateProgram(program, source->text->str, "kernq", (int)names->len,
                                 (const char *const *)texts->pdata,
                                 (const char *const *)names->pdata);
}

static void report(nvrtcProgram program, nvrtcResult result, kq_error *err)
{
    size_t size = 0;
    nv.nvrtcGetProgramLogSize(program, &size);
    g_autofree char *log = g_malloc0(size + 1);
    nv.nvrtcGetProgramLog(program, log);
    if (result == NVRTC_ERROR_COMPILATION)
        kq_error_set(err, KQ_ERR_INVALID, "the kernel does not compile:\n%s", g_strstrip(log));
    else
        kq_error_set(err, KQ_ERR_UNAVAILABLE, "%s: %s", nv.nvrtcGetErrorString(result), log);
}

static GBytes *run_compiler(const kq_source *source, GStrv options, kq_error *err)
{
    /* NVRTC looks for this one only on the loader's path. If it is missing, NVRTC says so. */
    kq_library_load(KQ_LIBRARY_NVRTC_BUILTINS, err);
    nvrtcProgram program = NULL;
    size_t size = 0;
    nvrtcResult result = create_program(source, &program);
    if (result == NVRTC_SUCCESS)
        result = nv.nvrtcCompileProgram(program, (int)g_strv_length(options),
                                        (const char *const *)options);
    if (result == NVRTC_SUCCESS)
        result = nv.nvrtcGetCUBINSize(program, &size);
    g_autofree char *cubin = g_malloc(size);
    if (result == NVRTC_SUCCESS)
        result = nv.nvrtcGetCUBIN(program, cubin);
    if (result != NVRTC_SUCCESS)
        report(program, result, err);
    nv.nvrtcDestroyProgram(&program);
    return result == NVRTC_SUCCESS ? g_bytes_new_take(g_steal_pointer(&cubin), size) : NULL;
}

static kq_content_id key_of(const kq_source *source, GStrv options)
{
    g_autofree char *identity = kq_source_identity(source);
    g_autofree char *flags = g_strjoinv(" ", options);
    g_autofree char *version = kq_compiler_version();
    g_autoptr(GString) all = g_string_new(NULL);
    g_string_printf(all, "%s %s\n%s", version, flags, identity);
    for (size_t i = 0; i < G_N_ELEMENTS(our_headers); i++)
        g_string_append(all, our_headers[i].text);
    return kq_content_id_of((kq_bytes){all->str, all->len});
}

/* NULL if there is no folder that only this user can write to: its files are run as code. */
static char *cache_path(kq_content_id key)
{
    const char *root = g_getenv("XDG_CACHE_HOME");
    g_autofree char *folder = g_build_filename(
        root && g_path_is_absolute(root) ? root : g_get_user_cache_dir(), "kernq", "cubins", NULL);
    struct stat status;
    if (g_mkdir_with_parents(folder, S_IRWXU) != 0 || lstat(folder, &status) != 0 ||
        !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        status.st_mode & (S_IWGRP | S_IWOTH))
        return NULL;
    return g_build_filename(folder, key.text, NULL);
}

/* A file is a cubin and then this checksum, which also ties it to its name. */
static uint64_t checksum_of(kq_bytes cubin, kq_content_id key)
{
    return kq_digest_seeded(cubin, kq_digest(kq_text(key.text)));
}

static GBytes *read_cached(const char *path, kq_content_id key)
{
    g_autofree char *file = NULL;
    size_t size = 0;
    uint64_t checksum;
    if (!g_file_get_contents(path, &file, &size, NULL) || size <= sizeof checksum)
        return NULL;
    size -= sizeof checksum;
    memcpy(&checksum, file + size, sizeof checksum);
    if (checksum != checksum_of((kq_bytes){file, size}, key))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&file), size);
}

/* By a rename, so that writers may race. A failure only costs another compilation. */
static void write_cached(const char *path, kq_content_id key, GBytes *cubin)
{
    kq_bytes bytes = {g_bytes_get_data(cubin, NULL), g_bytes_get_size(cubin)};
    uint64_t checksum = checksum_of(bytes, key);
    g_autoptr(GString) file = g_string_new_len(bytes.data, (gssize)bytes.size);
    g_string_append_len(file, (const char *)&checksum, sizeof checksum);
    g_file_set_contents_full(path, file->str, (gssize)file->len,
                             G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING,
                             S_IRUSR | S_IWUSR, NULL);
}

GBytes *kq_compile(const kq_source *source, int architecture, kq_error *err)
{
    if (!kq_library_load(KQ_LIBRARY_NVRTC, err))
        return NULL;
    g_auto(GStrv) options = options_for(source, architecture);
    kq_content_id key = key_of(source, options);
    g_autofree char *path = cache_path(key);
    GBytes *cubin = path ? read_cached(path, key) : NULL;
    if (cubin)
        return cubin;
    cubin = run_compiler(source, options, err);
    if (cubin && path)
        write_cached(path, key, cubin);
    return cubin;
}
