#include "journal/manifest.h"

#include <fcntl.h>
#include <jansson.h>
#include <unistd.h>

#include "common/digest.h"
#include "journal/lmdb_file.h"

#define MANIFEST_FILE "manifest.json"
#define MARK_FILE "high-water"

static bool holds_segments(const char *folder)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    const char *name = NULL;
    while (listing && (name = g_dir_read_name(listing)))
        if (g_str_has_suffix(name, ".mdb"))
            return true;
    return false;
}

static bool read_segments(kq_manifest *manifest, const json_t *list, kq_error *err)
{
    uint64_t previous = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_int_t value = json_integer_value(json_array_get(list, i));
        uint64_t first_block = value > 0 ? (uint64_t)value : 0;
        if (first_block <= previous)
            return kq_fail(err, KQ_ERR_CORRUPT, "the segments are not rising numbers");
        g_array_append_val(manifest->segments, first_block);
        previous = first_block;
    }
    return true;
}

static bool parse(kq_manifest *manifest, const char *path, kq_error *err)
{
    json_error_t problem;
    json_auto_t *root = json_load_file(path, 0, &problem);
    if (!root)
        return kq_fail(err, KQ_ERR_CORRUPT, "%s", problem.text);
    json_int_t format = json_integer_value(json_object_get(root, "format"));
    if (format > KQ_JOURNAL_FORMAT)
        return kq_fail(err, KQ_ERR_INVALID,
                       "the journal has format %lld and this kernq reads format %d; upgrade kernq",
                       format, KQ_JOURNAL_FORMAT);
    const json_t *id = json_object_get(root, "id");
    const json_t *segments = json_object_get(root, "segments");
    if (format != KQ_JOURNAL_FORMAT || !json_is_integer(id) || !json_is_array(segments))
        return kq_fail(err, KQ_ERR_CORRUPT, "expected the fields format, id and segments");
    manifest->id = (uint64_t)json_integer_value(id);
    return read_segments(manifest, segments, err);
}

bool kq_manifest_read(kq_manifest *manifest, const char *folder, kq_error *err)
{
    g_autofree char *path = g_build_filename(folder, MANIFEST_FILE, NULL);
    if (access(path, R_OK) == 0)
        return parse(manifest, path, err) || kq_fail_in(err, "%s", path);
    if (errno != ENOENT)
        return kq_fail_errno(err, "read %s", path);
    if (holds_segments(folder))
        return kq_fail(err, KQ_ERR_CORRUPT, "%s: the file is missing", path);
    return kq_fail(err, KQ_ERR_NOT_FOUND, "there is no journal in %s", folder);
}

bool kq_manifest_write(const kq_manifest *manifest, const char *folder, kq_error *err)
{
    json_t *segments = json_array();
    for (guint i = 0; i < manifest->segments->len; i++)
        json_array_append_new(segments,
                              json_integer(g_array_index(manifest->segments, json_int_t, i)));
    json_auto_t *root = json_pack("{si sI so}", "format", KQ_JOURNAL_FORMAT, "id",
                                  (json_int_t)manifest->id, "segments", segments);
    g_autofree char *text = json_dumps(root, 0);
    g_autofree char *path = g_build_filename(folder, MANIFEST_FILE, NULL);
    g_autoptr(GError) problem = NULL;
    if (!g_file_set_contents_full(path, text, -1,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0600, &problem))
        return kq_fail(err, KQ_ERR_IO, "%s", problem->message);
    return kq_sync_folder(folder, err);
}

typedef struct {
    uint64_t end_block;
    uint64_t checksum;
} mark;

static mark mark_of(uint64_t end_block)
{
    return (mark){end_block, kq_digest((kq_bytes){&end_block, sizeof end_block})};
}

int kq_mark_open(const char *folder, kq_error *err)
{
    g_autofree char *path = g_build_filename(folder, MARK_FILE, NULL);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        kq_error_set_errno(err, "open %s", path);
    return fd;
}

bool kq_mark_write(int fd, uint64_t end_block, kq_error *err)
{
    mark value = mark_of(end_block);
    return pwrite(fd, &value, sizeof value, 0) == sizeof value ||
           kq_fail_errno(err, "write " MARK_FILE);
}

/* A power cut can leave the file missing, empty or zeroed; those all mean "no mark". */
static bool read_mark(const char *path, uint64_t *end_block)
{
    mark value = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool whole = fd >= 0 && read(fd, &value, sizeof value) == sizeof value;
    if (fd >= 0)
        close(fd);
    *end_block = whole ? value.end_block : 0;
    return *end_block == 0 || value.checksum == mark_of(value.end_block).checksum;
}

bool kq_mark_read(const char *folder, uint64_t *end_block, kq_error *err)
{
    enum {
        TRIES = 3
    }; /* a read can overlap a live broker's write */
    g_autofree char *path = g_build_filename(folder, MARK_FILE, NULL);
    for (int try = 0; try < TRIES; try++)
        if (read_mark(path, end_block))
            return true;
    return kq_fail(err, KQ_ERR_CORRUPT, "%s: the checksum is wrong", path);
}
