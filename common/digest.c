#include "common/digest.h"

#include <glib.h>
#include <sodium.h>
#include <xxhash.h>

uint64_t kq_digest(kq_bytes bytes)
{
    return XXH3_64bits(bytes.data, bytes.size);
}

uint64_t kq_digest_seeded(kq_bytes bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

static void start_sodium(void)
{
    if (sodium_init() < 0)
        g_error("libsodium does not start");
}

kq_content_id kq_content_id_of(kq_bytes bytes)
{
    kq_content_id id;
    unsigned char hash[sizeof id.text / 2];
    start_sodium();
    crypto_generichash(hash, sizeof hash, bytes.data, bytes.size, NULL, 0);
    sodium_bin2hex(id.text, sizeof id.text, hash, sizeof hash);
    return id;
}

uint64_t kq_random_id(void)
{
    uint64_t id = 0;
    start_sodium();
    while (id == 0)
        randombytes_buf(&id, sizeof id);
    return id;
}
