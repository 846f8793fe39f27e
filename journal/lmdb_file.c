#include "journal/lmdb_file.h"

#include <fcntl.h>
#include <glib.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

bool kq_lmdb_check(int code, const char *action, kq_error *err)
{
    if (code == MDB_SUCCESS)
        return true;
    /* Used as it is here, LMDB gives its own codes, which are negative, only for a damaged file. */
    bool is_damage =
        (code < 0 && code != MDB_READERS_FULL && code != MDB_MAP_FULL) || code == EINVAL;
    kq_code kind = is_damage ? KQ_ERR_CORRUPT : code == ENOSPC ? KQ_ERR_FULL : KQ_ERR_IO;
    return kq_fail(err, kind, "%s: %s", action, mdb_strerror(code));
}

static _Thread_local sigjmp_buf *way_out;
static struct sigaction earlier_actions[NSIG];

static void on_assertion(MDB_env *env G_GNUC_UNUSED, const char *message G_GNUC_UNUSED)
{
    if (way_out)
        siglongjmp(*way_out, 1);
}

/* Any other fault goes to the handler from before. */
static void on_fault(int number)
{
    on_assertion(NULL, NULL);
    sigaction(number, &earlier_actions[number], NULL);
    raise(number);
}

static void *catch_faults(void *unused)
{
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    sigaction(SIGSEGV, &action, &earlier_actions[SIGSEGV]);
    sigaction(SIGBUS, &action, &earlier_actions[SIGBUS]);
    sigaction(SIGFPE, &action, &earlier_actions[SIGFPE]);
    return unused;
}

int kq_lmdb_guard(kq_lmdb_action *action, void *data)
{
    static GOnce once = G_ONCE_INIT;
    g_once(&once, catch_faults, NULL);
    sigjmp_buf here;
    volatile int code = MDB_CORRUPTED;
    if (sigsetjmp(here, 0) == 0) {
        way_out = &here;
        code = action(data);
    }
    way_out = NULL;
    return code;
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

typedef struct {
    MDB_env *env;
    const char *path;
    unsigned flags;
} opening;

static int open_file(void *data)
{
    const opening *asked = data;
    return mdb_env_open(asked->env, asked->path, asked->flags, 0600);
}

static bool open_env(kq_lmdb *file, const char *path, unsigned flags, size_t max_bytes,
                     kq_error *err)
{
    int dead_readers;
    if (!kq_lmdb_check(mdb_env_create(&file->env), "open", err) ||
        !kq_lmdb_check(mdb_env_set_mapsize(file->env, max_bytes), "open", err) ||
        !kq_lmdb_check(mdb_env_set_assert(file->env, on_assertion), "open", err) ||
        !kq_lmdb_check(kq_lmdb_guard(open_file, &(opening){file->env, path, flags}), "open", err) ||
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
#ifdef __SANITIZE_THREAD__
    max_bytes = MIN(max_bytes, (size_t)1 << 33); /* it leaves a program little address space */
#endif
    unsigned flags = MDB_NOSUBDIR | MDB_NOTLS | (mode <= KQ_OPEN_RESCUE ? MDB_RDONLY : 0);
    *file = (kq_lmdb){0};
    if ((mode == KQ_OPEN_CREATE || check_present(path, err)) &&
        open_env(file, path, flags, max_bytes, err) &&
        (mode == KQ_OPEN_RESCUE || check_length(file, err)) && open_reader(file, err))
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
