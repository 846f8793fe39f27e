/* What an inspection saw: a table of tensors, and findings. Each is written down at once, so a
 * crash in one step loses nothing of those before it. */
#pragma once

#include <jansson.h>

#include "common/error.h"

int kq_notes_open(kq_error *err); /* A descriptor that children inherit; -1 on failure. */

/* Takes over `fields`, which are merged into that row of the table. */
void kq_note_row(int fd, size_t row, json_t *fields);

/* `step` counts from 1. It is 0, and `op` NULL, for a finding about no step. */
void kq_note_finding(int fd, const char *kind, size_t step, const char *op, const char *format, ...)
    KQ_PRINTF(5);

/* {"steps": [...], "findings": [...]}. Closes the descriptor. */
json_t *kq_notes_collect(int fd);
