#include "journal/deferral.h"

#include <glib.h>
#include <unistd.h>

#include "common/limits.h"
#include "journal/direct.h"

#define WORTH_DIRECT_BYTES (KQ_MIB / 4)

typedef struct {
    char *room;
    kq_bytes value;
} copy;

static _Thread_local GTree *copies; /* by their room; NULL until there is one */

static int compare_rooms(const void *one, const void *other, void *unused G_GNUC_UNUSED)
{
    return ((uintptr_t)one > (uintptr_t)other) - ((uintptr_t)one < (uintptr_t)other);
}

void kq_defer_copy(void *room, kq_bytes value)
{
    if (!copies)
        copies = g_tree_new_full(compare_rooms, NULL, NULL, g_free);
    g_tree_insert(copies, room, g_memdup2(&(copy){room, value}, sizeof(copy)));
}

void kq_drop_deferred_copies(void)
{
    g_clear_pointer(&copies, g_tree_unref);
}

static int compare_to_part(const void *room, const void *data)
{
    const struct iovec *part = data;
    bool is_inside = (uintptr_t)room - (uintptr_t)part->iov_base < part->iov_len;
    return is_inside ? 0 : compare_rooms(part->iov_base, room, NULL);
}

static const copy *copy_into(const struct iovec *part)
{
    return g_tree_search(copies, compare_to_part, part);
}

/* Adds what is to be written for the part. */
static void resolve(const struct iovec *part, GArray *pieces)
{
    const copy *deferred = copy_into(part);
    if (!deferred) {
        g_array_append_vals(pieces, part, 1);
        return;
    }
    size_t head_bytes = deferred->room - (char *)part->iov_base;
    size_t size = deferred->value.size;
    struct iovec three[] = {{part->iov_base, head_bytes},
                            {(void *)deferred->value.data, size},
                            {deferred->room + size, part->iov_len - head_bytes - size}};
    g_array_append_vals(pieces, three, G_N_ELEMENTS(three));
}

static size_t size_of(const struct iovec *parts, int count)
{
    size_t size = 0;
    for (int i = 0; i < count; i++)
        size += parts[i].iov_len;
    return size;
}

static bool write_stretch(int fd, const struct iovec *parts, int count, off_t offset)
{
    g_autoptr(GArray) pieces = g_array_new(false, false, sizeof *parts);
    for (int i = 0; i < count; i++)
        resolve(&parts[i], pieces);
    const struct iovec *all = &g_array_index(pieces, struct iovec, 0);
    size_t size = size_of(parts, count);
    if (size >= WORTH_DIRECT_BYTES) {
        bool ok = kq_write_direct(fd, all, size, offset);
        if (ok || errno != EINVAL)
            return ok;
    }
    ssize_t written = TEMP_FAILURE_RETRY(pwritev(fd, all, (int)pieces->len, offset));
    errno = written < 0 ? errno : EIO;
    return written == (ssize_t)size;
}

static bool is_value(const struct iovec *part)
{
    return copy_into(part) != NULL;
}

/* LMDB frees what it has written, and may use that memory again. */
static void forget_copies(const struct iovec *parts, int count)
{
    for (int i = 0; i < count; i++) {
        const copy *written = copy_into(&parts[i]);
        if (written)
            g_tree_remove(copies, written->room);
    }
}

/* The tree's pages are written apart from the values. So they stay in the page cache, where the
 * next commit reads them. After EINTR, LMDB asks for all the parts again. */
static ssize_t write_parts(int fd, const struct iovec *parts, int count, off_t offset)
{
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && is_value(&parts[end]) == is_value(&parts[first]))
            end++;
        if (!write_stretch(fd, parts + first, end - first, offset + (off_t)size_of(parts, first)))
            return -1;
    }
    forget_copies(parts, count);
    return (ssize_t)size_of(parts, count);
}

static bool is_deferring(void)
{
    return copies && g_tree_nnodes(copies) > 0;
}

/* A write of less than a page is what puts a commit in force. That is refused if a value has not
 * come through here, since the file would then hold something else in its place. */
ssize_t kq_lmdb_pwrite(int fd, const void *data, size_t size, off_t offset)
{
    if (!is_deferring())
        return pwrite(fd, data, size, offset);
    if (size >= KQ_PAGE_BYTES)
        return write_parts(fd, &(struct iovec){(void *)data, size}, 1, offset);
    errno = EIO;
    return -1;
}

ssize_t kq_lmdb_writev(int fd, const struct iovec *parts, int count)
{
    if (!is_deferring())
        return writev(fd, parts, count);
    off_t size = (off_t)size_of(parts, count);
    off_t end = lseek(fd, size, SEEK_CUR);
    return end < 0 ? -1 : write_parts(fd, parts, count, end - size);
}
