/* The index's LMDB file. One thread reads a snapshot of it while another writes. Every value has a
 * checksum, and damage is KQ_ERR_CORRUPT. */
#pragma once

#include "common/bytes.h"
#include "journal/lmdb_file.h"

typedef struct kq_index_file kq_index_file;

typedef struct {
    kq_bytes key;
    kq_bytes value; /* absent for a key that is removed */
} kq_entry;

/* LMDB's order, of two kq_bytes. */
int kq_compare_keys(const void *left, const void *right);

/* Creating completes a write that a crash interrupted; reading fails on one. */
kq_index_file *kq_index_file_open(const char *dir, kq_open_mode mode, kq_error *err);
void kq_index_file_close(kq_index_file *file); /* Accepts NULL. */
void kq_index_file_delete(const char *dir);

/* ---- The reader's. What they give lasts until the next refresh. ---- */

bool kq_index_file_get(kq_index_file *file, kq_entry *entry, kq_error *err);

/* Visits the entries from that key on, until `visit` gives false. */
typedef bool kq_entry_visitor(const kq_entry *entry, void *data);
bool kq_index_file_walk(kq_index_file *file, kq_bytes from, kq_entry_visitor *visit, void *data,
                        kq_error *err);

bool kq_index_file_refresh(kq_index_file *file, kq_error *err); /* sees all writes so far */

/* ---- The writer's ---- */

/* The same walk, over the latest state. */
bool kq_index_file_walk_latest(kq_index_file *file, kq_bytes from, kq_entry_visitor *visit,
                               void *data, kq_error *err);

/* Takes entries in order, and makes them durable, all or none. It may be tried again after
 * KQ_ERR_FULL. */
bool kq_index_file_write(kq_index_file *file, const kq_entry *const *entries, size_t count,
                         kq_error *err);

/* LMDB leaves removed entries in its free pages. Copying writes a file with no trace of them, and
 * adopting, on the reader's thread and with no write in between, puts that in this one's place. */
bool kq_index_file_copy(kq_index_file *file, kq_error *err);
bool kq_index_file_adopt_copy(kq_index_file *file, kq_error *err);
