#include "journal/manifest.h"

#include <fcntl.h>
#include <jansson.h>
#include <unistd.h>

#include "common/digest.h"
#include "common/files.h"

#define MANIFEST_FILE "manifest.json"
#define MARK_FILE "high-water"

/* Reads "FIRST.mdb" or "FIRST-GENERATION.mdb", and gives what follows; NULL for other names. */
static const char *parse_file_name(const char *text, kq_segment_name *name)
{
    char *rest;
    *name = (kq_segment_name){g_ascii_strtoull(text, &rest, 10)};
    if (*rest == '-')
        name->generation = g_ascii_strtoull(rest + 1, &rest, 10);
    return name->first_block && g_str_has_prefix(rest, ".mdb") ? rest + strlen(".mdb") : NULL;
}

static int compare_names(const void *left, const void *right)
{
    const kq_segment_name *a = left;
    const kq_segment_name *b = right;
    if (a->first_block != b->first_block)
        return a->first_block < b->first_block ? -1 : 1;
    return (a->generation < b->generation) - (a->generation > b->generation);
}

static GArray *list_files(const char *folder)
{
    GArray *names = g_array_new(false, false, sizeof(kq_segment_name));
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    const char *text = NULL;
    kq_segment_name name;
    while (listing && (text = g_dir_read_name(listing)))
        if (g_strcmp0(parse_file_name(text, &name), "") == 0)
            g_array_append_val(names, name);
    g_array_sort(names, compare_names);
    return names;
}

bool kq_manifest_guess(kq_manifest *manifest, const char *folder)
{
    g_autoptr(GArray) names = list_files(folder);
    const kq_segment_name *name = (const kq_segment_name *)names->data;
    for (guint i = 0; i < names->len; i++)
        if (i == 0 || name[i].first_block != name[i - 1].first_block)
            g_array_append_val(manifest->segments, name[i]);
    return names->len > 0;
}

void kq_manifest_tidy(const kq_manifest *manifest, const char *folder)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    const char *text = NULL;
    while (listing && (text = g_dir_read_name(listing))) {
        kq_segment_name name;
        const char *rest = parse_file_name(text, &name);
        g_autofree char *path = g_build_filename(folder, text, NULL);
        if (rest ? *rest == '.' ||
                       !g_array_binary_search(manifest->segments, &name, compare_names, NULL)
                 : g_str_has_prefix(text, MANIFEST_FILE "."))
            unlink(path);
    }
}

/* JSON's integers are signed. */
static json_int_t checksum_of(const kq_manifest *manifest)
{
    kq_bytes names = {manifest->segments->data, manifest->segments->len * sizeof(kq_segment_name)};
    return (json_int_t)kq_digest_seeded(names, manifest->id + KQ_JOURNAL_FORMAT);
}

static bool parse(kq_manifest *manifest, const char *path, kq_error *err)
{
    json_error_t problem;
    json_auto_t *root = json_load_file(path, 0, &problem);
    if (!root)
        return kq_fail(err, KQ_ERR_CORRUPT, "%s", problem.text);
    json_int_t format = json_integer_value(json_object_get(root, "format"));
    manifest->id = (uint64_t)json_integer_value(json_object_get(root, "id"));
    const json_t *list = json_object_get(root, "segments");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *row = json_array_get(list, i);
        kq_segment_name name = {json_integer_value(json_array_get(row, 0)),
                                json_integer_value(json_array_get(row, 1)),
                                json_integer_value(json_array_get(row, 2))};
        g_array_append_val(manifest->segments, name);
    }
    /* The checksum covers the format, so a number that is merely damaged is told from a newer one.
     */
    bool is_ours = json_integer_value(json_object_get(root, "checksum")) == checksum_of(manifest);
    if (format > KQ_JOURNAL_FORMAT && !is_ours)
        return kq_fail(err, KQ_ERR_INVALID,
                       "the journal has format %lld and this kernq reads format %d; upgrade kernq",
                       format, KQ_JOURNAL_FORMAT);
    return (is_ours && format == KQ_JOURNAL_FORMAT) ||
           kq_fail(err, KQ_ERR_CORRUPT, "the checksum is wrong");
}

bool kq_manifest_read(kq_manifest *manifest, const char *folder, kq_error *err)
{
    g_autofree char *path = g_build_filename(folder, MANIFEST_FILE, NULL);
    g_autoptr(GArray) names = g_array_new(false, false, sizeof(kq_segment_name));
    kq_manifest read = {.segments = names};
    if (access(path, R_OK) != 0) {
        if (errno != ENOENT)
            return kq_fail_errno(err, "read %s", path);
        if (kq_manifest_guess(&read, folder))
            return kq_fail(err, KQ_ERR_CORRUPT, "%s: the file is missing", path);
        return kq_fail(err, KQ_ERR_NOT_FOUND, "there is no journal in %s", folder);
    }
    if (!parse(&read, path, err))
        return kq_fail_in(err, "%s", path);
    g_clear_pointer(&manifest->segments, g_array_unref);
    *manifest = (kq_manifest){read.id, g_steal_pointer(&names)};
    return true;
}

bool kq_manifest_write(const kq_manifest *manifest, const char *folder, kq_error *err)
{
    json_t *list = json_array();
    for (guint i = 0; i < manifest->segments->len; i++) {
        const kq_segment_name *name = &g_array_index(manifest->segments, kq_segment_name, i);
        json_array_append_new(list,
                              json_pack("[III]", (json_int_t)name->first_block,
                                        (json_int_t)name->generation, (json_int_t)name->runs));
    }
    json_auto_t *root =
        json_pack("{si sI so sI}", "format", KQ_JOURNAL_FORMAT, "id", (json_int_t)manifest->id,
                  "segments", list, "checksum", checksum_of(manifest));
    g_autofree char *text = json_dumps(root, JSON_COMPACT);
    g_autofree char *path = g_build_filename(folder, MANIFEST_FILE, NULL);
    return kq_file_replace(path, kq_text(text), err);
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
           kq_fail(err, KQ_ERR_IO, "write " MARK_FILE ": %s", g_strerror(errno));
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
