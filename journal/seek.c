#include "journal/seek.h"

#include <glib.h>

enum {
    PROBED_EVENTS = 32768, /* before a compass falls back on its guess */
    SEARCHED_BLOCKS = 8,   /* at a time */
};

typedef struct {
    kq_compass compass;
    size_t event_count;
    kq_side side;
    uint64_t block; /* of the last event seen */
} probe;

static bool take_bearing(const kq_event *event, void *data, kq_error *err)
{
    probe *self = data;
    self->block = kq_address_block(event->address);
    self->side = self->compass.point(event, self->compass.target);
    if (self->side == KQ_SIDE_UNKNOWN && ++self->event_count == PROBED_EVENTS)
        self->side = self->compass.guess;
    return self->side == KQ_SIDE_UNKNOWN || kq_stop_walk(err);
}

bool kq_journal_bisect(kq_journal *journal, kq_compass compass, uint64_t *block, kq_error *err)
{
    uint64_t low = KQ_FIRST_BLOCK;
    uint64_t high = kq_journal_end(journal);
    while (low + 1 < high) {
        uint64_t middle = low + (high - low) / 2;
        probe found = {.compass = compass};
        if (!kq_journal_walk(journal, middle, high,
                             (kq_event_filter){KQ_ALL_EVENTS, take_bearing, &found}, err))
            return false;
        if (found.side == KQ_SIDE_LATER)
            low = found.block;
        else
            high = middle;
    }
    *block = low;
    return true;
}

typedef struct {
    kq_journal *journal;
    kq_event_filter filter;
    bool is_over;
    uint64_t span_count;
    uint8_t *visited; /* for each span of SEARCHED_BLOCKS */
} search;

static bool visit_candidate(const kq_event *event, void *data, kq_error *err)
{
    search *self = data;
    self->is_over = !self->filter.visit(event, self->filter.data, err);
    return !self->is_over;
}

static bool search_span(search *self, uint64_t span, kq_error *err)
{
    if (self->is_over || span >= self->span_count || self->visited[span])
        return true;
    self->visited[span] = true;
    return kq_journal_walk(self->journal, span * SEARCHED_BLOCKS, (span + 1) * SEARCHED_BLOCKS,
                           (kq_event_filter){self->filter.types, visit_candidate, self}, err);
}

bool kq_journal_search(kq_journal *journal, const uint64_t *hints, size_t hint_count,
                       kq_event_filter filter, kq_error *err)
{
    uint64_t span_count = kq_journal_end(journal) / SEARCHED_BLOCKS + 1;
    g_autofree uint8_t *visited = g_malloc0(span_count);
    search self = {journal, filter, .span_count = span_count, .visited = visited};
    for (uint64_t distance = 0; distance < span_count && !self.is_over; distance++) {
        for (size_t i = 0; i < hint_count; i++) {
            uint64_t center = hints[i] / SEARCHED_BLOCKS;
            if (!search_span(&self, center + distance, err) ||
                (distance <= center && !search_span(&self, center - distance, err)))
                return false;
        }
    }
    return true;
}

static kq_side point_to_acceptance(const kq_event *event, uint64_t id)
{
    if (event->type == KQ_EVENT_ACCEPTED)
        return event->accepted.id <= id ? KQ_SIDE_LATER : KQ_SIDE_EARLIER;
    bool is_past = event->type == KQ_EVENT_FINISHED && event->finished.id >= id;
    return is_past ? KQ_SIDE_EARLIER : KQ_SIDE_UNKNOWN;
}

bool kq_journal_find_acceptance(kq_journal *journal, uint64_t id, uint64_t *block, kq_error *err)
{
    return kq_journal_bisect(journal, (kq_compass){point_to_acceptance, id, KQ_SIDE_EARLIER}, block,
                             err);
}

/* Jobs finish only roughly in order. A long run with no outcome is a backlog being filled. */
static kq_side point_to_outcome(const kq_event *event, uint64_t id)
{
    if (event->type == KQ_EVENT_FINISHED)
        return event->finished.id <= id ? KQ_SIDE_LATER : KQ_SIDE_EARLIER;
    bool is_ahead = event->type == KQ_EVENT_ACCEPTED && event->accepted.id <= id;
    return is_ahead ? KQ_SIDE_LATER : KQ_SIDE_UNKNOWN;
}

typedef struct {
    uint64_t id;
    kq_address address;
    kq_status status;
} outcome;

static bool match_job(const kq_event *event, void *data, kq_error *err)
{
    outcome *self = data;
    if (event->type == KQ_EVENT_ACCEPTED && event->accepted.id == self->id)
        self->status = KQ_QUEUED;
    if (event->type != KQ_EVENT_FINISHED || event->finished.id != self->id)
        return true;
    self->address = event->address;
    self->status = (kq_status)event->finished.status;
    return kq_stop_walk(err);
}

bool kq_journal_find_outcome(kq_journal *journal, uint64_t id, kq_address *address,
                             kq_status *status, kq_error *err)
{
    outcome found = {.id = id};
    kq_event_filter filter = {KQ_EVENT_BIT(KQ_EVENT_ACCEPTED) | KQ_EVENT_BIT(KQ_EVENT_FINISHED),
                              match_job, &found};
    uint64_t hints[2];
    bool ok = kq_journal_bisect(journal, (kq_compass){point_to_outcome, id, KQ_SIDE_LATER},
                                &hints[0], err) &&
              kq_journal_find_acceptance(journal, id, &hints[1], err) &&
              kq_journal_search(journal, hints, G_N_ELEMENTS(hints), filter, err);
    *address = found.address;
    *status = found.status;
    return ok;
}
