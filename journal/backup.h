/* Keeps a copy of a journal that opens as a data folder. */
#pragma once

#include <stdint.h>

#include "common/error.h"

typedef struct {
    uint64_t copied_files;
    uint64_t copied_bytes;
    uint64_t kept_files; /* that the copy already had */
} kq_backup_totals;

/* Brings the copy in the folder `dest` up to the last commit, beside a live broker or not. Only
 * segments that differ are copied, after a check that they are sound. If it fails or is
 * interrupted, the copy is still whole. The caller must hold a lock on `dest`. */
bool kq_backup(const char *dir, const char *dest, kq_backup_totals *totals, kq_error *err);
