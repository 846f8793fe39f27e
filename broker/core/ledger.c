#include "broker/core/ledger.h"

#include <glib.h>
#include <sys/param.h>

/* The first byte of each key. */
enum {
    TOTALS = 'T',
    CHAPTERS = 'c',
    FACTS = 'f',
    JOBS = 'j',
    KEYS = 'k',
    CLAIMS = 'p',
    REQUESTS = 'q',
    RETRIES = 'r',
    STREAMS = 's',
    UNFINISHED = 'u', /* the pages of JOBS that hold an unfinished job */
    VERSION_JOBS = 'v',
    PRODUCERS = 'w',
};

enum {
    PAGE_JOBS = 64,
    CHAPTER_JOBS = 64 * PAGE_JOBS,
    CHAPTER_TAG_BITS = 8192,
    EFFORT_PER_CHAPTER = 32,
    EDITS_AT_HAND = 2048 /* the jobs of many streams end far out of order */
};

/* Ids rise, so neighbours share an entry of the index and most jobs cost it no lookup. */
typedef struct {
    kq_address accepted[PAGE_JOBS];
    kq_address last[PAGE_JOBS];
    kq_tags tags[PAGE_JOBS];
    uint8_t status[PAGE_JOBS];
    uint64_t retried; /* these two have a bit for each job */
    uint64_t claimed;
    uint64_t unfinished;
} page;

/* Sums up a run of pages, so that a search can pass over most of history without reading it. */
typedef struct {
    int64_t earliest_us;
    int64_t latest_us;
    uint16_t counts[KQ_STATUS_COUNT];
    uint8_t tag_bits[CHAPTER_TAG_BITS / 8];
} chapter;

#define NO_NUMBER UINT64_MAX

typedef struct {
    uint64_t number;
    void *value; /* inside the index, until it freezes; else NULL */
} edit;

/* Keeps at hand the entries of one table that were lately edited, and the last that was read. */
typedef struct {
    uint8_t table;
    size_t size;
    edit edits[EDITS_AT_HAND]; /* by number, modulo their count */
    void *copy;
    uint64_t copy_number;
} bookmark;

struct kq_ledger {
    kq_index *index;
    bookmark pages;
    bookmark chapters;
    uint64_t freeze_count;
};

static void open_bookmark(bookmark *mark, uint8_t table, size_t size)
{
    mark->table = table;
    mark->size = size;
    mark->copy = g_malloc(size);
    mark->copy_number = NO_NUMBER;
}

kq_ledger *kq_ledger_new(kq_index *index)
{
    kq_ledger *ledger = g_new0(kq_ledger, 1);
    ledger->index = index;
    open_bookmark(&ledger->pages, JOBS, sizeof(page));
    open_bookmark(&ledger->chapters, CHAPTERS, sizeof(chapter));
    return ledger;
}

