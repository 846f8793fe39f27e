/* The calls of journal.h that read: single events and payloads, and scans. */
#include <inttypes.h>

#include "journal/frame.h"
#include "journal/pages.h"

enum {
    USUAL_EVENT_BYTES = 256
};

/* As kq_storage's read, from memory where the block is recent. */
static bool fetch(kq_journal *journal, kq_address address, kq_block_kind kind, void *out,
                  size_t *size, kq_error *err)
{
    uint64_t number = kq_address_block(address);
    if (number < KQ_FIRST_BLOCK || number >= journal->end)
        return kq_fail(err, KQ_ERR_CORRUPT, "it lies outside the journal");
    if (number < kq_first_recent(journal))
        return journal->storage->read(journal->storage, address, kind, out, size, err);
    if (kind == KQ_EVENT_BLOCK)
        kq_place_last_event(journal);
    const kq_block *block = journal->recent->pdata[number - kq_first_recent(journal)];
    size_t offset = kq_address_offset(address);
    *size = block->kind == kind && offset < block->size ? MIN(*size, block->size - offset) : 0;
    memcpy(out, block->data + offset, *size);
    return true;
}

GBytes *kq_journal_view(const kq_journal *journal, const kq_payload *payload, kq_bytes *bytes)
{
    uint64_t number = kq_address_block(payload->address);
    if (payload->size == 0 || number < kq_first_recent(journal) || number >= journal->end)
        return NULL;
    const kq_page *first = kq_recent_page(journal, number - kq_first_recent(journal));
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
    return payload->size == 0 || kq_address_block(payload->address) >= kq_first_recent(journal) ||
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
    if (storage->has_gaps && kq_address_block(from) < kq_first_recent(journal)) {
        if (!storage->seek(storage, from, run, err))
            return false;
        block = kq_first_recent(journal);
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
