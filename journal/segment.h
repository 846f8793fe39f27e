/* One LMDB file of the journal. Each value is a run of bytes within one block, under the key of its
 * address and kind. In a file that the broker appended, each run is a whole block and none is
 * missing. A rewritten one has gaps. */
#pragma once

#include "journal/lmdb_file.h"
#include "journal/manifest.h"
#include "journal/storage.h"

enum {
    KQ_RECENT_RUNS = 4
};

typedef struct {
    kq_extent extent;
    const void *data;
} kq_run;

typedef struct {
    kq_segment_name name;
    char *path;
    kq_lmdb file;
    MDB_cursor *cursor;
    kq_run recent_runs[KQ_RECENT_RUNS]; /* the last large ones that a read found */
    size_t found_count;
    size_t reserved_bytes; /* this and the rest are the writer's */
    size_t paved_bytes;
    uint64_t commit_count;
    size_t released_bytes;
} kq_segment;

/* Release with g_free. */
char *kq_segment_path(const char *folder, const kq_segment_name *name);

/* Creating replaces any file of that name. A rewritten file must have the runs that its name
 * records, since nothing else would show one missing. */
kq_segment *kq_segment_open(const char *path, const kq_segment_name *name, kq_open_mode mode,
                            kq_error *err);
void kq_segment_close(kq_segment *segment); /* Accepts NULL. */

/* As kq_storage's. No transaction outlasts the call, so that no reader pins pages for long. */
bool kq_segment_read(kq_segment *segment, kq_address address, kq_block_kind kind, void *out,
                     size_t *size, kq_error *err);

/* The first run that starts at `from` or later, and the last of all. Its size is 0 if there is
 * none. */
bool kq_segment_seek(kq_segment *segment, kq_address from, kq_extent *run, kq_error *err);
bool kq_segment_last(kq_segment *segment, kq_extent *run, kq_error *err);

/* One durable transaction. After KQ_ERR_FULL nothing was written, and it may be tried again. */
bool kq_segment_append(kq_segment *segment, const kq_run *runs, size_t count, kq_error *err);

/* What a run adds to the `runs` of a name. */
uint64_t kq_run_digest(const kq_extent *run);
