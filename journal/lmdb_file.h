/* An LMDB file, opened the one way that kernq trusts. */
#pragma once

#include <lmdb.h>

#include "common/error.h"

typedef enum {
    KQ_OPEN_READ,
    KQ_OPEN_RESCUE, /* for reading, even if it is cut short */
    KQ_OPEN_WRITE,
    KQ_OPEN_CREATE,
} kq_open_mode;

typedef struct {
    MDB_env *env;
    MDB_dbi dbi;
    MDB_txn *reader; /* reset; renew it for each use */
    int fd;
} kq_lmdb;

/* A file that is missing, empty or cut short is KQ_ERR_CORRUPT, unless it is being created. A
 * process must not open a file twice. */
bool kq_lmdb_open(kq_lmdb *file, const char *path, kq_open_mode mode, size_t max_bytes,
                  kq_error *err);
void kq_lmdb_close(kq_lmdb *file); /* Accepts one that is zeroed or closed. */

/* Deletes the file and its lock file, if they are there. */
void kq_lmdb_remove(const char *path);

size_t kq_lmdb_used_bytes(const kq_lmdb *file);

/* Turns LMDB's return code into true or an error. */
bool kq_lmdb_check(int code, const char *action, kq_error *err);

/* LMDB trusts its file, and a damaged page can make it fault or fail an assertion. Under the guard
 * that is MDB_CORRUPTED; what the action had allocated is then lost. */
typedef int kq_lmdb_action(void *data);
int kq_lmdb_guard(kq_lmdb_action *action, void *data);
