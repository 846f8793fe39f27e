/* The files are taken as one row of chunks. A block's place in its file is judged by its number. */
#include "journal/prefetch.h"

#include <fcntl.h>
#include <glib.h>
#include <unistd.h>

#include "common/limits.h"
#include "journal/segment.h"
#include "journal/segments.h"

enum {
    THREADS = 4,
    CHUNKS_AHEAD = 16,
};

#define CHUNK_BYTES (8 * KQ_MIB)
#define READ_BYTES KQ_MIB

typedef struct {
    char *path;
    uint64_t first_block;
    uint64_t first_chunk;
} file;

struct kq_prefetcher {
    GArray *files; /* in order, and then one with no path that marks the end */
    GThreadPool *pool;
    uint64_t next_chunk;
};

static const file *file_at(const kq_prefetcher *self, size_t index)
{
    return &g_array_index(self->files, file, index);
}

/* A task is its chunk's number plus 1. */
static void read_chunk(void *task, void *data)
{
    uint64_t chunk = GPOINTER_TO_SIZE(task) - 1;
    const file *holder = file_at(data, 0);
    while (holder->path && holder[1].first_chunk <= chunk)
        holder++;
    int fd = holder->path ? open(holder->path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    g_autofree void *scratch = g_malloc(READ_BYTES);
    size_t start = (chunk - holder->first_chunk) * CHUNK_BYTES;
    for (size_t done = 0; done < CHUNK_BYTES; done += READ_BYTES)
        if (pread(fd, scratch, READ_BYTES, (off_t)(start + done)) <= 0)
            break;
    close(fd);
}

static void list_files(GArray *files, kq_storage *segments)
{
    g_autoptr(GArray) spans = kq_segments_list(segments);
    uint64_t chunk = 0;
    for (size_t i = 0; i < spans->len; i++) {
        const kq_segment_span *span = &g_array_index(spans, kq_segment_span, i);
        file next = {kq_segment_path(kq_segments_folder(segments), &span->name),
                     span->name.first_block, chunk};
        g_array_append_val(files, next);
        chunk += span->size_bytes / CHUNK_BYTES + 1;
    }
    file end = {NULL, segments->end_block, chunk};
    g_array_append_val(files, end);
}

kq_prefetcher *kq_prefetcher_new(kq_storage *segments)
{
    kq_prefetcher *self = g_new0(kq_prefetcher, 1);
    self->files = g_array_new(false, false, sizeof(file));
    list_files(self->files, segments);
    self->pool = g_thread_pool_new(read_chunk, self, THREADS, true, NULL);
    return self;
}

void kq_prefetcher_free(kq_prefetcher *prefetcher)
{
    if (!prefetcher)
        return;
    g_thread_pool_free(prefetcher->pool, true, true);
    for (size_t i = 0; i < prefetcher->files->len; i++)
        g_free(file_at(prefetcher, i)->path);
    g_array_unref(prefetcher->files);
    g_free(prefetcher);
}

void kq_prefetcher_advance(kq_prefetcher *prefetcher, uint64_t block)
{
    const file *holder = file_at(prefetcher, 0);
    while (holder->path && holder[1].first_block <= block)
        holder++;
    if (!holder->path || block < holder->first_block)
        return;
    uint64_t chunks = holder[1].first_chunk - holder->first_chunk;
    uint64_t blocks = holder[1].first_block - holder->first_block;
    uint64_t chunk = holder->first_chunk + (block - holder->first_block) * chunks / blocks;
    if (prefetcher->next_chunk < chunk || prefetcher->next_chunk > chunk + CHUNKS_AHEAD)
        prefetcher->next_chunk = chunk;
    while (prefetcher->next_chunk < chunk + CHUNKS_AHEAD &&
           g_thread_pool_unprocessed(prefetcher->pool) < CHUNKS_AHEAD)
        g_thread_pool_push(prefetcher->pool, GSIZE_TO_POINTER(++prefetcher->next_chunk), NULL);
}
