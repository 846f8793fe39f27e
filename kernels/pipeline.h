/* A checked pipeline: what one job takes and gives. Nothing here touches a device or a file. */
#pragma once

#include "common/digest.h"
#include "common/limits.h"
#include "common/tensor.h"

typedef struct kq_pipeline kq_pipeline; /* immutable once parsed */

enum {
    KQ_MAX_DIMS = 8,
    KQ_MAX_STEPS = 65536,
    KQ_MAX_ELEMENTS = INT32_MAX /* of any one tensor */
};

/* One job's variable dimensions, in the order of declaration. The unused ones are 0. */
typedef struct {
    uint32_t values[KQ_MAX_DIMS];
} kq_dims;

typedef struct {
    const char *name;
    kq_dtype dtype;
    kq_bytes fallback; /* the bytes of its `default`; absent if the input is required */
} kq_input;

typedef struct {
    const char *name;
    kq_content_id version;
    kq_content_id weights_id; /* of the package's weights, also when they are empty */
    size_t weights_bytes;
    size_t dim_count;
    size_t input_count; /* inputs, outputs and state each number at most KQ_MAX_PORTS */
    const kq_input *inputs;
    size_t state_bytes;    /* the same for all dimensions; 0 without state */
    uint64_t state_layout; /* a digest of the state's names, dtypes and shapes */
    uint64_t state_version;
    bool skips_failures; /* "on_failure": "skip" */
    bool batches;        /* false if each job must run alone */
} kq_signature;

/* Copies what it keeps. The definition may come from anyone, so all of it is checked. */
kq_pipeline *kq_pipeline_parse(kq_bytes definition, kq_error *err);
void kq_pipeline_free(kq_pipeline *pipeline); /* Accepts NULL. */
const kq_signature *kq_pipeline_signature(const kq_pipeline *pipeline);

/* Checks a job's shapes, one for each input in order, and finds its dimensions. A NULL shape
 * stands for the input's default. Called for each job, so it allocates nothing. */
bool kq_pipeline_bind(const kq_pipeline *pipeline, const kq_shape *const *shapes, kq_dims *dims,
                      kq_error *err);

/* Rounds dimensions up as the pipeline's "pad" says. A job gives the same result with these, and
 * its inputs through kq_port_pad, and then batches with jobs of other lengths. */
kq_dims kq_pipeline_padded(const kq_pipeline *pipeline, const kq_dims *dims);

/* Each dimension at its maximum. */
const kq_dims *kq_pipeline_largest(const kq_pipeline *pipeline);

typedef struct {
    const char *name; /* lives as long as the pipeline */
    kq_dtype dtype;
    kq_shape shape;
    size_t offset;
    size_t size;
} kq_port;

/* Writes a tensor of the port's dtype and rank, at least 1, filled up with zeros to its shape. */
void kq_port_pad(const kq_port *port, const kq_tensor *tensor, void *padded);

/* Tensors packed in the order of declaration, with no padding: the form in the journal. */
typedef struct {
    kq_port *ports;
    size_t count;
    size_t size;
} kq_ports;

typedef struct {
    kq_ports inputs;
    kq_ports outputs;
    kq_ports state;
} kq_layout;

/* Fails, naming the step, if the pipeline makes no sense for these dimensions. */
kq_layout *kq_pipeline_layout(const kq_pipeline *pipeline, const kq_dims *dims, kq_error *err);
void kq_layout_free(kq_layout *layout); /* Accepts NULL. */

/* Narrows a kq_device_description to the parts that can change this pipeline's bits. Equal
 * platforms give equal results. NULL, with the reason, if that device cannot run the pipeline.
 * Release with g_free. */
char *kq_pipeline_platform(const kq_pipeline *pipeline, const char *description, kq_error *err);

/* The digest that devices report for a stream's packed state. 0 for no bytes. */
uint64_t kq_state_digest(kq_bytes state);
