#include <zmq.h>

#include "kernels/device.h"
#include "tools/cli/settings.h"
#include "tools/doctor/findings.h"

#define DRIVER_FILE "/proc/driver/nvidia/version"

/* A GPU opens without these, and its description names those that loaded. */
static const struct {
    const char *library;
    const char *ops;
} optional_libraries[] = {
    {"cuBLASLt", "matrix products"},
    {"cuFFT", "Fourier transforms"},
    {"cuDNN", "convolutions"},
};

static void check_driver(json_t *findings)
{
    g_autofree char *text = NULL;
    if (g_file_get_contents(DRIVER_FILE, &text, NULL, NULL))
        kq_find(findings, "driver", KQ_FINE, NULL, "%.*s", (int)strcspn(text, "\n"), text);
    else
        kq_find(findings, "driver", KQ_WARNING, "to use a GPU, install NVIDIA's driver",
                "no NVIDIA driver shows in " DRIVER_FILE);
}

static void check_gpus(json_t *findings)
{
    kq_error err;
    int count;
    if (!kq_device_count_gpus(&count, &err))
        kq_find(findings, "gpus", KQ_PROBLEM,
                "install the driver and a kernq built with the CUDA toolkit, or pass --device cpu",
                "%s", err.message);
    else
        kq_find(findings, "gpus", count ? KQ_FINE : KQ_WARNING,
                "jobs will run on the CPU; if there is a GPU, check $CUDA_VISIBLE_DEVICES and that "
                "the container has /dev/nvidia*",
                "%d visible", count);
}

static void check_libraries(json_t *findings, const char *description)
{
    for (size_t i = 0; i < G_N_ELEMENTS(optional_libraries); i++)
        if (!strstr(description, optional_libraries[i].library))
            kq_find(findings, "libraries", KQ_WARNING,
                    "install it, and set CUDA_HOME or LD_LIBRARY_PATH; cuDNN is also needed "
                    "when kernq is built",
                    "%s did not load, so %s cannot run", optional_libraries[i].library,
                    optional_libraries[i].ops);
}

static void check_device(json_t *findings, const char *name)
{
    kq_error err;
    kq_device_options options = kq_settings_worker().device;
    options.name = name;
    bool is_gpu = !g_str_equal(name, "cpu");
    kq_device *device = kq_device_open(&options, &err);
    if (!device) {
        kq_find(findings, name, KQ_PROBLEM,
                is_gpu ? "check that nvidia-smi lists it, and that the driver and NVRTC are as new "
                         "as the CUDA toolkit that built kernq"
                       : "check the plugins, or install kernq again",
                "%s", err.message);
        return;
    }
    const char *description = kq_device_description(device);
    kq_find(findings, name, KQ_FINE, NULL, "passed its self-test with %s", description);
    if (is_gpu)
        check_libraries(findings, description);
    kq_device_close(device);
}

static void check_transport(json_t *findings)
{
    int major;
    int minor;
    int patch;
    zmq_version(&major, &minor, &patch);
    bool has_curve = zmq_has("curve");
    kq_find(findings, "libraries", has_curve ? KQ_FINE : KQ_WARNING,
            "keys need a libzmq that was built with libsodium", "ZeroMQ %d.%d.%d %s CurveZMQ",
            major, minor, patch, has_curve ? "with" : "without");
}

void kq_check_devices(json_t *findings)
{
    kq_error err;
    const char *given = kq_settings_worker().device.name;
    if (g_strcmp0(given, "cpu") != 0) {
        check_driver(findings);
        check_gpus(findings);
    }
    g_auto(GStrv) names = kq_settings_devices(&err);
    for (char **name = names; name && *name; name++)
        check_device(findings, *name);
    if (!names && err.code == KQ_ERR_INVALID)
        kq_find(findings, "device", KQ_PROBLEM, "correct the option", "%s", err.message);
    check_transport(findings);
}
