/* The feeds that give one input for each job: folders and arrays. */
#include <fcntl.h>
#include <unistd.h>

#include "client/convert.h"
#include "tools/bulk/feed.h"
#include "tools/cli/npy.h"
#include "tools/cli/print.h"

typedef struct {
    kq_feed feed;
    char *input;
    GMappedFile *file; /* these two only for an array */
    kq_tensor first_row;
} column;

void kq_feed_free(kq_feed *feed)
{
    feed->clear(feed);
    g_clear_pointer(&feed->names, g_ptr_array_unref);
    g_free(feed->path);
    g_free(feed);
}

static void clear_column(kq_feed *feed)
{
    column *self = (column *)feed;
    g_clear_pointer(&self->file, g_mapped_file_unref);
    g_free(self->input);
}

static column *column_new(const char *input, const char *path)
{
    column *self = g_new(column, 1);
    *self = (column){{.path = g_strdup(path), .clear = clear_column}, .input = g_strdup(input)};
    return self;
}

/* ---- Folders ---- */

static char *locate_file(const kq_feed *feed, size_t row)
{
    return g_build_filename(feed->path, feed->names->pdata[row], NULL);
}

static bool fill_from_file(const kq_feed *feed, size_t row, kq_bulk_job *draft, kq_error *err)
{
    g_autofree char *path = locate_file(feed, row);
    return kq_cli_add_file(&draft->inputs, ((const column *)feed)->input, path, err);
}

static int compare_naturally(const void *left, const void *right)
{
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

/* Hidden files, such as those that macOS leaves, are passed over without a word. */
static GPtrArray *list_inputs(GDir *folder, const char *path)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    size_t other_count = 0;
    for (const char *name; (name = g_dir_read_name(folder));) {
        g_autofree char *lower = g_ascii_strdown(name, -1);
        if (*name == '.')
            continue;
        if (g_regex_match_simple("\\.(npy|wav|png|jpe?g)$", lower, G_REGEX_RAW, 0))
            g_ptr_array_add(names, g_strdup(name));
        else
            other_count++;
    }
    if (other_count > 0)
        kq_print_note("%s: left out %zu that are not .npy, .wav, .png or .jpg files", path,
                      other_count);
    g_ptr_array_sort(names, compare_naturally);
    return names;
}

kq_feed *kq_feed_of_folder(const char *input, const char *path, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    g_autoptr(GDir) folder = g_dir_open(path, 0, &problem);
    if (!folder) {
        kq_error_set(err, KQ_ERR_INVALID, "%s", problem->message);
        return NULL;
    }
    kq_feed *feed = &column_new(input, path)->feed;
    feed->names = list_inputs(folder, path);
    feed->count = feed->names->len;
    feed->fill = fill_from_file;
    feed->locate = locate_file;
    return feed;
}

/* ---- Arrays ---- */

static char *locate_row(const kq_feed *feed, size_t row)
{
    return g_strdup_printf("%s, row %zu", feed->path, row);
}

static bool fill_from_row(const kq_feed *feed, size_t row, kq_bulk_job *draft,
                          kq_error *err G_GNUC_UNUSED)
{
    const column *self = (const column *)feed;
    kq_tensor slice = self->first_row;
    slice.data = kq_bytes_slice(slice.data, row * slice.data.size, slice.data.size);
    kq_cli_add_input(&draft->inputs,
                     (kernq_input){self->input, .tensor = kq_client_export_tensor(&slice)});
    return true;
}

/* The mapping is private, so decoding may change it, and an array need not fit in memory. */
static bool map_array(column *self, kq_tensor *array, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    int fd = open(self->feed.path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return kq_fail_errno(err, "open");
    self->file = g_mapped_file_new_from_fd(fd, true, &problem);
    close(fd);
    if (!self->file)
        return kq_fail(err, KQ_ERR_INVALID, "%s", problem->message);
    if (!kq_npy_decode(g_mapped_file_get_contents(self->file), g_mapped_file_get_length(self->file),
                       array, err))
        return false;
    return array->shape.rank > 0 ||
           kq_fail(err, KQ_ERR_INVALID, "expected an array with rows, got a single number");
}

kq_feed *kq_feed_of_rows(const char *input, const char *path, kq_error *err)
{
    column *self = column_new(input, path);
    kq_tensor *row = &self->first_row;
    if (!map_array(self, row, err)) {
        kq_error_prefix(err, "%s", path);
        kq_feed_free(&self->feed);
        return NULL;
    }
    self->feed.count = row->shape.dims[0];
    self->feed.fill = fill_from_row;
    self->feed.locate = locate_row;
    row->data.size /= MAX(self->feed.count, 1);
    row->shape.rank--;
    memmove(row->shape.dims, row->shape.dims + 1, row->shape.rank * sizeof row->shape.dims[0]);
    return &self->feed;
}
