/* What lies outside the segments and exposes a missing or rolled-back one: their list, and a mark
 * of how far the journal has reached. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/error.h"

#define KQ_JOURNAL_FORMAT 1

typedef struct {
    uint64_t id;
    GArray *segments; /* uint64_t: each one's first block, rising */
} kq_manifest;

/* KQ_ERR_NOT_FOUND only if `folder` holds no trace of a journal. */
bool kq_manifest_read(kq_manifest *manifest, const char *folder, kq_error *err);

/* Replaces the file atomically and durably. */
bool kq_manifest_write(const kq_manifest *manifest, const char *folder, kq_error *err);

/* The mark is never synced, so it may lag. It is never ahead. */
int kq_mark_open(const char *folder, kq_error *err);
bool kq_mark_write(int fd, uint64_t end_block, kq_error *err);
bool kq_mark_read(const char *folder, uint64_t *end_block, kq_error *err);
