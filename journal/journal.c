#include "journal/journal.h"

#include <glib.h>

#include "common/cache.h"
#include "journal/frame.h"
#include "journal/pages.h"
#include "journal/segments.h"

enum {
    CACHED_BYTES = 64 << 20, /* of durable blocks; those that are not yet durable all stay */
    WORTH_BORROWING_BYTES = 128 << 10,
    WORTH_EXPECTING_PAYLOADS = 256, /* fewer are stored before another thread has woken */
    PREFETCH_BYTES = 1024,
    SPARE_BLOCKS = 24,
};

struct kq_commit {
    kq_journal *journal;
    kq_commit *_Atomic next;
    bool is_written;
    size_t size_bytes;
    size_t count;
    kq_block *blocks[];
};

static void free_page(void *data)
{
    kq_page *old = data;
    if (old && old->lender)
        g_bytes_unref(old->lender);
    g_free(old);
}

kq_journal *kq_journal_new(kq_storage *storage)
{
    kq_journal *journal = g_new0(kq_journal, 1);
    journal->storage = storage;
    journal->end = storage->end_block;
    journal->sealed_end = storage->end_block;
    journal->durable_end = storage->end_block;
    journal->recent = g_ptr_array_new_with_free_func(free_page);
    journal->spare = g_ptr_array_new_with_free_func(g_free);
    return journal;
}

kq_journal *kq_journal_open(const char *dir, kq_error *err)
{
    kq_storage *storage = kq_segments_open(dir, err);
    return storage ? kq_journal_new(storage) : NULL;
}

void kq_journal_close(kq_journal *journal)
{
    if (!journal)
        return;
    journal->storage->close(journal->storage);
    kq_digester_free(journal->digester);
    g_ptr_array_unref(journal->recent);
    g_ptr_array_unref(journal->spare);
    kq_buffer_free(&journal->encoded);
    kq_buffer_free(&journal->fetched);
    kq_unpacker_free(&journal->unpacker);
    g_free(journal);
}

kq_storage *kq_journal_storage(const kq_journal *journal)
{
    return journal->storage;
}

uint64_t kq_journal_end(const kq_journal *journal)
{
    return journal->end;
}

uint64_t kq_journal_durable_end(const kq_journal *journal)
{
    return journal->durable_end;
}

size_t kq_journal_open_bytes(const kq_journal *journal)
{
    return journal->open_bytes;
}

size_t kq_journal_unsettled_bytes(const kq_journal *journal)
{
    return journal->sealed_bytes + journal->open_bytes;
}

/* ---- Appending ---- */

static kq_block *open_block(kq_journal *journal, kq_block_kind kind)
{
    GPtrArray *spare = journal->spare;
    kq_page *fresh = spare->len ? g_ptr_array_steal_index(spare, spare->len - 1)
                                : g_malloc(sizeof *fresh + KQ_BLOCK_BYTES);
    *fresh = (kq_page){{journal->end++, kind, 0, (uint8_t *)(fresh + 1)}, NULL, KQ_BLOCK_BYTES};
    g_ptr_array_add(journal->recent, fresh);
    return &fresh->block;
}

/* The last page of a lender keeps all of it in memory. */
static kq_block *open_borrowed_block(kq_journal *journal, const void *data)
{
    kq_page *fresh = g_new(kq_page, 1);
    *fresh = (kq_page){{journal->end++, KQ_PAYLOAD_BLOCK, 0, (uint8_t *)data},
                       g_bytes_ref(journal->offer.memory),
                       g_bytes_get_size(journal->offer.memory)};
    if (journal->offer.page)
        journal->offer.page->weight = 0;
    journal->offer.page = fresh;
    g_ptr_array_add(journal->recent, fresh);
    return &fresh->block;
}

static kq_address end_of(const kq_block *block)
{
    return kq_address_of(block->number, block->size);
}

static void extend(kq_journal *journal, kq_block *block, size_t size)
{
    block->size += size;
    journal->open_bytes += size;
}

/* Takes the block's next bytes. Those after them would otherwise be waited for line by line. */
static void *claim(kq_journal *journal, kq_block *block, size_t size)
{
    uint8_t *place = block->data + block->size;
    kq_prefetch(place + MAX(size, (size_t)PREFETCH_BYTES), MIN(size, (size_t)PREFETCH_BYTES));
    extend(journal, block, size);
    return place;
}

