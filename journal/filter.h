/* A Bloom filter of fixed size. It proves most new keys absent with one look at memory, and past
 * some tens of millions of keys merely proves fewer. Any thread may use it. */
#pragma once

#include "common/bytes.h"

typedef struct kq_filter kq_filter;

kq_filter *kq_filter_new(void);
void kq_filter_free(kq_filter *filter); /* Accepts NULL. */

void kq_filter_add(kq_filter *filter, kq_bytes key);
bool kq_filter_may_have(const kq_filter *filter, kq_bytes key);

void kq_filter_add_alone(kq_filter *filter, kq_bytes key); /* quicker, if no other thread adds */
void kq_filter_prefetch(const kq_filter *filter, kq_bytes key);