void kq_ledger_free(kq_ledger *ledger)
{
    g_free(ledger->pages.copy);
    g_free(ledger->chapters.copy);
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
    ledger->freeze_count++;
    memset(ledger->pages.edits, 0, sizeof ledger->pages.edits);
    memset(ledger->chapters.edits, 0, sizeof ledger->chapters.edits);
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

static edit *edit_at_hand(bookmark *mark, uint64_t number)
{
    return &mark->edits[number % EDITS_AT_HAND];
}

static const void *read_entry(kq_ledger *ledger, bookmark *mark, uint64_t number)
{
    kq_ledger_name room;
    const edit *last = edit_at_hand(mark, number);
    if (last->value && last->number == number)
        return last->value;
    if (number != mark->copy_number &&
        !kq_index_get(ledger->index, number_key(&room, mark->table, number), mark->copy,
                      mark->size))
        memset(mark->copy, 0, mark->size);
    mark->copy_number = number;
    return mark->copy;
}

static void *edit_entry(kq_ledger *ledger, bookmark *mark, uint64_t number)
{
    kq_ledger_name room;
    edit *last = edit_at_hand(mark, number);
    if (last->value && last->number == number)
        return last->value;
    if (number == mark->copy_number)
        mark->copy_number = NO_NUMBER;
    last->number = number;
    last->value = kq_index_edit(ledger->index, number_key(&room, mark->table, number), mark->size);
    return last->value;
}

kq_job_entry kq_ledger_job(kq_ledger *ledger, uint64_t id)
{
    const page *jobs = read_entry(ledger, &ledger->pages, id / PAGE_JOBS);
    size_t at = id % PAGE_JOBS;
    return (kq_job_entry){jobs->status[at], jobs->accepted[at], jobs->last[at],
                          jobs->retried >> at & 1, jobs->claimed >> at & 1};
}

void kq_ledger_prefetch_job(kq_ledger *ledger, uint64_t id)
{
    const page *jobs = edit_at_hand(&ledger->pages, id / PAGE_JOBS)->value;
    if (!jobs)
        return;
    __builtin_prefetch(&jobs->status[id % PAGE_JOBS]);
    __builtin_prefetch(&jobs->last[id % PAGE_JOBS]);
    __builtin_prefetch(&jobs->unfinished);
}

static size_t tag_bit(const kq_tags *tags, size_t kind)
{
    return (tags->values[kind] + kind * (CHAPTER_TAG_BITS / KQ_TAG_COUNT)) % CHAPTER_TAG_BITS;
}

static void add_to_chapter(chapter *summary, int64_t wall_us, const kq_tags *tags)
{
    if (summary->earliest_us == 0 || wall_us < summary->earliest_us)
        summary->earliest_us = wall_us;
    summary->latest_us = MAX(summary->latest_us, wall_us);
    summary->counts[KQ_QUEUED]++;
    for (size_t kind = 0; kind < KQ_TAG_COUNT; kind++)
        setbit(summary->tag_bits, tag_bit(tags, kind));
}

void kq_ledger_add_job(kq_ledger *ledger, const kq_event *accepted, kq_tags tags)
{
    kq_ledger_name room;
    uint64_t id = accepted->accepted.id;
    page *jobs = edit_entry(ledger, &ledger->pages, id / PAGE_JOBS);
    jobs->accepted[id % PAGE_JOBS] = accepted->address;
    jobs->tags[id % PAGE_JOBS] = tags;
    jobs->status[id % PAGE_JOBS] = KQ_QUEUED;
    add_to_chapter(edit_entry(ledger, &ledger->chapters, id / CHAPTER_JOBS), accepted->wall_us,
                   &tags);
    if (jobs->unfinished++ == 0)
        put_number(ledger, number_key(&room, UNFINISHED, id / PAGE_JOBS), id / PAGE_JOBS);
}

void kq_ledger_move_job(kq_ledger *ledger, uint64_t id, kq_status status, kq_address last)
{
    kq_ledger_name room;
    page *jobs = edit_entry(ledger, &ledger->pages, id / PAGE_JOBS);
    chapter *summary = edit_entry(ledger, &ledger->chapters, id / CHAPTER_JOBS);
    summary->counts[jobs->status[id % PAGE_JOBS]]--;
    summary->counts[status]++;
    jobs->status[id % PAGE_JOBS] = status;
    if (last)
        jobs->last[id % PAGE_JOBS] = last;
    if (!kq_status_is_pending(status) && --jobs->unfinished == 0)
        kq_index_remove(ledger->index, number_key(&room, UNFINISHED, id / PAGE_JOBS));
}

static uint64_t bit_of(uint64_t id)
{
    return (uint64_t)1 << id % PAGE_JOBS;
}

static void remove_if_blank(kq_ledger *ledger, bookmark *mark, uint64_t number, kq_bytes contents)
{
    static const uint8_t blank[PAGE_JOBS];
    kq_ledger_name room;
    if (memcmp(contents.data, blank, contents.size) != 0)
        return;
    kq_index_remove(ledger->index, number_key(&room, mark->table, number));
    edit_at_hand(mark, number)->value = NULL;
}

void kq_ledger_forget_job(kq_ledger *ledger, uint64_t id, kq_status mark)
{
    kq_ledger_name room;
    page *jobs = edit_entry(ledger, &ledger->pages, id / PAGE_JOBS);
    size_t at = id % PAGE_JOBS;
    if (jobs->accepted[at]) {
        chapter *summary = edit_entry(ledger, &ledger->chapters, id / CHAPTER_JOBS);
        summary->counts[jobs->status[at]]--;
        remove_if_blank(ledger, &ledger->chapters, id / CHAPTER_JOBS,
                        (kq_bytes){summary->counts, sizeof summary->counts});
    }
    if (jobs->retried & bit_of(id))
        kq_index_remove(ledger->index, number_key(&room, RETRIES, id));
    if (jobs->claimed & bit_of(id))
        kq_index_remove(ledger->index, number_key(&room, CLAIMS, id));
    jobs->retried &= ~bit_of(id);
    jobs->claimed &= ~bit_of(id);
    jobs->accepted[at] = 0;
    jobs->last[at] = 0;
    jobs->tags[at] = (kq_tags){0};
    jobs->status[at] = mark;
    remove_if_blank(ledger, &ledger->pages, id / PAGE_JOBS,
                    (kq_bytes){jobs->status, sizeof jobs->status});
}

kq_claims kq_ledger_claims(kq_ledger *ledger, uint64_t id)
{
    kq_ledger_name room;
    kq_claims claims = {0};
    kq_index_get(ledger->index, number_key(&room, CLAIMS, id), &claims, sizeof claims);
    return claims;
}

void kq_ledger_set_claims(kq_ledger *ledger, uint64_t id, const kq_claims *claims)
{
    kq_ledger_name room;
    ((page *)edit_entry(ledger, &ledger->pages, id / PAGE_JOBS))->claimed |= bit_of(id);
    kq_index_put(ledger->index, number_key(&room, CLAIMS, id), claims, sizeof *claims);
}

uint64_t kq_ledger_version_jobs(kq_ledger *ledger, uint64_t version)
{
    kq_ledger_name room;
    return get_number(ledger, number_key(&room, VERSION_JOBS, version));
}

void kq_ledger_set_version_jobs(kq_ledger *ledger, uint64_t version, uint64_t count)
{
    kq_ledger_name room;
    if (count != kq_ledger_version_jobs(ledger, version))
        put_number(ledger, number_key(&room, VERSION_JOBS, version), count);
}

static bool chapter_may_match(const chapter *summary, const kq_search *search)
{
    unsigned statuses = 0;
    for (kq_status status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++)
        statuses |= (summary->counts[status] > 0) << status;
    for (size_t kind = 0; kind < KQ_TAG_COUNT; kind++)
        if (search->tags.values[kind] && isclr(summary->tag_bits, tag_bit(&search->tags, kind)))
            return false;
    return (statuses & search->statuses) && summary->latest_us >= search->since_us &&
           summary->earliest_us <= search->until_us;
}

static bool job_may_match(kq_ledger *ledger, uint64_t id, const kq_search *search)
{
    const page *jobs = read_entry(ledger, &ledger->pages, id / PAGE_JOBS);
    const uint16_t *wanted = search->tags.values;
    for (size_t kind = 0; kind < KQ_TAG_COUNT; kind++)
        if (wanted[kind] && wanted[kind] != jobs->tags[id % PAGE_JOBS].values[kind])
            return false;
    return jobs->accepted[id % PAGE_JOBS] && (search->statuses >> jobs->status[id % PAGE_JOBS] & 1);
}

/* Moves past the run of `span` ids that the next one is in. */
static void skip(kq_search *search, uint64_t span, int64_t effort)
{
    uint64_t first = search->next_id / span * span;
    uint64_t next = search->rises ? first + span : MAX(first, 1) - 1;
    search->next_id = next <= search->last_id ? next : 0;
    search->effort_left -= effort;
}

uint64_t kq_ledger_search(kq_ledger *ledger, kq_search *search)
{
    uint64_t promising = NO_NUMBER;
    while (search->next_id && search->effort_left > 0) {
        uint64_t id = search->next_id;
        uint64_t number = id / CHAPTER_JOBS;
        if (number != promising &&
            !chapter_may_match(read_entry(ledger, &ledger->chapters, number), search)) {
            skip(search, CHAPTER_JOBS, EFFORT_PER_CHAPTER);
            continue;
        }
        promising = number;
        skip(search, 1, 1);
        if (job_may_match(ledger, id, search))
            return id;
    }
    return 0;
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

void kq_ledger_expect_key(kq_ledger *ledger, const char *pipeline, kq_bytes key)
{
    kq_ledger_name room;
    kq_index_expect(ledger->index, label_key(&room, KEYS, pipeline, key));
}

void kq_ledger_set_key(kq_ledger *ledger, const char *pipeline, kq_bytes key, uint64_t id)
{
    kq_ledger_name room;
    if (id)
        put_number(ledger, label_key(&room, KEYS, pipeline, key), id);
    else
        kq_index_remove(ledger->index, label_key(&room, KEYS, pipeline, key));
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

typedef struct {
    uint64_t seq;
    int64_t time_us;
} producer_note;

uint64_t kq_ledger_forgotten_seq(kq_ledger *ledger, uint64_t producer)
{
    kq_ledger_name room;
    producer_note note = {0};
    kq_index_get(ledger->index, number_key(&room, PRODUCERS, producer), &note, sizeof note);
    return note.seq;
}

void kq_ledger_forget_request(kq_ledger *ledger, const kq_request_event *request, int64_t time_us)
{
    kq_ledger_name room;
    producer_note *note =
        kq_index_edit(ledger->index, number_key(&room, PRODUCERS, request->producer), sizeof *note);
    *note = (producer_note){MAX(note->seq, request->seq), time_us};
    kq_index_remove(ledger->index, pair_key(&room, REQUESTS, request->producer, request->seq));
}

typedef struct {
    kq_index *index;
    int64_t before_us;
} expiry;

static void expire_note(kq_bytes key, kq_bytes value, void *data)
{
    const expiry *rule = data;
    producer_note note;
    memcpy(&note, value.data, sizeof note);
    if (note.time_us < rule->before_us)
        kq_index_remove(rule->index, key);
}

void kq_ledger_forget_producers(kq_ledger *ledger, int64_t before_us)
{
    kq_ledger_name room;
    kq_index_scan(ledger->index, table_key(&room, PRODUCERS), (kq_bytes){0}, SIZE_MAX, expire_note,
                  &(expiry){ledger->index, before_us});
}

uint64_t kq_ledger_retry(kq_ledger *ledger, uint64_t id)
{
    kq_ledger_name room;
    if (!kq_ledger_job(ledger, id).is_retried)
        return 0;
    return get_number(ledger, number_key(&room, RETRIES, id));
}

void kq_ledger_set_retry(kq_ledger *ledger, uint64_t id, uint64_t retry_id)
{
    kq_ledger_name room;
    ((page *)edit_entry(ledger, &ledger->pages, id / PAGE_JOBS))->retried |= bit_of(id);
    put_number(ledger, number_key(&room, RETRIES, id), retry_id);
}

/* ---- Streams ---- */

kq_bytes kq_ledger_stream_key(kq_ledger_name *room, const char *pipeline, kq_bytes stream)
{
    return label_key(room, STREAMS, pipeline, stream);
}

const char *kq_ledger_stream_pipeline(kq_bytes key)
{
    return (const char *)key.data + 1;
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

void kq_ledger_set_stream(kq_ledger *ledger, kq_bytes key, const kq_stream_record *record,
                          kq_ledger_place *place)
{
    if (!record->version) {
        kq_index_remove(ledger->index, key);
        place->value = NULL;
    } else if (place->value && place->freeze_count == ledger->freeze_count) {
        memcpy(place->value, record, sizeof *record);
    } else {
        *place = (kq_ledger_place){kq_index_put(ledger->index, key, record, sizeof *record),
                                   ledger->freeze_count};
    }
}
