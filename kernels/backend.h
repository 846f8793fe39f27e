/* The interface between device.c and the modules in cpu/ and cuda/. The first keeps models and
 * the cache of programs; a module compiles plans and runs them. */
#pragma once

#include "kernels/inspect.h"
#include "kernels/plugins.h"

/* Raise it with any change that could alter a result's bits. */
#define KQ_NUMERICS_VERSION "4"

/* The syntax of a device's description. */
#define KQ_PART_SEPARATOR "; "
#define KQ_PLUGIN_PART "plugin."

/* The start of a module's own device structure. */
typedef struct {
    const kq_plugins *plugins;
    kq_device_stats stats;
    size_t depth;
} kq_engine;

/* A model's weights and constants in the device's memory. */
typedef struct {
    uintptr_t address;
    size_t size;
    size_t constants_offset;
} kq_resident;

/* A model, made ready for one set of dimensions. */
typedef struct {
    kq_plan *plan;
    const kq_resident *resident;
    GStringChunk *reasons; /* for failures, which must outlive the program */
    void *code;            /* the module's */
    size_t bytes;          /* what it costs to keep; the module adds to this */

    const kq_observer *observer; /* of an observed plan, which is launched only once */
    int64_t step_began_us;
} kq_program;

struct kq_state {
    kq_device *device;
    size_t size;
    void *host;        /* the packed state, until a GPU takes it over */
    uintptr_t address; /* on the GPU, or 0 */
};

/* Their contracts are those of their namesakes in device.h. */
typedef struct {
    kq_engine *(*open)(const kq_device_options *options, int ordinal, GString *description,
                       kq_error *err);
    void (*close)(kq_engine *engine);
    /* `ours_too` adds the generated kernels, for which the plan must be fused. */
    bool (*check_kernels)(const kq_plan *plan, bool ours_too, kq_error *err);

    /* Sets the address, for a size and offset that are given. */
    bool (*load)(kq_engine *engine, kq_resident *resident, kq_bytes weights, kq_bytes constants,
                 kq_error *err);
    void (*unload)(kq_engine *engine, kq_resident *resident);

    bool (*compile)(kq_engine *engine, kq_program *program, kq_error *err);
    void (*discard)(kq_engine *engine, kq_program *program); /* also if compiling failed */

    bool (*start)(kq_engine *engine, kq_program *program, kq_launch *launch, kq_error *err);
    bool (*ready)(kq_engine *engine);
    bool (*finish)(kq_engine *engine, kq_error *err);

    /* These two are called only for states with an address. */
    bool (*read_states)(kq_engine *engine, kq_state *const *states, void *const *targets,
                        size_t count, kq_error *err);
    void (*free_state)(kq_engine *engine, kq_state *state);
} kq_backend;

/* The one symbol that a module exports. */
__attribute__((visibility("default"))) extern const kq_backend kq_backend_entry;

/* Loads "cpu" or "cuda" for good. KQ_ERR_UNAVAILABLE if this build lacks it. */
const kq_backend *kq_backend_load(const char *name, kq_error *err);

/* Helpers for modules (batch.c). */

/* A frame whose spaces of inputs, outputs and scratch are yet to be set. */
kq_frame kq_program_frame(const kq_program *program, size_t capacity);

/* The text for the reason of a KQ_TERM_REQUIRE. */
const char *kq_program_reason(const kq_program *program, size_t reason);

/* Copy between one job's packed bytes and its part of a frame in host memory. */
void kq_frame_unpack(const kq_frame *frame, const int *blocks, const kq_ports *ports, size_t job,
                     const void *packed);
void kq_frame_pack(const kq_frame *frame, const int *blocks, const kq_ports *ports, size_t job,
                   void *packed);

/* Serves a KQ_NODE_LOOK, given its operands in host memory (inspect.c). */
void kq_program_look(kq_program *program, const kq_node *node, const void *const *operands,
                     int64_t idle_since_us, bool has_failed);

void kq_report_out_of_memory(size_t needed_bytes, size_t available_bytes, kq_error *err);
