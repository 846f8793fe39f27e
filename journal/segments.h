/* The journal's storage on disk: a row of segment files in DIR/journal. Only the last one grows. */
#pragma once

#include <glib.h>

#include "journal/manifest.h"
#include "journal/storage.h"

/* Sees the blocks that are there now. Safe beside a live broker in another process. */
kq_storage *kq_segments_open(const char *dir, kq_error *err);

/* The same, but for salvage: a damaged file shows only when it is read, and the end is a guess. */
kq_storage *kq_segments_open_damaged(const char *dir, kq_error *err);

/* Starts a journal if `dir` has none. A new file is begun once one holds `segment_bytes`. The
 * caller must hold the folder's lock. */
kq_storage *kq_segments_open_writable(const char *dir, uint64_t segment_bytes, kq_error *err);

/* The rest take what those gave, on any thread. */

/* DIR/journal. Release with g_free. */
char *kq_journal_folder(const char *dir);
const char *kq_segments_folder(const kq_storage *storage);

typedef struct {
    kq_segment_name name;
    uint64_t end_block; /* UINT64_MAX for the last */
    uint64_t size_bytes;
} kq_segment_span;

/* Of kq_segment_span, in order. Release with g_array_unref. */
GArray *kq_segments_list(kq_storage *storage);

/* Has the first commit from that block on begin a new file; it is rolling until then. */
void kq_segments_roll(kq_storage *storage, uint64_t block);
bool kq_segments_are_rolling(const kq_storage *storage);

/* Puts a rewritten file, which is durable under its name, in the place of those from its first
 * block up to `end_block`, and deletes them. The last file cannot be among them. */
bool kq_segments_replace(kq_storage *storage, const kq_segment_name *name, uint64_t end_block,
                         kq_error *err);
