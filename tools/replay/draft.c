#include "tools/replay/draft.h"

#include <glib.h>
#include <sys/stat.h>
#include <unistd.h>

bool kq_draft_open(kq_draft *draft, const char *path, kq_error *err)
{
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return kq_fail(err, KQ_ERR_INVALID, "%s is there, and is not a plain file", path);
    g_autofree char *draft_path = g_strconcat(path, ".XXXXXX", NULL);
    int fd = g_mkstemp(draft_path);
    if (fd < 0)
        return kq_fail_errno(err, "create %s", path);
    *draft = (kq_draft){path, g_steal_pointer(&draft_path), fdopen(fd, "w")};
    return true;
}

bool kq_draft_close(kq_draft *draft, bool is_whole, kq_error *err)
{
    bool is_written = !ferror(draft->file);
    is_written &= fclose(draft->file) == 0;
    bool ok = is_whole && ((is_written && rename(draft->draft_path, draft->path) == 0) ||
                           kq_fail_errno(err, "write %s", draft->path));
    if (!ok)
        unlink(draft->draft_path);
    g_free(draft->draft_path);
    return ok;
}
