/* A pipeline file and all that it names, gathered into the form that the journal stores. */
#pragma once

#include "common/bytes.h"
#include "common/error.h"

typedef struct {
    /* Self-contained JSON text: the steps, kernel sources, the table of weights and their content
     * id. Its own content id is the pipeline's version. */
    kq_buffer definition;
    kq_buffer weights; /* only devices need these; may be empty */
} kq_package;

typedef struct {
    const char *name;          /* replaces the file's name; may be NULL */
    const char *const *dims;   /* NULL-terminated maxima such as "n=512"; may be NULL */
    const char *const *pads;   /* likewise, multiples to pad to */
    const char *const *states; /* likewise, a model's "INPUT=OUTPUT" pairs that are state */
    bool allows_tf32;
} kq_package_options;

bool kq_is_model_file(const char *path); /* ONNX and not JSON, by its name */

/* Succeeds only if kq_pipeline_parse accepts the result. */
bool kq_package_read(kq_package *package, const char *path, const kq_package_options *options,
                     kq_error *err);
void kq_package_free(kq_package *package);