static void write_frame(kq_block *block, size_t offset, kq_bytes body)
{
    kq_frame_header header = kq_frame_header_of(body, kq_address_of(block->number, offset));
    memcpy(block->data + offset, &header, sizeof header);
    if (body.size)
        memcpy(block->data + offset + sizeof header, body.data, body.size);
}

/* The last event has its place in the block, but is copied there only when that is needed: to read
 * bytes that were only just written, the CPU would wait for all its earlier writes. */
void kq_place_last_event(kq_journal *journal)
{
    kq_bytes body = kq_buffer_bytes(&journal->encoded);
    kq_block *block = journal->open_events;
    if (body.size)
        write_frame(block, block->size - body.size - sizeof(kq_frame_header), body);
    journal->encoded.size = 0;
}

static void close_events(kq_journal *journal)
{
    kq_block *block = g_steal_pointer(&journal->open_events);
    if (!block)
        return;
    write_frame(block, block->size, (kq_bytes){0});
    claim(journal, block, sizeof(kq_frame_header));
}

void kq_journal_append(kq_journal *journal, kq_event *event)
{
    kq_place_last_event(journal);
    kq_event_encode(event, &journal->encoded);
    event->size = sizeof(kq_frame_header) + journal->encoded.size;
    size_t needed_bytes = event->size + sizeof(kq_frame_header);
    g_assert(needed_bytes <= KQ_BLOCK_BYTES);
    if (!journal->open_events || journal->open_events->size + needed_bytes > KQ_BLOCK_BYTES) {
        close_events(journal);
        journal->open_events = open_block(journal, KQ_EVENT_BLOCK);
    }
    event->address = end_of(journal->open_events);
    claim(journal, journal->open_events, event->size);
}

/* What was not borrowed stays in memory with the rest, so it counts among the open bytes. */
static void end_offer(kq_journal *journal)
{
    if (journal->offer.page) {
        journal->open_payloads = NULL;
        journal->open_bytes += journal->offer.rest.size;
    }
    journal->offer = (kq_offer){0};
    if (journal->digester)
        kq_digester_forget(journal->digester);
}

void kq_journal_offer(kq_journal *journal, GBytes *memory)
{
    end_offer(journal);
    if (memory && g_bytes_get_size(memory) >= WORTH_BORROWING_BYTES)
        journal->offer =
            (kq_offer){memory, {g_bytes_get_data(memory, NULL), g_bytes_get_size(memory)}};
}

void kq_journal_expect(kq_journal *journal, const size_t *sizes, size_t count)
{
    if (!journal->offer.memory || count < WORTH_EXPECTING_PAYLOADS)
        return;
    if (!journal->digester)
        journal->digester = kq_digester_new();
    if (journal->digester)
        kq_digester_expect(journal->digester, journal->offer.memory, sizes, count);
}

/* The first payload that does not follow on ends the offer, so that blocks stay large. */
static bool take_from_offer(kq_journal *journal, kq_bytes bytes)
{
    kq_bytes rest = journal->offer.rest;
    if (bytes.data != rest.data || bytes.size > rest.size) {
        end_offer(journal);
        return false;
    }
    if (!journal->offer.page)
        journal->open_payloads = NULL;
    journal->offer.rest = kq_bytes_slice(rest, bytes.size, rest.size - bytes.size);
    return true;
}

/* A payload that does not fit starts a block. One larger than a block fills consecutive ones, so
 * its addresses run on without a gap. */
