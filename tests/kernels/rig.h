/* Runs pipelines on the device under test. JSON in these tests is written with ' for ". */
#pragma once

#include "kernels/inspect.h"
#include "kernels/package.h"
#include "tests/support/testing.h"

/* Runs the cases on the CPU and then on the GPU, or only on $KERNQ_TEST_DEVICE. */
#define run_on_each_device(cases) rig_main(cases, G_N_ELEMENTS(cases))
int rig_main(const struct CMUnitTest *cases, size_t count);

bool rig_on_gpu(void);
void rig_need_gpu(void); /* Skips the case on the CPU. */

/* These skip the case if its device is a GPU that is not there. Both have the test plugin. */
kq_device *rig_device(void); /* shared by all cases */
kq_device *rig_open_device(kq_device_options options);

/* A path relative to the build folder. Release with g_free. */
char *rig_build_path(const char *relative);

kq_pipeline *rig_parse(const char *json, kq_error *err);

typedef struct {
    kq_device *device;
    kq_package package;
    kq_pipeline *pipeline;
    kq_model *model;
    kq_dims dims;
    kq_layout *layout;
} rig;

/* Dimensions start at their maxima. */
rig *rig_new(kq_device *device, const char *format, ...) KQ_PRINTF(2);
rig *rig_from_file(kq_device *device, const char *path);
rig *rig_example(kq_device *device, const char *name);
void rig_free(rig *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(rig, rig_free)

void rig_resize(rig *self, uint32_t first_dim, uint32_t second_dim);
const float *rig_weight(const rig *self, const char *name);
void rig_launch(rig *self, kq_task *tasks, size_t count);

/* Runs `count` jobs, which must succeed, with seeds from `seed` up. Release with g_free. */
void *rig_run(rig *self, const void *inputs, size_t count, uint64_t seed);

/* A job's outputs must have the same bytes alone, step by step, and at several places in batches
 * of up to `most` jobs, whose other inputs are all NaN. */
void rig_check_batch_invariance(rig *self, const void *inputs, size_t most);

/* Evenly spread over [low, high). Release with g_free. */
float *random_floats(size_t count, double low, double high, uint32_t seed);

/* The error may be `tolerance` times the expected magnitude or 1, whichever is larger. */
void assert_close(double actual, double expected, double tolerance, const char *what);
