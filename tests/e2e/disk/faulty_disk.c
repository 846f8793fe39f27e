/* Preloaded into a broker, this stands between it and the files under KERNQ_DIR.
 *
 * FAULTY_DISK_FAIL=write:N or sync:N fails the Nth such call, and creates SHADOW/0.struck.
 * FAULTY_DISK_FAIL=short:N reports nothing written for the Nth asynchronous write.
 * FAULTY_DISK_FAIL=cut:N kills the process in place of the Nth sync.
 * FAULTY_DISK_FAIL=direct:1 refuses writes with O_DIRECT, as for their alignment.
 * FAULTY_DISK_FAIL=queue:1 refuses to set up asynchronous writes, and submit:N the Nth of them.
 * FAULTY_DISK_FAIL=interrupted:N reports EINTR for the Nth that ends.
 * FAULTY_DISK_DELAY_MS slows each sync.
 * FAULTY_DISK_SHADOW names a folder that holds only what a power cut would leave: for each file
 * that was synced INODE.data, and for each folder that was synced INODE.names, with a line
 * "INODE NAME" for each entry. Without it, syncs go to the real disk. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

typedef struct {
    char text[PATH_MAX];
} path;

static path link_to(int fd)
{
    path link;
    snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", fd);
    return link;
}

static path in_shadow(ino_t inode, const char *ending)
{
    path name;
    snprintf(name.text, sizeof name.text, "%s/%lu.%s", getenv("FAULTY_DISK_SHADOW"), inode, ending);
    return name;
}

static bool is_watched(int fd)
{
    path target = {0};
    const char *dir = getenv("KERNQ_DIR");
    return dir && readlink(link_to(fd).text, target.text, sizeof target.text - 1) > 0 &&
           strncmp(target.text, dir, strlen(dir)) == 0;
}

static bool is_chosen(const char *kind, long number)
{
    char wanted[32];
    const char *setting = getenv("FAULTY_DISK_FAIL");
    snprintf(wanted, sizeof wanted, "%s:%ld", kind, number);
    if (!setting || strcmp(setting, wanted) != 0)
        return false;
    close(creat(in_shadow(0, "struck").text, 0600));
    errno = EIO;
    return true;
}

static void copy_contents(int fd, int copy)
{
    int source = open(link_to(fd).text, O_RDONLY | O_CLOEXEC);
    while (sendfile(copy, source, NULL, 1 << 30) > 0)
        continue;
    close(source);
}

/* A second link to each file keeps its inode's number from being used again. */
static void list_entries(int fd, int copy)
{
    DIR *folder = opendir(link_to(fd).text);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (entry->d_name[0] == '.' || (entry->d_type != DT_REG && entry->d_type != DT_DIR))
            continue;
        linkat(fd, entry->d_name, AT_FDCWD, in_shadow(entry->d_ino, "pin").text, 0);
        dprintf(copy, "%lu %s%s\n", entry->d_ino, entry->d_name,
                entry->d_type == DT_DIR ? "/" : "");
    }
    if (folder)
        closedir(folder);
}

static void make_durable(int fd)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return;
    pthread_mutex_lock(&lock);
    int copy = creat(in_shadow(0, "draft").text, 0600);
    (S_ISDIR(status.st_mode) ? list_entries : copy_contents)(fd, copy);
    close(copy);
    rename(in_shadow(0, "draft").text,
           in_shadow(status.st_ino, S_ISDIR(status.st_mode) ? "names" : "data").text);
    pthread_mutex_unlock(&lock);
}

static bool may_sync(void)
{
    static atomic_long count;
    long number = ++count;
    const char *delay_ms = getenv("FAULTY_DISK_DELAY_MS");
    if (delay_ms)
        usleep(1000 * strtol(delay_ms, NULL, 10));
    if (is_chosen("cut", number))
        raise(SIGKILL);
    return !is_chosen("sync", number);
}

static bool may_write(int fd)
{
    static atomic_long count;
    return !is_watched(fd) || !is_chosen("write", ++count);
}

EXPORT int fsync(int fd)
{
    if (!is_watched(fd))
        return 0;
    if (!may_sync())
        return -1;
    if (!getenv("FAULTY_DISK_SHADOW"))
        return (int)syscall(SYS_fdatasync, fd);
    make_durable(fd);
    return 0;
}

EXPORT int fdatasync(int fildes)
{
    return fsync(fildes);
}

/* Such a write makes its own bytes durable, and no others. LMDB ends each commit with one. */
static bool write_through(int fd, const void *buf, size_t n, off_t offset)
{
    struct stat status;
    if (!may_sync() || fstat(fd, &status) != 0)
        return false;
    int copy = open(in_shadow(status.st_ino, "data").text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    syscall(SYS_pwrite64, copy, buf, n, offset);
    close(copy);
    return true;
}

EXPORT ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    if ((fcntl(fd, F_GETFL) & O_DIRECT) && is_chosen("direct", 1)) {
        errno = EINVAL;
        return -1;
    }
    if (!may_write(fd) ||
        (is_watched(fd) && (fcntl(fd, F_GETFL) & O_DSYNC) && !write_through(fd, buf, n, offset)))
        return -1;
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}

EXPORT ssize_t write(int fd, const void *buf, size_t n)
{
    return may_write(fd) ? syscall(SYS_write, fd, buf, n) : -1;
}

EXPORT ssize_t writev(int fd, const struct iovec *iovec, int count)
{
    return may_write(fd) ? syscall(SYS_writev, fd, iovec, count) : -1;
}

EXPORT ssize_t pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
    return may_write(fd) ? syscall(SYS_pwritev, fd, iovec, count, offset, 0L) : -1;
}

EXPORT int io_setup(int maxevents, io_context_t *ctxp)
{
    if (is_chosen("queue", 1))
        return -ENOSYS;
    return syscall(SYS_io_setup, maxevents, ctxp) < 0 ? -errno : 0;
}

EXPORT int io_submit(io_context_t ctx, long nr, struct iocb *ios[])
{
    static atomic_long count;
    if (is_chosen("submit", ++count))
        return -EAGAIN;
    long taken = syscall(SYS_io_submit, ctx, nr, ios);
    return taken < 0 ? -errno : (int)taken;
}

EXPORT int io_getevents(io_context_t ctx_id, long min_nr, long nr, struct io_event *events,
                        struct timespec *timeout)
{
    static atomic_long count;
    long ended = syscall(SYS_io_getevents, ctx_id, min_nr, nr, events, timeout);
    for (long i = 0; i < ended; i++) {
        long number = ++count;
        if (is_chosen("short", number))
            events[i].res = 0;
        if (is_chosen("interrupted", number))
            events[i].res = -EINTR;
    }
    return ended < 0 ? -errno : (int)ended;
}
