/* An ordered map that trails the journal and can be rebuilt from it. Changes gather in memory and
 * go to LMDB in large sorted batches, off the commit path. One thread owns it, but for
 * kq_index_write. */
#pragma once

#include "common/bytes.h"
#include "common/error.h"

typedef struct kq_index kq_index;

/* DIR/index.mdb, made if it is missing. With a NULL `dir` it lives in memory alone. */
kq_index *kq_index_open(const char *dir, kq_error *err);

/* DIR/index.mdb as it is now. Changes stay in memory, and it must not be frozen. */
kq_index *kq_index_open_readonly(const char *dir, kq_error *err);
void kq_index_close(kq_index *index); /* Accepts NULL. Unwritten changes are dropped. */

void kq_index_delete(const char *dir); /* It must be closed. */

/* Copies the value, which must have `size` bytes; false if the key is absent. */
bool kq_index_get(kq_index *index, kq_bytes key, void *value, size_t size);

/* A hint that the key will soon be looked up. */
void kq_index_expect(const kq_index *index, kq_bytes key);

/* The value, to be changed in place before the next freeze. A new one starts as zeros. */
void *kq_index_edit(kq_index *index, kq_bytes key, size_t size);
void *kq_index_put(kq_index *index, kq_bytes key, const void *value, size_t size);
void kq_index_remove(kq_index *index, kq_bytes key);

/* Visits in order up to `limit` entries that start with `prefix` and sort after `after`. Values
 * are not aligned. A visit may read and edit the index. */
typedef void kq_index_visitor(kq_bytes key, kq_bytes value, void *data);
void kq_index_scan(kq_index *index, kq_bytes prefix, kq_bytes after, size_t limit,
                   kq_index_visitor *visit, void *data);

/* A damaged entry reads as absent and makes this fail from then on. Check it before acting on
 * anything that was read. */
bool kq_index_check(const kq_index *index, kq_error *err);

size_t kq_index_change_bytes(const kq_index *index); /* of memory, since the last freeze */

/* Freezing sets the changes so far aside, still readable. Writing makes them durable, all or none,
 * and may run on another thread. Thawing then drops them from memory. */
void kq_index_freeze(kq_index *index);
bool kq_index_write(kq_index *index, kq_error *err);
void kq_index_thaw(kq_index *index);

/* Rids the file of all trace of removed entries. Copying may run on another thread. Nothing may be
 * frozen from before it until after the adopting. */
bool kq_index_copy(kq_index *index, kq_error *err);
bool kq_index_adopt_copy(kq_index *index, kq_error *err);
