/* Writes the kernels of maps, scans and scatters, inside the skeletons of device/nodes.cuh. */
#pragma once

#include "kernels/plan/plan.h"

void kq_generate_kernel(GString *text, const kq_plan *plan, const kq_node *node);

/* Maps with equal identities have equal kernels. It is far quicker to make than their text. */
GBytes *kq_map_identity(const kq_plan *plan, const kq_node *map);

/* How the threads of a map step through its elements. */
typedef struct {
    unsigned run;     /* elements in a row that a thread folds; the length of a row decides it */
    bool in_packs;    /* each step covers KQ_GPU_PACK elements */
    unsigned packed;  /* a mask of the operands that are moved a pack at a time */
    unsigned uniform; /* and of those that have one element for a whole pack */
    unsigned scalar;  /* or for the whole map */
} kq_gait;

kq_gait kq_gait_of(const kq_plan *plan, const kq_node *node);

/* Whether a map's kernel takes the term's `number` as a parameter. They go in the terms' order. */
static inline bool kq_term_has_number(const kq_term *term)
{
    return term->kind == KQ_TERM_NUMBER || term->kind == KQ_TERM_FOLD || kq_term_is_random(term);
}
