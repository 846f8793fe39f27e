/* How events lie in a block. A frame stands before each, and one with no event ends each run, so
 * that a shortened run shows. */
#pragma once

#include "common/digest.h"
#include "journal/storage.h"

typedef struct {
    uint32_t size;
    uint32_t checksum;
} kq_frame_header;

/* Seeded by the address, so that a sound event in the wrong place is damage too. */
static inline kq_frame_header kq_frame_header_of(kq_bytes body, kq_address address)
{
    return (kq_frame_header){(uint32_t)body.size, (uint32_t)kq_digest_seeded(body, address)};
}

/* The bytes that the frame at the start of `bytes` claims to fill. */
static inline size_t kq_framed_size(kq_bytes bytes)
{
    kq_frame_header header = {0};
    if (bytes.size >= sizeof header)
        memcpy(&header, bytes.data, sizeof header);
    return sizeof header + header.size;
}

/* NULL, with `body` set, if the frame at the start of `bytes` is sound; else what is wrong. */
static inline const char *kq_frame_open(kq_bytes bytes, kq_address address, kq_bytes *body)
{
    size_t size = kq_framed_size(bytes);
    if (size > bytes.size)
        return "it runs past the end of its block";
    *body = kq_bytes_slice(bytes, sizeof(kq_frame_header), size - sizeof(kq_frame_header));
    kq_frame_header expected = kq_frame_header_of(*body, address);
    return memcmp(bytes.data, &expected, sizeof expected) == 0 ? NULL : "the checksum is wrong";
}
