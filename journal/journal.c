#include "journal/journal.h"

#include <glib.h>
#include <inttypes.h>

#include "journal/frame.h"
#include "journal/segments.h"

enum {
    CACHED_BYTES = 64 << 20, /* of durable blocks; those that are not yet durable all stay */
    WORTH_BORROWING_BYTES = 128 << 10,
    PREFETCH_BYTES = 1024,
    CACHE_LINE_BYTES = 64,
    SPARE_BLOCKS = 24,
    USUAL_EVENT_BYTES = 256,
};

/* A block in memory. Its data follows it, unless it is borrowed. */
typedef struct {
    kq_block block;
    GBytes *lender;
    size_t weight; /* the bytes that dropping it would free */
} page;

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

    GBytes *offer;
    const uint8_t *offer_next; /* where the last payload that was borrowed from it ends */
    page *offer_page;          /* and the page that it ends in */

    kq_buffer encoded; /* the last event, until it is placed */
    kq_buffer fetched;
    kq_unpacker unpacker;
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
    page *old = data;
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
    page *fresh = spare->len ? g_ptr_array_steal_index(spare, spare->len - 1)
                             : g_malloc(sizeof *fresh + KQ_BLOCK_BYTES);
    *fresh = (page){{journal->end++, kind, 0, (uint8_t *)(fresh + 1)}, NULL, KQ_BLOCK_BYTES};
    g_ptr_array_add(journal->recent, fresh);
    return &fresh->block;
}

/* The last page of a lender keeps all of it in memory. */
static kq_block *open_borrowed_block(kq_journal *journal, const void *data)
{
    page *fresh = g_new(page, 1);
    *fresh = (page){{journal->end++, KQ_PAYLOAD_BLOCK, 0, (uint8_t *)data},
                    g_bytes_ref(journal->offer),
                    g_bytes_get_size(journal->offer)};
    if (journal->offer_page)
        journal->offer_page->weight = 0;
    journal->offer_page = fresh;
    g_ptr_array_add(journal->recent, fresh);
    return &fresh->block;
}

static kq_address end_of(const kq_block *block)
{
    return kq_address_of(block->number, block->size);
}

