#include "tools/cli/save.h"

#include <glib.h>
#include <inttypes.h>

#include "common/digest.h"
#include "tools/cli/npy.h"

enum {
    MAX_STEM_BYTES = 200
};

static char *file_name_for(const char *name)
{
    g_autofree char *stem = g_uri_escape_string(name, NULL, false);
    if (strlen(stem) <= MAX_STEM_BYTES)
        return g_strconcat(stem, ".npy", NULL);
    return g_strdup_printf("%.*s-%016" PRIx64 ".npy", MAX_STEM_BYTES, stem,
                           kq_digest(kq_text(name)));
}

char *kq_save_tensor(const char *dir, const char *name, const kq_tensor *tensor, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    g_autofree char *file_name = file_name_for(name);
    g_autofree char *path = g_build_filename(dir, file_name, NULL);
    if (g_mkdir_with_parents(dir, 0777) != 0) {
        kq_error_set_errno(err, "make the folder %s", dir);
        return NULL;
    }
    kq_buffer file = {0};
    kq_npy_encode(tensor, &file);
    if (!g_file_set_contents(path, file.data, (gssize)file.size, &problem))
        kq_error_set(err, KQ_ERR_IO, "%s", problem->message);
    kq_buffer_free(&file);
    return problem ? NULL : g_steal_pointer(&path);
}
