/* What the journal is kept in: a row of numbered blocks that only grows. */
#pragma once

#include <stdatomic.h>

#include "common/bytes.h"
#include "common/error.h"

/* Names one byte of the journal for ever: a block's number, then the offset in it. 0 is none. */
typedef uint64_t kq_address;

enum {
    KQ_BLOCK_BITS = 20,
    KQ_BLOCK_BYTES = 1 << KQ_BLOCK_BITS,
    KQ_FIRST_BLOCK = 1
};

static inline kq_address kq_address_of(uint64_t block, size_t offset)
{
    return (block << KQ_BLOCK_BITS) + offset;
}

static inline uint64_t kq_address_block(kq_address address)
{
    return address >> KQ_BLOCK_BITS;
}

static inline size_t kq_address_offset(kq_address address)
{
    return address & (KQ_BLOCK_BYTES - 1);
}

typedef enum {
    KQ_EVENT_BLOCK = 'e',
    KQ_PAYLOAD_BLOCK = 'p',
} kq_block_kind;

typedef struct {
    uint64_t number;
    kq_block_kind kind;
    size_t size;
    uint8_t *data;
} kq_block;

/* Some bytes of the journal. Only a payload's may run on from one block into the next. */
typedef struct {
    kq_address address;
    uint64_t size;
    uint64_t kind; /* a kq_block_kind */
} kq_extent;

static inline kq_address kq_extent_end(const kq_extent *extent)
{
    return extent->address + extent->size;
}

typedef struct kq_storage kq_storage;

/* One thread may write while another reads. */
struct kq_storage {
    uint64_t id;        /* tells one journal from another */
    uint64_t end_block; /* the first unused number, at the time of opening */

    atomic_bool has_gaps; /* some of it has been pruned, erased or lost */

    /* Copies up to `*size` bytes of one block from `address` on, and sets `*size` to how many
     * there were: none if the block is of the other kind. In a gap it is KQ_ERR_NOT_FOUND. */
    bool (*read)(kq_storage *storage, kq_address address, kq_block_kind kind, void *out,
                 size_t *size, kq_error *err);

    /* Finds the first run of stored bytes that starts at `from` or later; its size is 0 if there is
     * none. Only storage that can have gaps needs this. */
    bool (*seek)(kq_storage *storage, kq_address from, kq_extent *run, kq_error *err);

    /* Appends the blocks, all or none, and returns once they would survive a power cut. After
     * KQ_ERR_FULL it may be tried again; after any other failure nothing more may be written. */
    bool (*write)(kq_storage *storage, kq_block *const *blocks, size_t count, kq_error *err);

    uint64_t (*size_bytes)(kq_storage *storage);
    void (*close)(kq_storage *storage);
};