/* Takes the block's next bytes. Those after them would otherwise be waited for line by line. */
static void *claim(kq_journal *journal, kq_block *block, size_t size)
{
    uint8_t *place = block->data + block->size;
    size_t ahead = MAX(size, (size_t)PREFETCH_BYTES);
    for (size_t offset = 0; offset < MIN(size, (size_t)PREFETCH_BYTES); offset += CACHE_LINE_BYTES)
        __builtin_prefetch(place + ahead + offset);
    block->size += size;
    journal->open_bytes += size;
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
static void place_last_event(kq_journal *journal)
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
    place_last_event(journal);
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

void kq_journal_offer(kq_journal *journal, GBytes *memory)
{
    if (journal->offer_page && journal->open_payloads == &journal->offer_page->block)
        journal->open_payloads = NULL;
    bool is_worth_it = memory && g_bytes_get_size(memory) >= WORTH_BORROWING_BYTES;
    journal->offer = is_worth_it ? memory : NULL;
    journal->offer_next = is_worth_it ? g_bytes_get_data(memory, NULL) : NULL;
    journal->offer_page = NULL;
}

/* The first payload that does not follow on ends the offer, so that blocks stay large. */
static bool borrows(kq_journal *journal, kq_bytes bytes)
{
    if (!journal->offer)
        return false;
    if (bytes.data != journal->offer_next) {
        kq_journal_offer(journal, NULL);
        return false;
    }
    if (!journal->offer_page)
        journal->open_payloads = NULL;
    journal->offer_next += bytes.size;
    return true;
}

/* A payload that does not fit starts a block. One larger than a block fills consecutive ones, so
 * its addresses run on without a gap. */
kq_payload kq_journal_store(kq_journal *journal, kq_bytes bytes)
{
    kq_payload payload = {.size = bytes.size, .digest = kq_digest(bytes)};
    bool is_borrowed = bytes.size > 0 && borrows(journal, bytes);
    for (size_t done = 0; done < bytes.size; done += KQ_BLOCK_BYTES) {
        kq_bytes piece =
            kq_bytes_slice(bytes, done, MIN(bytes.size - done, (size_t)KQ_BLOCK_BYTES));
        if (!journal->open_payloads || journal->open_payloads->size + piece.size > KQ_BLOCK_BYTES)
            journal->open_payloads = is_borrowed ? open_borrowed_block(journal, piece.data)
                                                 : open_block(journal, KQ_PAYLOAD_BLOCK);
        if (done == 0)
            payload.address = end_of(journal->open_payloads);
        void *place = claim(journal, journal->open_payloads, piece.size);
        if (!is_borrowed)
            memcpy(place, piece.data, piece.size);
    }
    return payload;
}

/* ---- Committing ---- */

kq_commit *kq_journal_seal(kq_journal *journal)
{
    size_t count = journal->end - journal->sealed_end;
    if (count == 0)
        return NULL;
    place_last_event(journal);
    close_events(journal);
    kq_journal_offer(journal, NULL);
    journal->open_payloads = NULL;
    kq_commit *commit = g_malloc(sizeof *commit + count * sizeof commit->blocks[0]);
    *commit = (kq_commit){journal, .size_bytes = journal->open_bytes, .count = count};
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

static page *recent_page(const kq_journal *journal, size_t index)
{
    return journal->recent->pdata[index];
}

static void trim_cache(kq_journal *journal, size_t kept_bytes)
{
    GPtrArray *recent = journal->recent;
    size_t surplus = recent->len - (journal->end - journal->durable_end);
    while (surplus > 0 && kept_bytes > 0 && recent_page(journal, surplus - 1)->weight <= kept_bytes)
        kept_bytes -= recent_page(journal, --surplus)->weight;
    for (size_t i = 0; i < surplus && journal->spare->len < SPARE_BLOCKS; i++)
        if (!recent_page(journal, i)->lender)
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

/* ---- Reading ---- */

static uint64_t first_recent(const kq_journal *journal)
{
    return journal->end - journal->recent->len;
}

/* As kq_storage's read, from memory where the block is recent. */
static bool fetch(kq_journal *journal, kq_address address, kq_block_kind kind, void *out,
                  size_t *size, kq_error *err)
{
    uint64_t number = kq_address_block(address);
    if (number < KQ_FIRST_BLOCK || number >= journal->end)
        return kq_fail(err, KQ_ERR_CORRUPT, "it lies outside the journal");
    if (number < first_recent(journal))
        return journal->storage->read(journal->storage, address, kind, out, size, err);
    if (kind == KQ_EVENT_BLOCK)
        place_last_event(journal);
    const kq_block *block = journal->recent->pdata[number - first_recent(journal)];
    size_t offset = kq_address_offset(address);
    *size = block->kind == kind && offset < block->size ? MIN(*size, block->size - offset) : 0;
    memcpy(out, block->data + offset, *size);
    return true;
}

GBytes *kq_journal_view(const kq_journal *journal, const kq_payload *payload, kq_bytes *bytes)
{
    uint64_t number = kq_address_block(payload->address);
    if (payload->size == 0 || number < first_recent(journal) || number >= journal->end)
        return NULL;
    const page *first = recent_page(journal, number - first_recent(journal));
    *bytes = (kq_bytes){first->block.data + kq_address_offset(payload->address), payload->size};
    return first->lender;
}

static bool fail_at(kq_error *err, const char *what, kq_address address)
{
    if (err->code == KQ_ERR_INVALID)
        err->code = KQ_ERR_CORRUPT;
    return kq_fail_in(err, "journal %s at %" PRIu64 ":%zu", what, kq_address_block(address),
                      kq_address_offset(address));
}

static bool open_frame(kq_bytes bytes, kq_address address, kq_bytes *body, kq_error *err)
{
    const char *fault = kq_frame_open(bytes, address, body);
    return !fault || kq_fail(err, KQ_ERR_CORRUPT, "%s", fault);
}

static bool decode(kq_event *event, kq_bytes body, kq_address address, kq_unpacker *unpacker,
                   kq_error *err)
{
    if (!kq_event_decode(event, body, unpacker, err))
        return false;
    event->address = address;
    event->size = sizeof(kq_frame_header) + body.size;
    return true;
}

static bool fetch_events(kq_journal *journal, kq_address address, size_t size, kq_buffer *out,
                         kq_error *err)
{
    out->size = 0;
    void *space = kq_buffer_extend(out, MIN(size, (size_t)KQ_BLOCK_BYTES));
    return fetch(journal, address, KQ_EVENT_BLOCK, space, &out->size, err);
}

static bool read_event(kq_journal *journal, kq_address address, kq_event *event, kq_error *err)
{
    kq_buffer *fetched = &journal->fetched;
    kq_bytes body;
    if (!fetch_events(journal, address, USUAL_EVENT_BYTES, fetched, err))
        return false;
    size_t size = kq_framed_size(kq_buffer_bytes(fetched));
    return (size <= fetched->size || fetch_events(journal, address, size, fetched, err)) &&
           open_frame(kq_buffer_bytes(fetched), address, &body, err) &&
           (body.size > 0 || kq_fail(err, KQ_ERR_NOT_FOUND, "it was pruned or erased")) &&
           decode(event, body, address, &journal->unpacker, err);
}

bool kq_journal_read(kq_journal *journal, kq_address address, kq_event_type type, kq_event *event,
                     kq_error *err)
{
    if (!read_event(journal, address, event, err))
        return fail_at(err, "event", address);
    if (type == 0 || event->type == type)
        return true;
    kq_error_set(err, KQ_ERR_CORRUPT, "expected the type %s, found %s", kq_event_name(type),
                 kq_event_name(event->type));
    return fail_at(err, "event", address);
}

static bool load_payload(kq_journal *journal, const kq_payload *payload, uint8_t *out,
                         kq_error *err)
{
    for (size_t done = 0, size = 0; done < payload->size; done += size) {
        size = payload->size - done;
        if (!fetch(journal, payload->address + done, KQ_PAYLOAD_BLOCK, out + done, &size, err))
            return false;
        if (size == 0)
            return kq_fail(err, KQ_ERR_CORRUPT, "it runs past the end of its block");
    }
    /* Bytes that have never left memory need no check. */
    return payload->size == 0 || kq_address_block(payload->address) >= first_recent(journal) ||
           kq_digest((kq_bytes){out, payload->size}) == payload->digest ||
           kq_fail(err, KQ_ERR_CORRUPT, "the checksum is wrong");
}

bool kq_journal_load(kq_journal *journal, const kq_payload *payload, void *out, kq_error *err)
{
    return load_payload(journal, payload, out, err) || fail_at(err, "payload", payload->address);
}

static bool load_link(kq_journal *journal, const kq_link *link, uint8_t *inputs, kq_error *err)
{
    g_autofree uint8_t *outputs = g_malloc(link->outputs.size + 1);
    if (link->from + link->size > link->outputs.size)
        return kq_fail(err, KQ_ERR_CORRUPT, "job %" PRIu64 " has no such output", link->job);
    if (!kq_journal_load(journal, &link->outputs, outputs, err))
        return kq_fail_in(err, "the outputs of job %" PRIu64, link->job);
    memcpy(inputs + link->to, outputs + link->from, link->size);
    return true;
}

bool kq_journal_load_inputs(kq_journal *journal, const kq_payload *own, kq_bytes links, void *out,
                            kq_error *err)
{
    uint8_t *inputs = out;
    size_t size = own->size;
    if (!kq_journal_load(journal, own, inputs, err))
        return false;
    for (size_t i = 0; i < kq_link_count(links); i++) {
        kq_link link = kq_link_at(links, i);
        if (link.to > size)
            return kq_fail(err, KQ_ERR_CORRUPT, "a linked input lies outside the job");
        memmove(inputs + link.to + link.size, inputs + link.to, size - link.to);
        size += link.size;
        if (!load_link(journal, &link, inputs, err))
            return false;
    }
    return true;
}

typedef struct {
    kq_event_filter filter;
    kq_unpacker unpacker;
} scanner;

/* An event's type follows the head of its msgpack array. What has none is left for the decoder. */
static bool is_wanted(const scanner *scan, kq_bytes body)
{
    const uint8_t array16 = 0xdc;
    const uint8_t *bytes = body.data;
    size_t at = bytes[0] == array16 ? 3 : 1;
    return at >= body.size || bytes[at] >= KQ_EVENT_TYPE_END ||
           (scan->filter.types & KQ_EVENT_BIT(bytes[at]));
}

static bool scan_run(scanner *scan, kq_address start, kq_bytes run, kq_error *err)
{
    for (size_t offset = 0;;) {
        kq_address address = start + offset;
        kq_bytes body;
        kq_event event;
        if (!open_frame(kq_bytes_slice(run, offset, run.size - offset), address, &body, err))
            return fail_at(err, "event", address);
        if (body.size == 0)
            return true;
        offset += sizeof(kq_frame_header) + body.size;
        if (!is_wanted(scan, body))
            continue;
        if (!decode(&event, body, address, &scan->unpacker, err))
            return fail_at(err, "event", address);
        if (!scan->filter.visit(&event, scan->filter.data, err))
            return false;
    }
}

/* The first run at or after `from`. Where there are no gaps, that is the next whole block. */
static bool find_run(kq_journal *journal, kq_address from, kq_extent *run, kq_error *err)
{
    kq_storage *storage = journal->storage;
    uint64_t block = kq_address_block(from + KQ_BLOCK_BYTES - 1);
    if (storage->has_gaps && kq_address_block(from) < first_recent(journal)) {
        if (!storage->seek(storage, from, run, err))
            return false;
        block = first_recent(journal);
        if (run->size > 0 && kq_address_block(run->address) < block)
            return true;
    }
    *run = (kq_extent){kq_address_of(block, 0), KQ_BLOCK_BYTES, KQ_EVENT_BLOCK};
    return true;
}

bool kq_journal_skip_gap(kq_journal *journal, uint64_t *block, kq_error *err)
{
    kq_extent run;
    if (!find_run(journal, kq_address_of(*block, 0), &run, err))
        return false;
    *block = kq_address_block(run.address);
    return true;
}

static bool scan_blocks(kq_journal *journal, uint64_t first_block, uint64_t end_block,
                        kq_event_filter filter, kq_error *err)
{
    scanner scan = {filter, {0}};
    kq_buffer run = {0};
    bool ok = true;
    kq_address end = kq_address_of(MIN(end_block, journal->sealed_end), 0);
    for (kq_address at = kq_address_of(MAX(first_block, KQ_FIRST_BLOCK), 0); ok && at < end; at++) {
        kq_extent found = {at};
        ok = find_run(journal, at, &found, err) || fail_at(err, "block", at);
        at = found.address;
        if (ok && at < end && found.kind == KQ_EVENT_BLOCK)
            ok = (fetch_events(journal, at, found.size, &run, err) || fail_at(err, "block", at)) &&
                 (run.size == 0 || scan_run(&scan, at, kq_buffer_bytes(&run), err));
    }
    kq_buffer_free(&run);
    kq_unpacker_free(&scan.unpacker);
    return ok;
}

bool kq_journal_scan(kq_journal *journal, uint64_t first_block, kq_event_visitor *visit, void *data,
                     kq_error *err)
{
    return scan_blocks(journal, first_block, UINT64_MAX,
                       (kq_event_filter){KQ_ALL_EVENTS, visit, data}, err);
}

bool kq_journal_walk(kq_journal *journal, uint64_t first_block, uint64_t end_block,
                     kq_event_filter filter, kq_error *err)
{
    return scan_blocks(journal, first_block, end_block, filter, err) || err->code == KQ_OK;
}
