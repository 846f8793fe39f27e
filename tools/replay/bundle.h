/* A bundle is a file of cues: all that a replay needs, to be run somewhere else. */
#pragma once

#include <stdio.h>

#include "tools/replay/cue.h"

typedef struct {
    uint64_t jobs; /* without preludes */
    uint64_t size_bytes;
    bool has_kernels;
} kq_bundle_contents;

bool kq_bundle_write(FILE *file, kq_cue_source source, kq_bundle_contents *contents, kq_error *err);

/* The file may come from anyone. Whether its cues fit together is for the sink to check. */
kq_cue_source kq_bundle_source(const char *path);
