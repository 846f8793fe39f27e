/* A GPU's memory, use, temperature and power, from NVML. They are read on a thread of their own,
 * since NVML can hang with its GPU and heartbeats must not. */
#pragma once

#include "common/bytes.h"

#define KQ_NVML_LIBRARY "libnvidia-ml.so.1"

/* CUDA and NVML number GPUs differently, so they are matched by this. Empty for any other device.
 */
typedef struct {
    char text[sizeof "GPU-01234567-0123-0123-0123-0123456789ab"];
} kq_gpu_uuid;

/* For a process that has already opened the device. */
kq_gpu_uuid kq_gpu_identify(const char *device_name);

typedef struct kq_gauges kq_gauges;

/* Returns at once. Without the library or the GPU there are simply never any figures. */
kq_gauges *kq_gauges_start(const char *library, const kq_gpu_uuid *uuid);
void kq_gauges_stop(kq_gauges *gauges); /* Accepts NULL. Does not wait for the thread. */

/* Appends the latest figures as a msgpack map, or nothing if there are none or they are stale. */
void kq_gauges_read(kq_gauges *gauges, kq_buffer *out);
