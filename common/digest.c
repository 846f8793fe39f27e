#include "common/digest.h"

#include <glib.h>
#include <sodium.h>
#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* the same functions, on the widest vectors that the CPU has */
#endif

/* xxHash leaves the wide registers in use, which costs Intel's CPUs 200 ns at the next SSE step. */
static uint64_t settle_vectors(uint64_t digest)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroupper" : "+r"(digest));
#endif
    return digest;
}

uint64_t kq_digest(kq_bytes bytes)
{
    return settle_vectors(XXH3_64bits(bytes.data, bytes.size));
}

uint64_t kq_digest_seeded(kq_bytes bytes, uint64_t seed)
{
    return settle_vectors(XXH3_64bits_withSeed(bytes.data, bytes.size, seed));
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
