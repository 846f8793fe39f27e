#include "broker/reserve.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/limits.h"

#define BASE_BYTES (32 * KQ_MIB) /* for checkpoints, restarts and pruning */
#define SLACK_BYTES (8 * KQ_MIB) /* is left free, for the writes under way */
#define STEP_BYTES (8 * KQ_MIB)

struct kq_reserve {
    GMutex lock;
    int fd;
    uint64_t size_bytes;
};

static uint64_t free_bytes(const kq_reserve *reserve)
{
    struct statvfs status;
    return fstatvfs(reserve->fd, &status) == 0 ? (uint64_t)status.f_bavail * status.f_frsize : 0;
}

static void resize(kq_reserve *reserve, uint64_t size_bytes)
{
    off_t now = (off_t)reserve->size_bytes;
    if ((off_t)size_bytes > now && posix_fallocate(reserve->fd, now, (off_t)size_bytes - now) != 0)
        size_bytes = reserve->size_bytes;
    if (ftruncate(reserve->fd, (off_t)size_bytes) == 0)
        reserve->size_bytes = size_bytes;
}

uint64_t kq_reserve_adjust(kq_reserve *reserve, uint64_t owed_bytes)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reserve->lock);
    uint64_t all_bytes = reserve->size_bytes + free_bytes(reserve);
    uint64_t ours = all_bytes - MIN(all_bytes, SLACK_BYTES);
    uint64_t needed = BASE_BYTES + owed_bytes;
    uint64_t wanted = MIN(needed + needed / 4, ours);
    bool is_short = reserve->size_bytes < needed && wanted >= reserve->size_bytes + STEP_BYTES / 8;
    if (is_short || reserve->size_bytes > MIN(8 * needed, ours + SLACK_BYTES / 2))
        resize(reserve, wanted);
    return ours - MIN(ours, needed);
}

bool kq_reserve_relieve(kq_reserve *reserve, const kq_error *failure)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&reserve->lock);
    uint64_t before = reserve->size_bytes;
    if (failure->code == KQ_ERR_FULL)
        resize(reserve, before - MIN(before, MAX(STEP_BYTES, before / 4)));
    return reserve->size_bytes < before;
}

kq_reserve *kq_reserve_open(const char *dir, kq_error *err)
{
    g_autofree char *path = g_build_filename(dir, "reserve", NULL);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        kq_error_set_errno(err, "open %s", path);
        return NULL;
    }
    kq_reserve *reserve = g_new0(kq_reserve, 1);
    g_mutex_init(&reserve->lock);
    reserve->fd = fd;
    reserve->size_bytes = (uint64_t)lseek(fd, 0, SEEK_END);
    kq_reserve_adjust(reserve, reserve->size_bytes - MIN(reserve->size_bytes, BASE_BYTES));
    return reserve;
}

void kq_reserve_close(kq_reserve *reserve)
{
    if (!reserve)
        return;
    close(reserve->fd);
    g_mutex_clear(&reserve->lock);
    g_free(reserve);
}
