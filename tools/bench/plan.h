/* From the options of `kernq bench` to what is sent and for how long. */
#pragma once

#include "kernels/package.h"
#include "tools/bench/driver.h"
#include "tools/bench/workload.h"
#include "tools/cli/options.h"

extern const kq_option kq_plan_options[];

typedef struct {
    kq_workload workload; /* for a pipeline file, only its name */
    kq_package package;
    kq_pipeline *pipeline;
    kq_traffic traffic;
    size_t job_bytes;
    kq_driver_options driver; /* without its pointers */
    kq_driver_limits warm_up;
    kq_driver_limits timed;
} kq_bench_plan;

/* `workload` is an example's name or a file. Clear the plan also after a failure. */
bool kq_bench_plan_read(kq_bench_plan *plan, const char *workload, kq_error *err);
void kq_bench_plan_clear(kq_bench_plan *plan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_bench_plan, kq_bench_plan_clear)

/* Settles what depends on the device, and generates the inputs. */
bool kq_bench_plan_finish(kq_bench_plan *plan, bool has_gpu, kq_error *err);

/* The definition of a version that does the same work. 0 is the pipeline itself. */
void kq_bench_plan_variant(const kq_bench_plan *plan, size_t number, kq_buffer *definition);
