#include "tests/support/memory_disk.h"

static bool disk_read(kq_storage *storage, kq_address address, kq_block_kind kind, void *out,
                      size_t *size, kq_error *err G_GNUC_UNUSED)
{
    const memory_disk *disk = (memory_disk *)storage;
    const kq_block *block = disk->blocks->pdata[kq_address_block(address) - KQ_FIRST_BLOCK];
    size_t offset = kq_address_offset(address);
    *size = block->kind == kind && offset < block->size ? MIN(*size, block->size - offset) : 0;
    memcpy(out, block->data + offset, *size);
    return true;
}

static bool disk_write(kq_storage *storage, kq_block *const *blocks, size_t count,
                       kq_error *err G_GNUC_UNUSED)
{
    memory_disk *disk = (memory_disk *)storage;
    for (size_t i = 0; i < count; i++) {
        kq_block *copy = g_malloc(sizeof *copy + blocks[i]->size);
        *copy = *blocks[i];
        copy->data = memcpy(copy + 1, blocks[i]->data, blocks[i]->size);
        g_assert(copy->number == KQ_FIRST_BLOCK + disk->blocks->len);
        g_ptr_array_add(disk->blocks, copy);
    }
    return true;
}

static uint64_t disk_size_bytes(kq_storage *storage)
{
    return (uint64_t)((memory_disk *)storage)->blocks->len * KQ_BLOCK_BYTES;
}

static void disk_close(kq_storage *storage G_GNUC_UNUSED)
{
}

void memory_disk_init(memory_disk *disk)
{
    disk->storage = (kq_storage){.id = 1,
                                 .read = disk_read,
                                 .write = disk_write,
                                 .size_bytes = disk_size_bytes,
                                 .close = disk_close};
    disk->blocks = g_ptr_array_new_with_free_func(g_free);
}

void memory_disk_clear(memory_disk *disk)
{
    g_ptr_array_unref(disk->blocks);
}

kq_storage *memory_disk_open(memory_disk *disk)
{
    disk->storage.end_block = KQ_FIRST_BLOCK + disk->blocks->len;
    return &disk->storage;
}
