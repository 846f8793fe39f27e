#include "broker/core/ledger.h"

#include <glib.h>

/* The first byte of each key. */
enum {
    TOTALS = 'T',
    FACTS = 'f',
    JOBS = 'j',
    KEYS = 'k',
    REQUESTS = 'q',
    RETRIES = 'r',
    STREAMS = 's',
    UNFINISHED = 'u', /* the pages of JOBS that hold an unfinished job */
};

enum {
    PAGE_JOBS = 64
};

/* Ids rise, so neighbours share an entry of the index and most jobs cost it no lookup. */
typedef struct {
    kq_address accepted[PAGE_JOBS];
    kq_address last[PAGE_JOBS];
    uint8_t status[PAGE_JOBS];
    uint64_t unfinished;
} page;

struct kq_ledger {
    kq_index *index;
    page *edited; /* inside the index, until it freezes */
    uint64_t edited_number;
    page copy;
    uint64_t copy_number;
};

#define NO_PAGE UINT64_MAX

kq_ledger *kq_ledger_new(kq_index *index)
{
    kq_ledger *ledger = g_new0(kq_ledger, 1);
    ledger->index = index;
    ledger->edited_number = NO_PAGE;
    ledger->copy_number = NO_PAGE;
    return ledger;
}

void kq_ledger_free(kq_ledger *ledger)
{
    g_free(ledger);
}

kq_index *kq_ledger_index(const kq_ledger *ledger)
{
    return ledger->index;
}

/* ---- Keys ---- */

static kq_bytes extend_key(kq_ledger_name *room, const void *data, size_t size)
{
    g_assert(room->size + size <= sizeof room->data);
    if (size)
        memcpy(room->data + room->size, data, size);
    room->size += size;
    return (kq_bytes){room->data, room->size};
}

static kq_bytes table_key(kq_ledger_name *room, uint8_t table)
{
    room->size = 0;
    return extend_key(room, &table, 1);
}

static kq_bytes extend_by_number(kq_ledger_name *room, uint64_t number)
{
    uint64_t big_endian = GUINT64_TO_BE(number);
    return extend_key(room, &big_endian, sizeof big_endian);
}

static kq_bytes number_key(kq_ledger_name *room, uint8_t table, uint64_t number)
{
    table_key(room, table);
    return extend_by_number(room, number);
}

static kq_bytes pair_key(kq_ledger_name *room, uint8_t table, uint64_t first, uint64_t second)
{
    number_key(room, table, first);
    return extend_by_number(room, second);
}

static kq_bytes label_key(kq_ledger_name *room, uint8_t table, const char *pipeline, kq_bytes label)
{
    table_key(room, table);
    if (pipeline)
        extend_key(room, pipeline, strlen(pipeline) + 1);
    return extend_key(room, label.data, label.size);
}

static uint64_t get_number(kq_ledger *ledger, kq_bytes key)
{
    uint64_t number = 0;
    kq_index_get(ledger->index, key, &number, sizeof number);
    return number;
}

static void put_number(kq_ledger *ledger, kq_bytes key, uint64_t number)
{
    kq_index_put(ledger->index, key, &number, sizeof number);
}

static void append_value(kq_bytes key G_GNUC_UNUSED, kq_bytes value, void *buffer)
{
    kq_buffer_append(buffer, value.data, value.size);
}

static void list_numbers(kq_ledger *ledger, uint8_t table, kq_buffer *numbers)
{
    kq_ledger_name room;
    kq_index_scan(ledger->index, table_key(&room, table), (kq_bytes){0}, SIZE_MAX, append_value,
                  numbers);
}

/* ---- The checkpoint ---- */

bool kq_ledger_get_totals(kq_ledger *ledger, kq_totals *totals)
{
    kq_ledger_name room;
    return kq_index_get(ledger->index, table_key(&room, TOTALS), totals, sizeof *totals);
}

void kq_ledger_freeze(kq_ledger *ledger, const kq_totals *totals)
{
    kq_ledger_name room;
    kq_index_put(ledger->index, table_key(&room, TOTALS), totals, sizeof *totals);
    kq_index_freeze(ledger->index);
    ledger->edited_number = NO_PAGE;
}

void kq_ledger_set_fact(kq_ledger *ledger, const kq_event *event, uint64_t number)
{
    kq_ledger_name room;
    put_number(ledger, pair_key(&room, FACTS, event->type, number), event->address);
}

void kq_ledger_list_facts(kq_ledger *ledger, kq_buffer *addresses)
{
    list_numbers(ledger, FACTS, addresses);
}

/* ---- Jobs ---- */

static const page *read_page(kq_ledger *ledger, uint64_t number)
{
    kq_ledger_name room;
    if (number == ledger->edited_number)
        return ledger->edited;
    if (number != ledger->copy_number &&
        !kq_index_get(ledger->index, number_key(&room, JOBS, number), &ledger->copy, sizeof(page)))
        memset(&ledger->copy, 0, sizeof(page));
    ledger->copy_number = number;
    return &ledger->copy;
}

