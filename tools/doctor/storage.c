#include <fcntl.h>
#include <unistd.h>

#include "broker/folder.h"
#include "common/clock.h"
#include "common/socket.h"
#include "tools/cli/overview.h"
#include "tools/doctor/findings.h"

#define LOW_SPACE_BYTES ((uint64_t)4 << 30)
#define SLOW_FLUSH_US (5 * KQ_MS)
#define MEASURE_US KQ_SECOND

enum {
    BLOCK_BYTES = 4096,
    MAX_FLUSHES = 101
};

/* The folder, or the one in which the broker would start making it. */
static char *nearest_existing(const char *dir)
{
    char *path = g_canonicalize_filename(dir, NULL);
    while (access(path, F_OK) != 0) {
        g_autofree char *missing = path;
        path = g_path_get_dirname(missing);
    }
    return path;
}

static bool check_folder(json_t *findings, const char *dir, const char *place)
{
    kq_error err;
    g_autofree char *endpoint = kq_endpoint_of_dir(dir);
    bool exists = access(dir, F_OK) == 0;
    bool ok = kq_endpoint_path(endpoint, &err) &&
              (g_file_test(place, G_FILE_TEST_IS_DIR) ||
               kq_fail(&err, KQ_ERR_INVALID, "%s is not a folder", place)) &&
              (!exists || kq_folder_check_owner(dir, &err)) &&
              (access(place, W_OK | X_OK) == 0 || kq_fail_errno(&err, "write to %s", place));
    if (ok)
        kq_find(findings, "folder", KQ_FINE, NULL, "%s %s", dir,
                exists ? "is this user's" : "will be made by the broker");
    else
        kq_find(findings, "folder", KQ_PROBLEM,
                "choose another with --dir or $KERNQ_DIR, or run as its owner", "%s", err.message);
    return ok;
}

static void check_file_system(json_t *findings, const char *place)
{
    const char *advice = "put the data folder on a local disk";
    kq_error err;
    if (!kq_folder_check_local(place, &err))
        kq_find(findings, "file system", KQ_PROBLEM, advice, "%s", err.message);
    else if (kq_disk_is_memory(place))
        kq_find(findings, "file system", KQ_WARNING, advice,
                "it is in memory, so a reboot loses every job");
    else
        kq_find(findings, "file system", KQ_FINE, NULL, "local");

    uint64_t free_bytes = kq_disk_free_bytes(place);
    g_autofree char *size = kq_format_bytes((double)free_bytes);
    kq_find(findings, "space", free_bytes < LOW_SPACE_BYTES ? KQ_WARNING : KQ_FINE,
            "a full disk refuses new jobs; make room, or see `kernq journal prune`", "%s free",
            size);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* Appends and flushes a block at a time. Gives the median, or -1 with errno set. */
static int64_t time_flushes_us(int fd)
{
    static const char block[BLOCK_BYTES] = "kernq doctor";
    int64_t times_us[MAX_FLUSHES];
    int64_t end_us = kq_clock_us() + MEASURE_US;
    size_t count = 0;
    do {
        int64_t start_us = kq_clock_us();
        if (write(fd, block, sizeof block) < 0 || fdatasync(fd) != 0)
            return -1;
        times_us[count++] = kq_clock_us() - start_us;
    } while (count < MAX_FLUSHES && kq_clock_us() < end_us);
    qsort(times_us, count, sizeof *times_us, compare_times);
    return times_us[count / 2];
}

static void check_flush(json_t *findings, const char *place)
{
    g_autofree char *path = g_build_filename(place, ".kernq-doctor-XXXXXX", NULL);
    int fd = g_mkstemp(path);
    int64_t median_us = fd >= 0 && unlink(path) == 0 ? time_flushes_us(fd) : -1;
    if (median_us < 0)
        kq_find(findings, "fsync", KQ_PROBLEM, "check the disk and its free space", "write %s: %s",
                path, g_strerror(errno));
    else
        kq_find(findings, "fsync", median_us > SLOW_FLUSH_US ? KQ_WARNING : KQ_FINE,
                "a lone job waits for at least two of these; use an SSD, or keep many in flight",
                "%.2f ms for 4 KiB (median)", (double)median_us / KQ_MS);
    if (fd >= 0)
        close(fd);
}

void kq_check_storage(json_t *findings, const char *dir)
{
    g_autofree char *place = nearest_existing(dir);
    if (!check_folder(findings, dir, place))
        return;
    check_file_system(findings, place);
    check_flush(findings, place);
}
