#include "broker/folder.h"

#include <fcntl.h>
#include <glib.h>
#include <linux/magic.h>
#include <stdint.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/files.h"

#define KEY_FILE "broker.key"

static int take_lock(const char *lock_path, const char *subject, kq_error *err)
{
    int fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    if (errno == EWOULDBLOCK)
        kq_error_set(err, KQ_ERR_CONFLICT, "another broker is already using %s", subject);
    else
        kq_error_set_errno(err, "lock %s", lock_path);
    if (fd >= 0)
        close(fd);
    return -1;
}

static bool holds_only_our_files(const char *dir)
{
    static const char *const prefixes[] = {"broker.", "index.", "journal", "reserve"};
    g_autoptr(GDir) listing = g_dir_open(dir, 0, NULL);
    const char *name = NULL;
    while (listing && (name = g_dir_read_name(listing))) {
        bool ours = false;
        for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
            ours |= g_str_has_prefix(name, prefixes[i]);
        if (!ours)
            return false;
    }
    return true;
}

/* A folder with other things in it keeps its mode; all that kernq makes there is private. */
static bool needs_closing(const char *dir, const struct stat *status)
{
    return (status->st_mode & 077) && !(status->st_mode & S_ISVTX) && holds_only_our_files(dir);
}

bool kq_folder_check_owner(const char *dir, kq_error *err)
{
    struct stat status;
    if (stat(dir, &status) != 0)
        return kq_fail_errno(err, "inspect %s", dir);
    if (status.st_uid != geteuid())
        return kq_fail(err, KQ_ERR_DENIED, "the folder %s belongs to another user", dir);
    if ((status.st_mode & 022) && !needs_closing(dir, &status))
        return kq_fail(err, KQ_ERR_DENIED,
                       "other users can write to %s; give kernq a folder of its own", dir);
    return true;
}

static bool make_private(const char *dir, kq_error *err)
{
    struct stat status;
    if (g_mkdir_with_parents(dir, 0700) != 0 || stat(dir, &status) != 0)
        return kq_fail_errno(err, "make the folder %s", dir);
    return kq_folder_check_owner(dir, err) &&
           (!needs_closing(dir, &status) || chmod(dir, 0700) == 0 ||
            kq_fail_errno(err, "make %s private", dir));
}

bool kq_folder_check_local(const char *dir, kq_error *err)
{
    static const unsigned long remote[] = {NFS_SUPER_MAGIC,       SMB_SUPER_MAGIC,
                                           0xff534d42 /* CIFS */, 0xfe534d42 /* SMB2 */,
                                           AFS_SUPER_MAGIC,       0x0bd00bd0 /* Lustre */};
    struct statfs status;
    if (statfs(dir, &status) != 0)
        return kq_fail_errno(err, "inspect %s", dir);
    for (size_t i = 0; i < G_N_ELEMENTS(remote); i++)
        if ((uint32_t)status.f_type == remote[i])
            return kq_fail(err, KQ_ERR_INVALID,
                           "%s is on a network file system, where LMDB is not safe; choose a local "
                           "folder with --dir",
                           dir);
    return true;
}

int kq_folder_claim(const char *dir, kq_error *err)
{
    g_autofree char *parent = g_build_filename(dir, "..", NULL);
    g_autofree char *lock_path = g_build_filename(dir, "broker.lock", NULL);
    bool is_new = access(dir, F_OK) != 0;
    if (!make_private(dir, err) || !kq_folder_check_local(dir, err) ||
        (is_new && !kq_sync_folder(parent, err)))
        return -1;
    return take_lock(lock_path, dir, err);
}

/* Binding deletes whatever is at the path, a live broker's socket included. */
int kq_socket_path_claim(const char *path, kq_error *err)
{
    g_autofree char *lock_path = g_strconcat(path, ".lock", NULL);
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode)) {
        kq_error_set(err, KQ_ERR_CONFLICT, "%s exists and is not a socket", path);
        return -1;
    }
    return take_lock(lock_path, path, err);
}

bool kq_folder_load_key(const char *dir, kq_credentials *credentials, bool *is_new, kq_error *err)
{
    g_autofree char *path = g_build_filename(dir, KEY_FILE, NULL);
    *is_new = access(path, F_OK) != 0;
    if (!*is_new)
        return kq_credentials_load(credentials, path, err);
    if (!kq_credentials_generate(credentials, err))
        return false;
    credentials->broker_key = credentials->public_key;
    return kq_credentials_save(credentials, path, err);
}

bool kq_folder_copy_key(const char *dir, const char *dest, kq_error *err)
{
    g_autofree char *from = g_build_filename(dir, KEY_FILE, NULL);
    g_autofree char *to = g_build_filename(dest, KEY_FILE, NULL);
    kq_credentials credentials;
    return access(from, F_OK) != 0 || (kq_credentials_load(&credentials, from, err) &&
                                       kq_credentials_save(&credentials, to, err));
}
