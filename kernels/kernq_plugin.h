/* What a shared library defines to serve a pipeline's Plugin steps. It needs only this header.
 *
 * All calls come from one thread. A reason is NULL for success, or else text that stays valid
 * while the library is loaded. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KERNQ_PLUGIN_ABI 1

typedef struct {
    const char *dtype; /* "float32", "int64", ... */
    int rank;
    int64_t shape[8];  /* for one job */
    void *data;        /* job 0's elements, row-major, in the device's memory; NULL in `plan` */
    size_t job_stride; /* bytes from one job's elements to the next job's; 0 for weights */
} kernq_plugin_tensor;

/* It and its arrays are valid during one call. */
typedef struct {
    const char *config; /* the step's "config" as JSON text, or "null" */
    const kernq_plugin_tensor *inputs;
    size_t input_count;
    const kernq_plugin_tensor *outputs; /* They start as zeros. */
    size_t output_count;

    /* The rest is 0 in `plan`. These arrays are in host memory and have an entry for each job. */
    size_t job_count; /* 1, unless the step has "batch": true */
    const uint64_t *seeds;
    const char **failures; /* Set a reason to fail that job alone. */
    void *stream;          /* on a GPU, the CUstream; its device's primary context is current */
} kernq_plugin_call;

typedef struct {
    int abi;          /* KERNQ_PLUGIN_ABI */
    const char *name; /* what steps call it: letters, digits and "_" */

    /* Checks a step for one set of shapes, and may set a context for the calls below. Returns a
     * reason. `on_gpu` tells which of `run` and `enqueue` will follow. May be NULL. */
    const char *(*plan)(const kernq_plugin_call *call, int on_gpu, void **context);
    void (*release)(void *context); /* May be NULL. */

    /* Computes the outputs on the CPU. NULL if the plugin needs a GPU. */
    void (*run)(void *context, const kernq_plugin_call *call);

    /* Puts the work on `call->stream`. Calls on different streams may overlap on the device, so
     * keep scratch memory for each stream. NULL if the plugin needs a CPU worker. */
    void (*enqueue)(void *context, const kernq_plugin_call *call);
} kernq_plugin;

__attribute__((visibility("default"))) extern const kernq_plugin kernq_plugin_entry;

#ifdef __cplusplus
}
#endif
