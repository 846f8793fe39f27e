/* Fast digests, which detect damage and differences, and content ids, which resist forgery. */
#pragma once

#include "common/bytes.h"

/* XXH3, 64 bits. */
uint64_t kq_digest(kq_bytes bytes);
uint64_t kq_digest_seeded(kq_bytes bytes, uint64_t seed);

/* BLAKE2b, 128 bits, as lower-case hexadecimal text. */
typedef struct {
    char text[33];
} kq_content_id;

kq_content_id kq_content_id_of(kq_bytes bytes);

/* From the system's generator. Never 0. */
uint64_t kq_random_id(void);
