#include "journal/lmdb_file.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/stat.h>
#include <unistd.h>

bool kq_lmdb_check(int code, const char *action, kq_error *err)
{
    if (code == MDB_SUCCESS)
        return true;
    bool damage = code == MDB_CORRUPTED || code == MDB_INVALID || code == MDB_PAGE_NOTFOUND ||
                  code == MDB_VERSION_MISMATCH || code == MDB_NOTFOUND;
    return kq_fail(err, damage ? KQ_ERR_CORRUPT : KQ_ERR_IO, "%s: %s", action, mdb_strerror(code));
}

size_t kq_lmdb_used_bytes(const kq_lmdb *file)
{
    MDB_envinfo info;
    MDB_stat stat;
    mdb_env_info(file->env, &info);
    mdb_env_stat(file->env, &stat);
    return (info.me_last_pgno + 1) * stat.ms_psize;
}

/* LMDB would take an empty file for a new store. */
static bool check_present(const char *path, kq_error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? kq_fail(err, KQ_ERR_CORRUPT, "the file is missing")
                               : kq_fail_errno(err, "stat");
    return status.st_size > 0 || kq_fail(err, KQ_ERR_CORRUPT, "the file is empty");
}

/* LMDB would raise SIGBUS on reading past the end. */
static bool check_length(const kq_lmdb *file, kq_error *err)
{
    size_t used_bytes = kq_lmdb_used_bytes(file);
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return kq_fail_errno(err, "stat");
    if ((size_t)status.st_size >= used_bytes)
        return true;
    return kq_fail(err, KQ_ERR_CORRUPT, "the file is cut short: expected %zu bytes, found %zu",
                   used_bytes, (size_t)status.st_size);
}

static bool open_env(kq_lmdb *file, const char *path, unsigned flags, size_t max_bytes,
                     kq_error *err)
{
    int dead_readers;
    if (!kq_lmdb_check(mdb_env_create(&file->env), "open", err) ||
        !kq_lmdb_check(mdb_env_set_mapsize(file->env, max_bytes), "open", err) ||
        !kq_lmdb_check(mdb_env_open(file->env, path, flags, 0600), "open", err) ||
        !kq_lmdb_check(mdb_env_get_fd(file->env, &file->fd), "open", err) ||
        !kq_lmdb_check(mdb_reader_check(file->env, &dead_readers), "open", err))
        return false;
    return fcntl(file->fd, F_SETFD, FD_CLOEXEC) == 0 || kq_fail_errno(err, "open");
}

static bool open_reader(kq_lmdb *file, kq_error *err)
{
    if (!kq_lmdb_check(mdb_txn_begin(file->env, NULL, MDB_RDONLY, &file->reader), "read", err) ||
        !kq_lmdb_check(mdb_dbi_open(file->reader, NULL, 0, &file->dbi), "read", err))
        return false;
    mdb_txn_reset(file->reader);
    return true;
}

bool kq_lmdb_open(kq_lmdb *file, const char *path, kq_open_mode mode, size_t max_bytes,
                  kq_error *err)
{
    unsigned flags = MDB_NOSUBDIR | MDB_NOTLS | (mode == KQ_OPEN_READ ? MDB_RDONLY : 0);
    *file = (kq_lmdb){0};
    if ((mode == KQ_OPEN_CREATE || check_present(path, err)) &&
        open_env(file, path, flags, max_bytes, err) && check_length(file, err) &&
        open_reader(file, err))
        return true;
    kq_lmdb_close(file);
    return kq_fail_in(err, "%s", path);
}

void kq_lmdb_close(kq_lmdb *file)
{
    g_clear_pointer(&file->reader, mdb_txn_abort);
    g_clear_pointer(&file->env, mdb_env_close);
}

void kq_lmdb_remove(const char *path)
{
    g_autofree char *lock_path = g_strconcat(path, "-lock", NULL);
    unlink(path);
    unlink(lock_path);
}

bool kq_sync_folder(const char *path, kq_error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = (fd >= 0 && fsync(fd) == 0) || kq_fail_errno(err, "sync %s", path);
    if (fd >= 0)
        close(fd);
    return ok;
}
