/* The inside of a journal: its newest blocks, in memory. */
#pragma once

#include "journal/digester.h"
#include "journal/journal.h"

/* A block in memory. Its data follows it, unless it is borrowed. */
typedef struct {
    kq_block block;
    GBytes *lender;
    size_t weight; /* the bytes that dropping it would free */
} kq_page;

/* Memory that payloads are being borrowed from. */
typedef struct {
    GBytes *memory; /* NULL if there is none */
    kq_bytes rest;  /* after the last payload */
    kq_page *page;  /* that the last payload ends in; NULL before the first */
} kq_offer;

struct kq_journal {
    kq_storage *storage;
    uint64_t end;
    uint64_t sealed_end;
    uint64_t durable_end;
    kq_commit *last_commit; /* until it is freed */
    size_t sealed_bytes;    /* of the commits that are not settled */

    GPtrArray *recent; /* the pages just before `end`, in order */
    GPtrArray *spare;
    kq_block *open_events;
    kq_block *open_payloads;
    size_t open_bytes;

    kq_offer offer;
    kq_digester *digester; /* NULL until it is needed */

    kq_buffer encoded; /* the last event, until it is placed */
    kq_buffer fetched;
    kq_unpacker unpacker;
};

static inline uint64_t kq_first_recent(const kq_journal *journal)
{
    return journal->end - journal->recent->len;
}

static inline kq_page *kq_recent_page(const kq_journal *journal, size_t index)
{
    return journal->recent->pdata[index];
}

/* Must come before the open block of events is read. */
void kq_place_last_event(kq_journal *journal);
