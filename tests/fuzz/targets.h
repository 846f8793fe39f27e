/* A target for each parser of ours. libFuzzer drives them in `make fuzz`, and seeded mutations do
 * in `make test`. A target fails by crashing, leaking or breaking an assertion. */
#pragma once

#include <glib.h>

#include "common/bytes.h"

typedef struct {
    const char *name;
    void (*add_seeds)(GPtrArray *seeds);
    bool (*run)(kq_bytes input); /* says whether the parser took it */
} kq_fuzz_target;

extern const kq_fuzz_target kq_fuzz_wire, kq_fuzz_journal;
extern const kq_fuzz_target kq_fuzz_pipeline, kq_fuzz_npy, kq_fuzz_safetensors, kq_fuzz_bundle;
extern const kq_fuzz_target kq_fuzz_onnx;

#define KQ_FUZZ_TARGETS                                                                            \
    &kq_fuzz_wire, &kq_fuzz_journal, &kq_fuzz_pipeline, &kq_fuzz_npy, &kq_fuzz_safetensors,        \
        &kq_fuzz_bundle, &kq_fuzz_onnx

/* A pipeline with a dimension, a default and state. */
extern const char kq_fuzz_definition[];

/* Takes over the buffer. */
static inline void kq_fuzz_add_seed(GPtrArray *seeds, kq_buffer *seed)
{
    g_ptr_array_add(seeds, g_bytes_new_take(seed->data, seed->size));
    *seed = (kq_buffer){0};
}

/* Inputs that are a row of messages give each a 16-bit length, and so need no checksums. */
void kq_fuzz_add_piece(kq_buffer *input, kq_buffer *piece); /* empties the piece */
bool kq_fuzz_next_piece(kq_bytes *input, kq_bytes *piece);
