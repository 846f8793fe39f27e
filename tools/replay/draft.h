/* A file that takes its name only once all of it is written. Nobody but its owner can read it. */
#pragma once

#include <stdio.h>

#include "common/error.h"

typedef struct {
    const char *path;
    char *draft_path;
    FILE *file;
} kq_draft;

bool kq_draft_open(kq_draft *draft, const char *path, kq_error *err);

/* Keeps the file if `is_whole`, and says whether it did. */
bool kq_draft_close(kq_draft *draft, bool is_whole, kq_error *err);
