#include "common/files.h"

#include <fcntl.h>
#include <glib.h>
#include <unistd.h>

bool kq_sync_folder(const char *path, kq_error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = (fd >= 0 && fsync(fd) == 0) ||
              kq_fail(err, KQ_ERR_IO, "sync %s: %s", path, g_strerror(errno));
    if (fd >= 0)
        close(fd);
    return ok;
}

bool kq_file_replace(const char *path, kq_bytes contents, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_file_set_contents_full(path, contents.data, (gssize)contents.size,
                                 G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600,
                                 &problem))
        return kq_sync_folder(folder, err);
    return kq_fail(err, problem->code == G_FILE_ERROR_NOSPC ? KQ_ERR_FULL : KQ_ERR_IO, "%s",
                   problem->message);
}
