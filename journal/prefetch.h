/* Brings the journal's files into the page cache ahead of a long scan, on threads of its own. One
 * thread that faults its way through a map gets a small part of what a disk can give. */
#pragma once

#include <stdint.h>

typedef struct kq_prefetcher kq_prefetcher;

/* Only a hint, so nothing can fail. `end_block` is the journal's. */
kq_prefetcher *kq_prefetcher_new(const char *dir, uint64_t end_block);
void kq_prefetcher_free(kq_prefetcher *prefetcher); /* Accepts NULL. */

/* The scan has come to this block. */
void kq_prefetcher_advance(kq_prefetcher *prefetcher, uint64_t block);
