/* Digests payloads on a thread of its own, ahead of the one that stores them, which then need not
 * read them at all. That one never waits: it digests by itself what is not ready. */
#pragma once

#include <glib.h>

#include "common/bytes.h"

typedef struct kq_digester kq_digester;

kq_digester *kq_digester_new(void);           /* NULL if no thread can be started. */
void kq_digester_free(kq_digester *digester); /* Accepts NULL. */

/* The next payloads will have these sizes, and lie in a row from the start of `memory`. This
 * replaces what was expected before. */
void kq_digester_expect(kq_digester *digester, GBytes *memory, const size_t *sizes, size_t count);
void kq_digester_forget(kq_digester *digester);

/* The payload's digest, whether it is the expected one or not. */
uint64_t kq_digester_take(kq_digester *digester, kq_bytes payload);
