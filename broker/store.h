/* The journal and the index of a data folder, the core folded from them, and the threads that
 * write them: group commits at once, checkpoints now and then. */
#pragma once

#include "broker/core.h"

typedef struct kq_store kq_store;

/* Claims the folder, recovers and begins an epoch. A damaged index is rebuilt from the journal. */
kq_store *kq_store_open(const char *dir, uint64_t segment_bytes, const kq_core_options *options,
                        kq_error *err);
void kq_store_close(kq_store *store); /* Accepts NULL. Writes nothing more. */

kq_core *kq_store_core(const kq_store *store);

/* Readable when a write has ended. Call kq_store_acknowledge then. */
int kq_store_fd(const kq_store *store);
void kq_store_acknowledge(kq_store *store);

/* Settles the writes that have ended and starts those that are due, and says when more will be.
 * After a failure nothing that the core holds back may be sent. */
bool kq_store_advance(kq_store *store, int64_t *next_us, kq_error *err);

/* Whether the disk is so far behind that no more should be read for now. */
bool kq_store_is_behind(const kq_store *store);

/* Before closing: waits until everything is durable, a checkpoint included. */
bool kq_store_flush(kq_store *store, kq_error *err);
