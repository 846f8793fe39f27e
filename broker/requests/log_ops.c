/* `events`: a page of the journal. */
#include "broker/requests/events.h"
#include "broker/requests/handlers.h"

enum {
    DEFAULT_EVENTS = 100,
    MAX_EVENTS = 10000
};

typedef struct {
    kq_optional cursor;
    uint64_t limit;
} request;

static const kq_field request_fields[] = {
    KQ_FIELD(request, cursor, KQ_OPTIONAL),
    KQ_FIELD(request, limit, KQ_UINT, .min = 1, .max = MAX_EVENTS),
};

static bool note_address(const kq_event *event, void *addresses, kq_error *err G_GNUC_UNUSED)
{
    g_array_append_val(addresses, event->address);
    return true;
}

/* Blocks can only be read forwards, so it looks ever further back until it has seen enough. */
static bool find_tail(kq_journal *journal, uint64_t count, kq_address *first, kq_error *err)
{
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(kq_address));
    uint64_t end = kq_journal_end(journal);
    for (uint64_t blocks = 1; addresses->len < count && blocks < 2 * end; blocks *= 2) {
        g_array_set_size(addresses, 0);
        if (!kq_journal_scan(journal, end - MIN(blocks, end), note_address, addresses, err))
            return false;
    }
    *first = 0;
    if (addresses->len >= count)
        *first = g_array_index(addresses, kq_address, addresses->len - count);
    return true;
}

typedef struct {
    const kq_call *call;
    kq_collection list;
    kq_address first;
    uint64_t limit;
    kq_address next;
    bool is_full;
} page;

static bool list_event(const kq_event *event, void *data, kq_error *err G_GNUC_UNUSED)
{
    page *events = data;
    bool is_wanted = event->address >= events->first;
    events->is_full = is_wanted && events->list.count == events->limit;
    /* Only closed blocks are scanned, so no event will come between this block and the next. */
    events->next =
        events->is_full ? event->address : kq_address_of(kq_address_block(event->address) + 1, 0);
    if (is_wanted && !events->is_full) {
        kq_collection map = kq_begin_map(kq_item(&events->list));
        kq_describe_event(events->call, event, &map);
    }
    return !events->is_full;
}

bool kq_handle_events(kq_call *call, kq_error *err)
{
    kq_journal *journal = call->core->journal;
    request asked = {.limit = DEFAULT_EVENTS};
    if (!kq_record_read_map(KQ_SCHEMA(request_fields), call->body, &asked, err) ||
        (!asked.cursor.given && !find_tail(journal, asked.limit, &asked.cursor.value, err)))
        return false;
    page events = {call, kq_begin_array(kq_key(&call->reply, "events")),
                   .first = asked.cursor.value, .limit = asked.limit, .next = asked.cursor.value};
    if (!kq_journal_scan(journal, kq_address_block(events.first), list_event, &events, err) &&
        !events.is_full)
        return false;
    kq_pack_uint(kq_key(&call->reply, "cursor"), events.next);
    return true;
}
