/* Changes to files that survive a power cut. */
#pragma once

#include "common/bytes.h"
#include "common/error.h"

/* Makes the folder's list of files durable. */
bool kq_sync_folder(const char *path, kq_error *err);

/* Gives the file these contents, all or none, for its owner alone. */
bool kq_file_replace(const char *path, kq_bytes contents, kq_error *err);
