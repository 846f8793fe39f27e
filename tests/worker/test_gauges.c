/* This program stands in for NVML: it exports the calls, and the gauges load it as their library.
 */
#include "common/clock.h"
#include "common/unpack.h"
#include "tests/support/testing.h"
#include "worker/gauges.h"

#define NVML_CALL(name, ...)                                                                       \
    __attribute__((visibility("default"))) int name(__VA_ARGS__);                                  \
    int name(__VA_ARGS__)

enum {
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6
};

static const kq_gpu_uuid present = {"GPU-01234567-0123-0123-0123-0123456789ab"};

NVML_CALL(nvmlInit_v2, void)
{
    return 0;
}

NVML_CALL(nvmlDeviceGetHandleByUUID, const char *uuid, void **gpu)
{
    *gpu = NULL;
    return g_str_equal(uuid, present.text) ? 0 : NOT_FOUND;
}

NVML_CALL(nvmlDeviceGetMemoryInfo, void *gpu G_GNUC_UNUSED, unsigned long long *total_free_used)
{
    memcpy(total_free_used, (unsigned long long[]){80, 50, 30}, 3 * sizeof *total_free_used);
    return 0;
}

NVML_CALL(nvmlDeviceGetUtilizationRates, void *gpu G_GNUC_UNUSED, unsigned *gpu_and_memory)
{
    memcpy(gpu_and_memory, (unsigned[]){97, 12}, 2 * sizeof *gpu_and_memory);
    return 0;
}

NVML_CALL(nvmlDeviceGetTemperature, void *gpu G_GNUC_UNUSED, int sensor G_GNUC_UNUSED,
          unsigned *celsius G_GNUC_UNUSED)
{
    return NOT_SUPPORTED;
}

NVML_CALL(nvmlDeviceGetPowerUsage, void *gpu G_GNUC_UNUSED, unsigned *milliwatts)
{
    *milliwatts = 350400;
    return 0;
}

TEST(the_gauges_that_a_gpu_has_are_reported)
{
    kq_gauges *gauges = kq_gauges_start(NULL, &present);
    kq_buffer packed = {0};
    for (int64_t end_us = kq_clock_us() + 30 * KQ_SECOND; !packed.size; g_usleep(KQ_MS)) {
        assert_true(kq_clock_us() < end_us);
        kq_gauges_read(gauges, &packed);
    }
    kq_gauges_stop(gauges);

    kq_unpacker unpacker = {0};
    kq_error err;
    const kq_value *figures = kq_unpack(&unpacker, kq_buffer_bytes(&packed), &err);
    assert_int_equal(kq_value_find(figures, "memory_used_bytes")->via.u64, 30);
    assert_int_equal(kq_value_find(figures, "memory_total_bytes")->via.u64, 80);
    assert_int_equal(kq_value_find(figures, "use_percent")->via.u64, 97);
    assert_int_equal(kq_value_find(figures, "watts")->via.u64, 350);
    assert_null(kq_value_find(figures, "celsius"));
    kq_unpacker_free(&unpacker);
    kq_buffer_free(&packed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_gauges_that_a_gpu_has_are_reported)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
