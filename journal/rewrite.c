#include "journal/rewrite.h"

#include <stdio.h>
#include <unistd.h>

#include "common/limits.h"
#include "journal/frame.h"
#include "journal/segments.h"

#define BATCH_BYTES (16 * KQ_MIB)

/* ---- Extents ---- */

GArray *kq_extents_new(void)
{
    return g_array_new(false, false, sizeof(kq_extent));
}

static kq_extent *extent_at(const GArray *extents, guint index)
{
    return &g_array_index(extents, kq_extent, index);
}

static bool join(kq_extent *first, const kq_extent *second)
{
    if (first->kind != second->kind || second->address < first->address ||
        second->address > kq_extent_end(first))
        return false;
    first->size = MAX(kq_extent_end(first), kq_extent_end(second)) - first->address;
    return true;
}

/* Events and their payloads tend to come in turns. */
void kq_extents_add(GArray *extents, kq_extent extent)
{
    enum {
        LOOK_BACK = 3
    };
    for (guint back = 1; back <= MIN(extents->len, LOOK_BACK); back++)
        if (join(extent_at(extents, extents->len - back), &extent))
            return;
    if (extent.size > 0)
        g_array_append_val(extents, extent);
}

static int compare_extents(const void *left, const void *right)
{
    const kq_extent *a = left;
    const kq_extent *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

void kq_extents_tidy(GArray *extents)
{
    guint count = 0;
    g_array_sort(extents, compare_extents);
    for (guint i = 0; i < extents->len; i++)
        if (count == 0 || !join(extent_at(extents, count - 1), extent_at(extents, i)))
            *extent_at(extents, count++) = *extent_at(extents, i);
    g_array_set_size(extents, count);
}

/* ---- Building ---- */

struct kq_builder {
    char *path;
    kq_segment *segment; /* under a draft's name */
    GArray *runs;        /* not written yet; their bytes follow each other in `bytes` */
    kq_buffer bytes;
    kq_buffer piece;
};

kq_builder *kq_builder_new(const char *folder, const kq_segment_name *name, kq_error *err)
{
    g_autofree char *path = kq_segment_path(folder, name);
    g_autofree char *draft = g_strconcat(path, ".draft", NULL);
    kq_segment_name blank = {name->first_block, name->generation};
    kq_segment *segment = kq_segment_open(draft, &blank, KQ_OPEN_CREATE, err);
    if (!segment)
        return NULL;
    kq_builder *builder = g_new(kq_builder, 1);
    *builder =
        (kq_builder){g_steal_pointer(&path), segment, g_array_new(false, false, sizeof(kq_run))};
    return builder;
}

static bool flush(kq_builder *builder, kq_error *err)
{
    kq_run *runs = (kq_run *)builder->runs->data;
    size_t count = builder->runs->len;
    for (size_t i = 0, offset = 0; i < count; offset += runs[i++].extent.size)
        runs[i].data = builder->bytes.data + offset;
    bool ok = count == 0 || kq_segment_append(builder->segment, runs, count, err);
    g_array_set_size(builder->runs, 0);
    builder->bytes.size = 0;
    return ok;
}

bool kq_builder_add(kq_builder *builder, const kq_run *run, kq_error *err)
{
    if (builder->segment->name.generation > 0)
        builder->segment->name.runs += kq_run_digest(&run->extent);
    g_array_append_vals(builder->runs, run, 1);
    kq_buffer_append(&builder->bytes, run->data, run->extent.size);
    return builder->bytes.size < BATCH_BYTES || flush(builder, err);
}

static bool add_piece(kq_builder *builder, kq_extent piece, kq_error *err)
{
    if (piece.kind == KQ_EVENT_BLOCK) {
        kq_frame_header end = kq_frame_header_of((kq_bytes){0}, kq_extent_end(&piece));
        memcpy(builder->piece.data + piece.size, &end, sizeof end);
        piece.size += sizeof end;
    }
    return kq_builder_add(builder, &(kq_run){piece, builder->piece.data}, err);
}

bool kq_builder_copy(kq_builder *builder, kq_storage *storage, kq_extent extent, kq_error *err)
{
    kq_buffer_reserve(&builder->piece, KQ_BLOCK_BYTES + sizeof(kq_frame_header));
    for (kq_address at = extent.address, end = kq_extent_end(&extent); at < end;) {
        size_t size = MIN(end - at, KQ_BLOCK_BYTES - kq_address_offset(at));
        kq_extent next;
        if (storage->read(storage, at, extent.kind, builder->piece.data, &size, err)) {
            if (size == 0)
                return kq_fail(err, KQ_ERR_CORRUPT, "a block of the journal is cut short");
            if (!add_piece(builder, (kq_extent){at, size, extent.kind}, err))
                return false;
            at += size;
        } else if (err->code == KQ_ERR_NOT_FOUND && storage->seek(storage, at + 1, &next, err)) {
            at = next.size ? next.address : end;
        } else {
            return false;
        }
    }
    return true;
}

static bool trim(const kq_segment *segment, kq_error *err)
{
    return (ftruncate(segment->file.fd, (off_t)kq_lmdb_used_bytes(&segment->file)) == 0 &&
            fsync(segment->file.fd) == 0) ||
           kq_fail_errno(err, "%s", segment->path);
}

bool kq_builder_finish(kq_builder *builder, bool ok, kq_segment_name *name, kq_error *err)
{
    g_autofree char *draft = g_strdup(builder->segment->path);
    ok = ok && flush(builder, err) && trim(builder->segment, err);
    *name = builder->segment->name;
    kq_segment_close(builder->segment);
    ok = ok && (rename(draft, builder->path) == 0 || kq_fail_errno(err, "%s", builder->path));
    kq_lmdb_remove(draft);
    g_array_unref(builder->runs);
    kq_buffer_free(&builder->bytes);
    kq_buffer_free(&builder->piece);
    g_free(builder->path);
    g_free(builder);
    return ok;
}

/* ---- Replacing segments ---- */

static bool rebuild(kq_storage *storage, const kq_segment_name *old, uint64_t end_block,
                    const GArray *kept, kq_error *err)
{
    kq_segment_name name = {old->first_block, old->generation + 1};
    kq_builder *builder = kq_builder_new(kq_segments_folder(storage), &name, err);
    if (!builder)
        return false;
    bool ok = true;
    for (guint i = 0; ok && i < kept->len; i++)
        ok = kq_address_block(extent_at(kept, i)->address) >= end_block ||
             kq_builder_copy(builder, storage, *extent_at(kept, i), err);
    return kq_builder_finish(builder, ok, &name, err) &&
           kq_segments_replace(storage, &name, end_block, err);
}

bool kq_segments_keep(kq_storage *storage, uint64_t end_block, const GArray *extents, kq_error *err)
{
    g_autoptr(GArray) spans = kq_segments_list(storage);
    return rebuild(storage, &g_array_index(spans, kq_segment_span, 0).name, end_block, extents,
                   err);
}

/* Adds what is left of the run, and says whether that is less than all. `next` is the first
 * dropped extent that may still matter. */
static bool subtract(kq_extent run, const GArray *dropped, guint *next, GArray *kept)
{
    kq_address at = run.address;
    kq_address end =
        kq_extent_end(&run) - (run.kind == KQ_EVENT_BLOCK ? sizeof(kq_frame_header) : 0);
    while (*next < dropped->len && kq_extent_end(extent_at(dropped, *next)) <= at)
        ++*next;
    for (guint i = *next; i < dropped->len && extent_at(dropped, i)->address < end; i++) {
        const kq_extent *hole = extent_at(dropped, i);
        if (hole->address > at)
            kq_extents_add(kept, (kq_extent){at, hole->address - at, run.kind});
        at = kq_extent_end(hole);
    }
    if (at < end)
        kq_extents_add(kept, (kq_extent){at, end - at, run.kind});
    return at != run.address;
}

static bool drop_from(kq_storage *storage, const kq_segment_span *span, const GArray *dropped,
                      guint next, kq_error *err)
{
    g_autoptr(GArray) kept = kq_extents_new();
    bool has_changed = false;
    kq_extent run = {kq_address_of(span->name.first_block, 0)};
    while (storage->seek(storage, kq_extent_end(&run), &run, err)) {
        if (run.size == 0 || kq_address_block(run.address) >= span->end_block)
            return !has_changed || rebuild(storage, &span->name, span->end_block, kept, err);
        has_changed |= subtract(run, dropped, &next, kept);
    }
    return false;
}

bool kq_segments_drop(kq_storage *storage, const GArray *extents, kq_error *err)
{
    g_autoptr(GArray) spans = kq_segments_list(storage);
    guint next = 0;
    for (guint i = 0; i < spans->len; i++) {
        const kq_segment_span *span = &g_array_index(spans, kq_segment_span, i);
        guint first = next;
        while (next < extents->len &&
               kq_address_block(extent_at(extents, next)->address) < span->end_block)
            next++;
        if (next > first && !drop_from(storage, span, extents, first, err))
            return false;
    }
    return true;
}
