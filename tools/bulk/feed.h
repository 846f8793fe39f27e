/* Where the jobs of a bulk submit come from: a numbered run of rows, each a part of one job. */
#pragma once

#include "tools/cli/inputs.h"

/* One job in the making. `inputs` owns all that it points to. */
typedef struct {
    kernq_job job;
    kq_cli_inputs inputs;
} kq_bulk_job;

typedef struct kq_feed kq_feed;

struct kq_feed {
    char *path;
    size_t count;
    GPtrArray *names; /* of the rows; NULL if they go by their numbers */

    bool (*fill)(const kq_feed *feed, size_t row, kq_bulk_job *draft, kq_error *err);
    char *(*locate)(const kq_feed *feed, size_t row); /* in words; for g_free */
    void (*clear)(kq_feed *feed);
};

/* The .npy and .wav files of a folder in natural order, as the input of that name. */
kq_feed *kq_feed_of_folder(const char *input, const char *path, kq_error *err);

/* The slices of a .npy file along its first axis. */
kq_feed *kq_feed_of_rows(const char *input, const char *path, kq_error *err);

/* The lines of a JSON Lines file. `declared`, the pipeline's inputs, must outlive it. */
kq_feed *kq_feed_of_lines(const char *path, const json_t *declared, kq_error *err);

void kq_feed_free(kq_feed *feed);
