/* A pipeline version as a player holds it, with its weights and layouts. */
#pragma once

#include <glib.h>

#include "kernels/pipeline.h"

typedef struct {
    kq_pipeline *pipeline;
    const kq_signature *signature;
    GBytes *package; /* the definition, and then the weights */
    size_t definition_bytes;
    GHashTable *variants;

    char *platform; /* on the player's device. Once it is tried, this or `obstacle` is set */
    char *obstacle;
} kq_edition;

/* An edition at one set of dimensions. */
typedef struct {
    kq_dims dims; /* first: the key of `variants` */
    kq_edition *edition;
    kq_layout *layout;
} kq_variant;

/* Copies both, which may come from anyone. */
kq_edition *kq_edition_new(kq_bytes definition, kq_bytes weights, kq_error *err);
void kq_edition_free(kq_edition *edition); /* Accepts NULL. */

kq_bytes kq_edition_weights(const kq_edition *edition);

/* Whether the device of that description, always the same one, can run it. */
bool kq_edition_try(kq_edition *edition, const char *description);

/* Checks the dimensions. The variant lasts until the edition is trimmed. */
const kq_variant *kq_edition_variant(kq_edition *edition, const kq_dims *dims, kq_error *err);
void kq_edition_trim(kq_edition *edition);

/* One job, ready to run. */
typedef struct {
    const kq_variant *variant;
    kq_bytes inputs;
    kq_bytes state; /* absent for the initial one */
    uint64_t seed;
    uint64_t timeout_ms;
} kq_trial;
