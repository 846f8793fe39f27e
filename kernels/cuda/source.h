/* The CUDA source of a node's kernel. Few things about the node's shape enter it. */
#pragma once

#include "kernels/plan/plan.h"

#define KQ_ENTRY "kq_main"

typedef struct {
    GString *text;
    GPtrArray *headers; /* a user's files: each name, then its text. Both are borrowed. */
} kq_source;

bool kq_node_has_source(const kq_node *node);
kq_source kq_source_of_node(const kq_plan *plan, const kq_node *node);
kq_source kq_source_of_transfers(void);
void kq_source_clear(kq_source *source);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_source, kq_source_clear)

/* How the threads of a map step through its elements. */
typedef struct {
    unsigned run;    /* elements in a row that a thread folds; the length of a row decides it */
    bool in_packs;   /* each step covers KQ_GPU_PACK elements */
    unsigned packed; /* a mask of the operands that are moved a pack at a time */
} kq_gait;

kq_gait kq_gait_of(const kq_plan *plan, const kq_node *node);

/* How many tiles of 16 queries each warp of an attention takes. */
int kq_attention_tiles(const kq_node *node);

/* The text and the user's files as one string: equal strings give equal kernels. */
char *kq_source_identity(const kq_source *source);

/* Whether a map's kernel takes the term's `number` as a parameter. They go in the terms' order. */
static inline bool kq_term_has_number(const kq_term *term)
{
    return term->kind == KQ_TERM_NUMBER || term->kind == KQ_TERM_FOLD || kq_term_is_random(term);
}
