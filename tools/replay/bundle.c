/* The file is MAGIC, and then for each cue a frame and a msgpack row. */
#include "tools/replay/bundle.h"

#include <glib.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "kernels/inspect.h"

#define MAGIC "kernq bundle 1\n"

typedef struct {
    uint64_t size;
    uint64_t digest;
} frame;

typedef struct {
    FILE *file;
    kq_buffer row;
    kq_bundle_contents *contents;
} writer;

static bool count_cue(kq_bundle_contents *contents, const kq_cue *cue, kq_error *err)
{
    contents->jobs += cue->type == KQ_CUE_JOB && !cue->job.is_prelude;
    if (cue->type != KQ_CUE_VERSION)
        return true;
    kq_pipeline *pipeline = kq_pipeline_parse(cue->version.definition, err);
    if (!pipeline)
        return false;
    contents->has_kernels |= kq_pipeline_has_kernels(pipeline);
    kq_pipeline_free(pipeline);
    return true;
}

static bool put(writer *self, kq_bytes bytes, kq_error *err)
{
    self->contents->size_bytes += bytes.size;
    return fwrite(bytes.data, 1, bytes.size, self->file) == bytes.size ||
           kq_fail_errno(err, "write the bundle");
}

static bool write_cue(const kq_cue *cue, void *data, kq_error *err)
{
    writer *self = data;
    self->row.size = 0;
    kq_record_write_row(kq_cue_schema(cue->type), cue->type, cue, &self->row);
    frame header = {self->row.size, kq_digest(kq_buffer_bytes(&self->row))};
    return count_cue(self->contents, cue, err) &&
           put(self, (kq_bytes){&header, sizeof header}, err) &&
           put(self, kq_buffer_bytes(&self->row), err);
}

bool kq_bundle_write(FILE *file, kq_cue_source source, kq_bundle_contents *contents, kq_error *err)
{
    writer self = {.file = file, .contents = contents};
    *contents = (kq_bundle_contents){0};
    bool ok = put(&self, kq_text(MAGIC), err) &&
              source.give(source.data, (kq_cue_sink){write_cue, &self}, err);
    kq_buffer_free(&self.row);
    return ok;
}

typedef struct {
    FILE *file;
    uint64_t size;
    uint64_t offset;
    kq_buffer row;
    kq_unpacker unpacker;
} parser;

/* Allocates no more than the file holds, whatever it claims. */
static bool get(parser *self, uint64_t size, kq_error *err)
{
    self->row.size = 0;
    if (size > self->size - self->offset ||
        fread(kq_buffer_extend(&self->row, size), 1, size, self->file) != size)
        return kq_fail(err, KQ_ERR_INVALID, "the file is cut short");
    self->offset += size;
    return true;
}

static bool read_cue(parser *self, kq_cue *cue, kq_error *err)
{
    frame header;
    if (!get(self, sizeof header, err))
        return false;
    memcpy(&header, self->row.data, sizeof header);
    if (!get(self, header.size, err))
        return false;
    if (kq_digest(kq_buffer_bytes(&self->row)) != header.digest)
        return kq_fail(err, KQ_ERR_INVALID, "the checksum is wrong");

    uint64_t type;
    kq_list row;
    const kq_value *value = kq_unpack(&self->unpacker, kq_buffer_bytes(&self->row), err);
    if (!value || !kq_record_open_row(value, &type, &row, err))
        return false;
    if (type == 0 || type >= KQ_CUE_TYPE_END)
        return kq_fail(err, KQ_ERR_INVALID, "unknown type %" PRIu64, type);
    memset(cue, 0, sizeof *cue);
    cue->type = (kq_cue_type)type;
    cue->progress = (double)self->offset / (double)self->size;
    return kq_record_read_row(kq_cue_schema(cue->type), row, cue, err);
}

static bool read_cues(parser *self, const char *path, kq_cue_sink sink, kq_error *err)
{
    if (!get(self, strlen(MAGIC), err) || !kq_bytes_is(kq_buffer_bytes(&self->row), MAGIC))
        return kq_fail(err, KQ_ERR_INVALID, "%s is not a bundle from this `kernq export`", path);
    for (kq_cue cue = {0}; cue.type != KQ_CUE_END;) {
        uint64_t offset = self->offset;
        if (!read_cue(self, &cue, err))
            return kq_fail_in(err, "%s: the record at byte %" PRIu64, path, offset);
        if (!sink.take(&cue, sink.data, err))
            return false;
    }
    return true;
}

static bool give_cues(const void *data, kq_cue_sink sink, kq_error *err)
{
    const char *path = data;
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return kq_fail(err, KQ_ERR_INVALID,
                       "%s is not a plain file; a data folder goes after --dir", path);
    parser self = {.file = fopen(path, "re")};
    if (!self.file)
        return kq_fail_errno(err, "open %s", path);
    self.size = fstat(fileno(self.file), &status) == 0 ? status.st_size : 0;
    bool ok = read_cues(&self, path, sink, err);
    fclose(self.file);
    kq_buffer_free(&self.row);
    kq_unpacker_free(&self.unpacker);
    return ok;
}

kq_cue_source kq_bundle_source(const char *path)
{
    return (kq_cue_source){give_cues, path};
}
