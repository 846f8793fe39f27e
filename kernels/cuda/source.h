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

/* How many tiles of 16 queries each warp of an attention takes. */
int kq_attention_tiles(const kq_node *node);

/* The text and the user's files as one string: equal strings give equal kernels. */
char *kq_source_identity(const kq_source *source);
