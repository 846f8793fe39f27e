/* The broker's `status`, as the commands that show it share it. */
#pragma once

#include "tools/cli/cli.h"
#include "tools/cli/print.h"

extern const kq_column kq_queue_columns[];
extern const kq_column kq_worker_columns[];

json_t *kq_cli_fetch_status(kq_cli *cli, kq_error *err);

/* Adds the fields that only those columns use, and "job_counts" and "health" in words. */
void kq_overview_annotate(json_t *status);

/* Prints the table, or says that it is empty. */
void kq_overview_print(const kq_column *columns, const json_t *rows);

bool kq_disk_is_memory(const char *dir);

/* The room that is left for the folder; 0 if that cannot be told. */
uint64_t kq_disk_free_bytes(const char *dir);
