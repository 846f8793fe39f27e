/* Brings the journal's files into the page cache ahead of a long scan, on threads of its own. One
 * thread that faults its way through a map gets a small part of what a disk can give. */
#pragma once

#include "journal/storage.h"

typedef struct kq_prefetcher kq_prefetcher;

/* For the files that `segments` has now. It is only a hint, so nothing can fail. */
kq_prefetcher *kq_prefetcher_new(kq_storage *segments);
void kq_prefetcher_free(kq_prefetcher *prefetcher); /* Accepts NULL. */

/* The scan has come to this block. */
void kq_prefetcher_advance(kq_prefetcher *prefetcher, uint64_t block);
