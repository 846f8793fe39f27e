/* The journal's storage on disk: append-only LMDB files in DIR/journal, each a run of blocks. */
#pragma once

#include "journal/storage.h"

/* Sees the blocks that are there now. Safe beside a live broker in another process. */
kq_storage *kq_segments_open(const char *dir, kq_error *err);

/* Starts a journal if `dir` has none. A new file is begun once one holds `segment_bytes`. The
 * caller must hold the folder's lock. */
kq_storage *kq_segments_open_writable(const char *dir, uint64_t segment_bytes, kq_error *err);
