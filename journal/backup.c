#include "journal/backup.h"

#include "common/files.h"
#include "journal/rewrite.h"
#include "journal/segments.h"
#include "journal/survey.h"

typedef struct {
    kq_journal *journal;
    kq_storage *source;
    const char *folder;
    kq_backup_totals *totals;
    kq_buffer bytes; /* room for two runs */
    kq_error damage;
} backup;

static bool ends_alike(backup *self, kq_segment *copy, uint64_t end_block)
{
    kq_extent run;
    kq_error ignored;
    char *theirs = self->bytes.data;
    char *ours = theirs + KQ_BLOCK_BYTES;
    if (!kq_segment_last(copy, &run, &ignored) || kq_address_block(run.address) + 1 != end_block)
        return false;
    size_t size = KQ_BLOCK_BYTES;
    return self->source->read(self->source, run.address, run.kind, theirs, &size, &ignored) &&
           size == run.size &&
           kq_segment_read(copy, run.address, run.kind, ours, &size, &ignored) &&
           memcmp(theirs, ours, size) == 0;
}

static bool has_copy(backup *self, const kq_segment_name *name, uint64_t end_block)
{
    g_autofree char *path = kq_segment_path(self->folder, name);
    kq_error ignored;
    kq_segment *copy = kq_segment_open(path, name, KQ_OPEN_READ, &ignored);
    bool is_same = copy && (name->generation > 0 || ends_alike(self, copy, end_block));
    kq_segment_close(copy);
    return is_same;
}

static void note_damage(const char *description, uint64_t lost_bytes G_GNUC_UNUSED, void *data)
{
    backup *self = data;
    if (self->damage.code == KQ_OK)
        kq_error_set(&self->damage, KQ_ERR_CORRUPT,
                     "the journal is damaged, so the copy is left as it was: %s", description);
}

static bool copy_runs(backup *self, kq_builder *builder, uint64_t first_block, uint64_t end_block,
                      kq_error *err)
{
    kq_storage *source = self->source;
    kq_extent run = {kq_address_of(first_block, 0)};
    while (source->seek(source, kq_extent_end(&run), &run, err)) {
        size_t size = run.size;
        if (size == 0 || kq_address_block(run.address) >= end_block)
            return true;
        if (!source->read(source, run.address, run.kind, self->bytes.data, &size, err) ||
            !kq_builder_add(builder, &(kq_run){run, self->bytes.data}, err))
            return false;
        self->totals->copied_bytes += size;
    }
    return false;
}

static bool check_still_listed(backup *self, const kq_segment_name *name, kq_error *err)
{
    g_autoptr(GArray) spans = kq_segments_list(self->source);
    for (guint i = 0; i < spans->len; i++)
        if (kq_segment_name_equal(&g_array_index(spans, kq_segment_span, i).name, name))
            return true;
    return kq_fail(err, KQ_ERR_UNAVAILABLE,
                   "the broker prunes the journal faster than it is copied");
}

static bool copy_segment(backup *self, kq_segment_name name, uint64_t end_block, kq_error *err)
{
    if (has_copy(self, &name, end_block)) {
        self->totals->kept_files++;
        return true;
    }
    kq_survey(self->journal, name.first_block, end_block,
              &(kq_surveyor){.on_damage = note_damage, .data = self}, &(kq_survey_totals){0});
    if (self->damage.code != KQ_OK) {
        *err = self->damage;
        return false;
    }
    kq_builder *builder = kq_builder_new(self->folder, &name, err);
    if (!builder)
        return false;
    self->totals->copied_files++;
    bool ok = copy_runs(self, builder, name.first_block, end_block, err) &&
              check_still_listed(self, &name, err);
    return kq_builder_finish(builder, ok, &name, err);
}

/* Files with no manifest are what an interrupted first backup leaves. */
static bool check_destination(const backup *self, kq_error *err)
{
    kq_manifest manifest = {0};
    if (!kq_manifest_read(&manifest, self->folder, err))
        return err->code == KQ_ERR_NOT_FOUND || err->code == KQ_ERR_CORRUPT;
    g_array_unref(manifest.segments);
    return manifest.id == self->source->id ||
           kq_fail(err, KQ_ERR_CONFLICT, "%s holds a copy of another journal", self->folder);
}

static bool copy_all(backup *self, kq_error *err)
{
    g_autoptr(GArray) spans = kq_segments_list(self->source);
    g_autoptr(GArray) names = g_array_new(false, false, sizeof(kq_segment_name));
    for (guint i = 0; i < spans->len; i++) {
        const kq_segment_span *span = &g_array_index(spans, kq_segment_span, i);
        if (!copy_segment(self, span->name, MIN(span->end_block, self->source->end_block), err))
            return false;
        g_array_append_val(names, span->name);
    }
    kq_manifest manifest = {self->source->id, names};
    if (!kq_sync_folder(self->folder, err) || !kq_manifest_write(&manifest, self->folder, err))
        return false;
    kq_manifest_tidy(&manifest, self->folder);
    return kq_sync_folder(self->folder, err);
}

static bool try_backup(const char *dir, const char *folder, kq_backup_totals *totals, kq_error *err)
{
    backup self = {kq_journal_open(dir, err), .folder = folder, .totals = totals};
    if (!self.journal)
        return false;
    self.source = kq_journal_storage(self.journal);
    kq_buffer_reserve(&self.bytes, 2 * KQ_BLOCK_BYTES);
    totals->kept_files = 0;
    bool ok = check_destination(&self, err) && copy_all(&self, err);
    kq_buffer_free(&self.bytes);
    kq_journal_close(self.journal);
    return ok;
}

bool kq_backup(const char *dir, const char *dest, kq_backup_totals *totals, kq_error *err)
{
    enum {
        TRIES = 5
    };
    g_autofree char *folder = kq_journal_folder(dest);
    if (g_mkdir_with_parents(folder, 0700) != 0)
        return kq_fail_errno(err, "make %s", folder);
    bool ok = kq_sync_folder(dest, err) && try_backup(dir, folder, totals, err);
    for (int try = 1;
         !ok && try < TRIES && (err->code == KQ_ERR_UNAVAILABLE || err->code == KQ_ERR_NOT_FOUND);
         try++)
        ok = try_backup(dir, folder, totals, err);
    return ok;
}