kq_payload kq_journal_store(kq_journal *journal, kq_bytes bytes)
{
    kq_payload payload = {.size = bytes.size};
    payload.digest =
        journal->digester ? kq_digester_take(journal->digester, bytes) : kq_digest(bytes);
    bool is_borrowed = bytes.size > 0 && take_from_offer(journal, bytes);
    for (size_t done = 0; done < bytes.size; done += KQ_BLOCK_BYTES) {
        kq_bytes piece =
            kq_bytes_slice(bytes, done, MIN(bytes.size - done, (size_t)KQ_BLOCK_BYTES));
        if (!journal->open_payloads || journal->open_payloads->size + piece.size > KQ_BLOCK_BYTES)
            journal->open_payloads = is_borrowed ? open_borrowed_block(journal, piece.data)
                                                 : open_block(journal, KQ_PAYLOAD_BLOCK);
        if (done == 0)
            payload.address = end_of(journal->open_payloads);
        if (is_borrowed)
            extend(journal, journal->open_payloads, piece.size);
        else
            memcpy(claim(journal, journal->open_payloads, piece.size), piece.data, piece.size);
    }
    return payload;
}

/* ---- Committing ---- */

kq_commit *kq_journal_seal(kq_journal *journal)
{
    size_t count = journal->end - journal->sealed_end;
    if (count == 0)
        return NULL;
    kq_place_last_event(journal);
    close_events(journal);
    end_offer(journal);
    journal->open_payloads = NULL;
    kq_commit *commit = g_malloc(sizeof *commit + count * sizeof commit->blocks[0]);
    commit->journal = journal;
    atomic_init(&commit->next, NULL);
    commit->is_written = false;
    commit->size_bytes = journal->open_bytes;
    commit->count = count;
    memcpy(commit->blocks, journal->recent->pdata + journal->recent->len - count,
           count * sizeof commit->blocks[0]);
    journal->sealed_end = journal->end;
    journal->sealed_bytes += journal->open_bytes;
    journal->open_bytes = 0;
    if (journal->last_commit)
        journal->last_commit->next = commit;
    journal->last_commit = commit;
    return commit;
}

bool kq_commit_write(kq_commit *commit, size_t ahead_bytes, kq_error *err)
{
    if (commit->is_written)
        return true;
    kq_storage *storage = commit->journal->storage;
    kq_buffer blocks = {0};
    size_t commit_count = 0;
    size_t size_bytes = 0;
    for (kq_commit *each = commit; each && size_bytes <= ahead_bytes; each = each->next) {
        kq_buffer_append(&blocks, each->blocks, each->count * sizeof each->blocks[0]);
        size_bytes += each->size_bytes;
        commit_count++;
    }
    bool ok = storage->write(storage, (kq_block **)blocks.data,
                             blocks.size / sizeof commit->blocks[0], err);
    for (kq_commit *each = commit; ok && commit_count-- > 0; each = each->next)
        each->is_written = true;
    kq_buffer_free(&blocks);
    return ok;
}

/* With no bytes to keep, even pages that weigh nothing go: erasure relies on that. */
static void trim_cache(kq_journal *journal, size_t kept_bytes)
{
    GPtrArray *recent = journal->recent;
    size_t surplus = recent->len - (journal->end - journal->durable_end);
    while (surplus > 0 && kept_bytes > 0 &&
           kq_recent_page(journal, surplus - 1)->weight <= kept_bytes)
        kept_bytes -= kq_recent_page(journal, --surplus)->weight;
    for (size_t i = 0; i < surplus && journal->spare->len < SPARE_BLOCKS; i++)
        if (!kq_recent_page(journal, i)->lender)
            g_ptr_array_add(journal->spare, g_steal_pointer(&recent->pdata[i]));
    g_ptr_array_remove_range(recent, 0, surplus);
}

void kq_journal_drop_cache(kq_journal *journal)
{
    trim_cache(journal, 0);
}

void kq_commit_settle(kq_commit *commit)
{
    kq_journal *journal = commit->journal;
    g_assert(commit->blocks[0]->number == journal->durable_end);
    journal->durable_end += commit->count;
    journal->sealed_bytes -= commit->size_bytes;
    trim_cache(journal, CACHED_BYTES);
    kq_commit_free(commit);
}

void kq_commit_free(kq_commit *commit)
{
    if (commit->journal->last_commit == commit)
        commit->journal->last_commit = NULL;
    g_free(commit);
}

bool kq_journal_sync(kq_journal *journal, kq_error *err)
{
    kq_commit *commit = kq_journal_seal(journal);
    if (commit && !kq_commit_write(commit, 0, err)) {
        kq_commit_free(commit);
        return false;
    }
    if (commit)
        kq_commit_settle(commit);
    return true;
}