static page *edit_page(kq_ledger *ledger, uint64_t number)
{
    kq_ledger_name room;
    if (number != ledger->edited_number)
        ledger->edited =
            kq_index_edit(ledger->index, number_key(&room, JOBS, number), sizeof(page));
    if (number == ledger->copy_number)
        ledger->copy_number = NO_PAGE;
    ledger->edited_number = number;
    return ledger->edited;
}

kq_job_entry kq_ledger_job(kq_ledger *ledger, uint64_t id)
{
    const page *jobs = read_page(ledger, id / PAGE_JOBS);
    size_t at = id % PAGE_JOBS;
    return (kq_job_entry){jobs->status[at], jobs->accepted[at], jobs->last[at]};
}

void kq_ledger_add_job(kq_ledger *ledger, uint64_t id, kq_address accepted)
{
    kq_ledger_name room;
    page *jobs = edit_page(ledger, id / PAGE_JOBS);
    jobs->accepted[id % PAGE_JOBS] = accepted;
    jobs->status[id % PAGE_JOBS] = KQ_QUEUED;
    if (jobs->unfinished++ == 0)
        put_number(ledger, number_key(&room, UNFINISHED, id / PAGE_JOBS), id / PAGE_JOBS);
}

void kq_ledger_move_job(kq_ledger *ledger, uint64_t id, kq_status status, kq_address last)
{
    kq_ledger_name room;
    page *jobs = edit_page(ledger, id / PAGE_JOBS);
    jobs->status[id % PAGE_JOBS] = status;
    if (last)
        jobs->last[id % PAGE_JOBS] = last;
    if (!kq_status_is_pending(status) && --jobs->unfinished == 0)
        kq_index_remove(ledger->index, number_key(&room, UNFINISHED, id / PAGE_JOBS));
}

void kq_ledger_list_unfinished(kq_ledger *ledger, kq_buffer *ids)
{
    kq_buffer pages = {0};
    list_numbers(ledger, UNFINISHED, &pages);
    for (size_t i = 0; i < kq_id_count(kq_buffer_bytes(&pages)); i++) {
        uint64_t first_id = kq_id_at(kq_buffer_bytes(&pages), i) * PAGE_JOBS;
        for (uint64_t id = first_id; id < first_id + PAGE_JOBS; id++)
            if (kq_status_is_pending(kq_ledger_job(ledger, id).status))
                kq_buffer_append(ids, &id, sizeof id);
    }
    kq_buffer_free(&pages);
}

uint64_t kq_ledger_key(kq_ledger *ledger, const char *pipeline, kq_bytes key)
{
    kq_ledger_name room;
    return get_number(ledger, label_key(&room, KEYS, pipeline, key));
}

void kq_ledger_set_key(kq_ledger *ledger, const char *pipeline, kq_bytes key, uint64_t id)
{
    kq_ledger_name room;
    put_number(ledger, label_key(&room, KEYS, pipeline, key), id);
}

bool kq_ledger_request(kq_ledger *ledger, uint64_t producer, uint64_t seq,
                       kq_request_event *request)
{
    kq_ledger_name room;
    return kq_index_get(ledger->index, pair_key(&room, REQUESTS, producer, seq), request,
                        sizeof *request);
}

void kq_ledger_set_request(kq_ledger *ledger, const kq_request_event *request)
{
    kq_ledger_name room;
    kq_index_put(ledger->index, pair_key(&room, REQUESTS, request->producer, request->seq), request,
                 sizeof *request);
}

uint64_t kq_ledger_retry(kq_ledger *ledger, uint64_t id)
{
    kq_ledger_name room;
    return get_number(ledger, number_key(&room, RETRIES, id));
}

void kq_ledger_set_retry(kq_ledger *ledger, uint64_t id, uint64_t retry_id)
{
    kq_ledger_name room;
    put_number(ledger, number_key(&room, RETRIES, id), retry_id);
}

/* ---- Streams ---- */

kq_bytes kq_ledger_stream_key(kq_ledger_name *room, const char *pipeline, kq_bytes stream)
{
    return label_key(room, STREAMS, pipeline, stream);
}

kq_bytes kq_ledger_stream_name(kq_bytes key)
{
    size_t skipped = strnlen(key.data, key.size) + 1;
    return kq_bytes_slice(key, skipped, key.size - skipped);
}

kq_stream_record kq_ledger_stream(kq_ledger *ledger, kq_bytes key)
{
    kq_stream_record record = {0};
    kq_index_get(ledger->index, key, &record, sizeof record);
    return record;
}

void kq_ledger_set_stream(kq_ledger *ledger, kq_bytes key, const kq_stream_record *record)
{
    if (record->version)
        kq_index_put(ledger->index, key, record, sizeof *record);
    else
        kq_index_remove(ledger->index, key);
}
