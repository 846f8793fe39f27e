#include "worker/gauges.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/pack.h"

#define GPU_PREFIX "cuda:"
#define PERIOD_US (500 * KQ_MS)
#define STALE_US (5 * KQ_SECOND)

/* The few calls of NVML that are used, so that building needs no header of it. Each gives 0 on
 * success. */
typedef struct {
    unsigned long long total_bytes;
    unsigned long long free_bytes;
    unsigned long long used_bytes;
} nvml_memory;

typedef struct {
    unsigned gpu_percent;
    unsigned memory_percent;
} nvml_use;

enum {
    NVML_DIE_SENSOR = 0
};

typedef struct {
    int (*init)(void);
    int (*find)(const char *uuid, void **gpu);
    int (*memory)(void *gpu, nvml_memory *memory);
    int (*use)(void *gpu, nvml_use *use);
    int (*temperature)(void *gpu, int sensor, unsigned *celsius);
    int (*power)(void *gpu, unsigned *milliwatts);
} nvml_calls;

/* Counted, and shared by its owner and its thread. */
struct kq_gauges {
    const char *library;
    kq_gpu_uuid uuid;
    atomic_bool is_stopped;
    GMutex lock;
    kq_buffer figures;
    int64_t read_us;
};

kq_gpu_uuid kq_gpu_identify(const char *device_name)
{
    kq_gpu_uuid uuid = {0};
    if (!g_str_has_prefix(device_name, GPU_PREFIX))
        return uuid;
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    int (*get_device)(int *, int) = cuda ? dlsym(cuda, "cuDeviceGet") : NULL;
    int (*get_uuid)(void *, int) = cuda ? dlsym(cuda, "cuDeviceGetUuid") : NULL;
    int ordinal = (int)g_ascii_strtoll(device_name + strlen(GPU_PREFIX), NULL, 10);
    int device;
    uint8_t bytes[16];
    if (!get_device || !get_uuid || get_device(&device, ordinal) || get_uuid(bytes, device))
        return uuid;
    char *end = stpcpy(uuid.text, "GPU");
    for (size_t i = 0; i < sizeof bytes; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        end += g_snprintf(end, sizeof "-ff", "%s%02x", starts_group ? "-" : "", bytes[i]);
    }
    return uuid;
}

static bool load_nvml(const char *path, nvml_calls *nvml)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    *nvml = (nvml_calls){
        .init = dlsym(library, "nvmlInit_v2"),
        .find = dlsym(library, "nvmlDeviceGetHandleByUUID"),
        .memory = dlsym(library, "nvmlDeviceGetMemoryInfo"),
        .use = dlsym(library, "nvmlDeviceGetUtilizationRates"),
        .temperature = dlsym(library, "nvmlDeviceGetTemperature"),
        .power = dlsym(library, "nvmlDeviceGetPowerUsage"),
    };
    return nvml->init && nvml->find && nvml->memory && nvml->use && nvml->temperature &&
           nvml->power && nvml->init() == 0;
}

/* Not every GPU has every gauge. */
static void pack_figures(const nvml_calls *nvml, void *gpu, kq_buffer *out)
{
    kq_collection map = kq_begin_map(out);
    nvml_memory memory;
    nvml_use use;
    unsigned reading;
    if (nvml->memory(gpu, &memory) == 0) {
        kq_pack_uint(kq_key(&map, "memory_used_bytes"), memory.used_bytes);
        kq_pack_uint(kq_key(&map, "memory_total_bytes"), memory.total_bytes);
    }
    if (nvml->use(gpu, &use) == 0)
        kq_pack_uint(kq_key(&map, "use_percent"), use.gpu_percent);
    if (nvml->temperature(gpu, NVML_DIE_SENSOR, &reading) == 0)
        kq_pack_uint(kq_key(&map, "celsius"), reading);
    if (nvml->power(gpu, &reading) == 0)
        kq_pack_uint(kq_key(&map, "watts"), reading / 1000);
}

static void publish(kq_gauges *gauges, kq_buffer figures)
{
    g_mutex_lock(&gauges->lock);
    kq_buffer_free(&gauges->figures);
    gauges->figures = figures;
    gauges->read_us = kq_clock_us();
    g_mutex_unlock(&gauges->lock);
}

static void clear(void *data)
{
    kq_gauges *gauges = data;
    kq_buffer_free(&gauges->figures);
    g_mutex_clear(&gauges->lock);
}

static void *keep_reading(void *data)
{
    kq_gauges *gauges = data;
    nvml_calls nvml;
    void *gpu;
    bool is_found = load_nvml(gauges->library, &nvml) && nvml.find(gauges->uuid.text, &gpu) == 0;
    if (!is_found)
        kq_log(KQ_WARN, "NVML cannot read %s, so its memory and use go unreported",
               gauges->uuid.text);
    while (is_found && !gauges->is_stopped) {
        kq_buffer figures = {0};
        pack_figures(&nvml, gpu, &figures);
        publish(gauges, figures);
        g_usleep(PERIOD_US);
    }
    g_atomic_rc_box_release_full(gauges, clear);
    return NULL;
}

kq_gauges *kq_gauges_start(const char *library, const kq_gpu_uuid *uuid)
{
    kq_gauges *gauges = g_atomic_rc_box_new0(kq_gauges);
    gauges->library = library;
    memcpy(gauges->uuid.text, uuid->text, sizeof uuid->text - 1);
    g_mutex_init(&gauges->lock);
    g_thread_unref(g_thread_new("kernq-gauges", keep_reading, g_atomic_rc_box_acquire(gauges)));
    return gauges;
}

void kq_gauges_stop(kq_gauges *gauges)
{
    if (!gauges)
        return;
    gauges->is_stopped = true;
    g_atomic_rc_box_release_full(gauges, clear);
}

void kq_gauges_read(kq_gauges *gauges, kq_buffer *out)
{
    g_mutex_lock(&gauges->lock);
    if (kq_clock_us() - gauges->read_us < STALE_US)
        kq_buffer_append(out, gauges->figures.data, gauges->figures.size);
    g_mutex_unlock(&gauges->lock);
}
