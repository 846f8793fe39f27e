#include "journal/filter.h"

#include <glib.h>
#include <stdatomic.h>

#include "common/digest.h"
#include "journal/huge_pages.h"

enum {
    WORD_BITS = 21,
    BITS_PER_KEY = 5
};

/* All of a key's bits are in one word. */
struct kq_filter {
    _Atomic uint64_t words[1 << WORD_BITS];
};

/* Every look is at a random place, which small pages would make twice as slow. */
kq_filter *kq_filter_new(void)
{
    return kq_huge_pages_new(sizeof(kq_filter));
}

void kq_filter_free(kq_filter *filter)
{
    kq_huge_pages_free(filter, sizeof *filter);
}

static size_t word_of(uint64_t hash)
{
    return hash >> (64 - WORD_BITS);
}

static uint64_t bits_of(uint64_t hash)
{
    uint64_t bits = 0;
    for (int i = 0; i < BITS_PER_KEY; i++, hash >>= 6)
        bits |= (uint64_t)1 << (hash & 63);
    return bits;
}

void kq_filter_add(kq_filter *filter, kq_bytes key)
{
    uint64_t hash = kq_digest(key);
    atomic_fetch_or(&filter->words[word_of(hash)], bits_of(hash));
}

void kq_filter_add_alone(kq_filter *filter, kq_bytes key)
{
    uint64_t hash = kq_digest(key);
    _Atomic uint64_t *word = &filter->words[word_of(hash)];
    atomic_store_explicit(word, *word | bits_of(hash), memory_order_relaxed);
}

void kq_filter_prefetch(const kq_filter *filter, kq_bytes key)
{
    __builtin_prefetch(&filter->words[word_of(kq_digest(key))]);
}

bool kq_filter_may_have(const kq_filter *filter, kq_bytes key)
{
    uint64_t hash = kq_digest(key);
    return (filter->words[word_of(hash)] & bits_of(hash)) == bits_of(hash);
}
