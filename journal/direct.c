#include "journal/direct.h"

#include <fcntl.h>
#include <glib.h>
#include <libaio.h>
#include <unistd.h>

#include "common/limits.h"
#include "journal/huge_pages.h"

#define STAGE_BYTES (64 * KQ_MIB)
#define FIRST_CHUNK_BYTES KQ_MIB /* small, so that the disk starts soon */
#define CHUNK_BYTES (4 * KQ_MIB)
#define MAX_CHUNKS (STAGE_BYTES / FIRST_CHUNK_BYTES)

/* Each writing thread has one. The disk writes its first chunks while later ones are filled. */
typedef struct {
    char *start;
    io_context_t queue; /* NULL until it is needed, since closing one is slow */
} stage;

/* What is yet to be written, and where. */
typedef struct {
    int fd;
    off_t offset;
    const struct iovec *part;
    size_t taken_bytes; /* of that part */
} errand;

static void free_stage(void *data)
{
    g_autofree stage *old = data;
    if (old->queue)
        io_destroy(old->queue);
    kq_huge_pages_free(old->start, STAGE_BYTES);
}

static stage *own_stage(void)
{
    static GPrivate stages = G_PRIVATE_INIT(free_stage);
    stage *own = g_private_get(&stages);
    if (own)
        return own;
    own = g_new0(stage, 1);
    own->start = kq_huge_pages_new(STAGE_BYTES);
    g_private_set(&stages, own);
    return own;
}

static struct iocb take_chunk(errand *rest, char *room, size_t size)
{
    struct iocb chunk;
    io_prep_pwrite(&chunk, rest->fd, room, size, rest->offset);
    rest->offset += (off_t)size;
    for (const char *end = room + size; room < end;) {
        size_t piece_bytes = MIN((size_t)(end - room), rest->part->iov_len - rest->taken_bytes);
        room = mempcpy(room, (char *)rest->part->iov_base + rest->taken_bytes, piece_bytes);
        rest->taken_bytes += piece_bytes;
        if (rest->taken_bytes == rest->part->iov_len) {
            rest->part++;
            rest->taken_bytes = 0;
        }
    }
    return chunk;
}

/* This and the next three give 0 or an errno. `result` is the bytes written, or minus an errno. */
static int error_of(const struct iocb *chunk, long result)
{
    if (result < 0)
        return (int)-result;
    return (size_t)result == chunk->u.c.nbytes ? 0 : EIO;
}

static int write_at_once(const stage *own, errand *rest, size_t size)
{
    struct iocb chunk = take_chunk(rest, own->start, size);
    ssize_t written = TEMP_FAILURE_RETRY(pwrite(rest->fd, own->start, size, chunk.u.c.offset));
    return error_of(&chunk, written < 0 ? -errno : written);
}

static int await_chunks(const stage *own, size_t count)
{
    int error = 0;
    while (count > 0) {
        struct io_event ends[MAX_CHUNKS];
        int end_count = io_getevents(own->queue, (long)count, (long)count, ends, NULL);
        if (end_count == -EINTR)
            continue;
        if (end_count < 0)
            g_error("the disk's answer is lost: %s", g_strerror(-end_count));
        for (int i = 0; i < end_count && !error; i++)
            error = error_of(ends[i].obj, (long)ends[i].res);
        count -= end_count;
    }
    return error;
}

static int write_in_chunks(stage *own, errand *rest, size_t size)
{
    if (!own->queue && io_setup(MAX_CHUNKS, &own->queue) != 0)
        return EINVAL;
    struct iocb chunks[MAX_CHUNKS];
    size_t count = 0;
    size_t done = 0;
    while (done < size) {
        size_t chunk_bytes = MIN(size - done, MIN(done + FIRST_CHUNK_BYTES, CHUNK_BYTES));
        chunks[count] = take_chunk(rest, own->start + done, chunk_bytes);
        if (io_submit(own->queue, 1, &(struct iocb *){&chunks[count]}) != 1)
            break;
        count++;
        done += chunk_bytes;
    }
    int error = await_chunks(own, count);
    return error == 0 && done < size ? EINVAL : error;
}

bool kq_write_direct(int fd, const struct iovec *parts, size_t size, off_t offset)
{
    int flags = fcntl(fd, F_GETFL);
    if (fcntl(fd, F_SETFL, flags | O_DIRECT) != 0)
        return false;
    errand rest = {fd, offset, parts};
    int error = 0;
    for (size_t done = 0; done < size && !error; done += STAGE_BYTES)
        error = size - done <= FIRST_CHUNK_BYTES
                    ? write_at_once(own_stage(), &rest, size - done)
                    : write_in_chunks(own_stage(), &rest, MIN(size - done, STAGE_BYTES));
    if (fcntl(fd, F_SETFL, flags) != 0)
        return false;
    errno = error;
    return !error;
}
