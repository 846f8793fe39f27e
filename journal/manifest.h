/* What lies outside the segments and exposes a missing or rolled-back one: their list, and a mark
 * of how far the journal has reached. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/error.h"

#define KQ_JOURNAL_FORMAT 1

typedef struct {
    uint64_t first_block;
    uint64_t generation; /* how often it has been rewritten */
    uint64_t runs;       /* a digest of which runs a rewritten one holds */
} kq_segment_name;

static inline bool kq_segment_name_equal(const kq_segment_name *a, const kq_segment_name *b)
{
    return a->first_block == b->first_block && a->generation == b->generation;
}

typedef struct {
    uint64_t id;
    GArray *segments; /* of kq_segment_name, rising */
} kq_manifest;

/* Leaves the manifest as it was on failure. KQ_ERR_NOT_FOUND only if `folder` holds no trace of a
 * journal. */
bool kq_manifest_read(kq_manifest *manifest, const char *folder, kq_error *err);

/* In place of a lost one: from the names of the files. False if there are none. */
bool kq_manifest_guess(kq_manifest *manifest, const char *folder);

/* Replaces the file atomically and durably. */
bool kq_manifest_write(const kq_manifest *manifest, const char *folder, kq_error *err);

/* Deletes the drafts and replaced segments that a crash left behind. */
void kq_manifest_tidy(const kq_manifest *manifest, const char *folder);

/* The mark is never synced, so it may lag. It is never ahead. */
int kq_mark_open(const char *folder, kq_error *err);
bool kq_mark_write(int fd, uint64_t end_block, kq_error *err);
bool kq_mark_read(const char *folder, uint64_t *end_block, kq_error *err);
