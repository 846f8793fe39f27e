#include "journal/survey.h"

#include <inttypes.h>

#include "journal/frame.h"
#include "journal/segments.h"

typedef struct {
    kq_journal *journal;
    const kq_surveyor *surveyor;
    kq_survey_totals *totals;
    kq_unpacker unpacker;
    kq_buffer run;
    kq_buffer payload;
    uint64_t unreadable_from; /* the first of a row of blocks that cannot be read, or 0 */
    kq_error unreadable;
} survey;

static KQ_PRINTF(3) void report(survey *self, uint64_t lost_bytes, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *description = g_strdup_vprintf(format, args);
    va_end(args);
    self->totals->damage++;
    self->surveyor->on_damage(description, lost_bytes, self->surveyor->data);
}

static char *describe_payload(const kq_event *event, size_t index)
{
    if (event->type == KQ_EVENT_PIPELINE)
        return g_strdup_printf("the %s of pipeline version %" PRIu64,
                               index ? "weights" : "definition", event->pipeline.version);
    if (event->type == KQ_EVENT_STATE)
        return g_strdup_printf("the state of stream %.*s at position %" PRIu64,
                               KQ_TEXT(event->state.stream), event->state.position);
    return g_strdup_printf("the %s of job %" PRIu64,
                           event->type == KQ_EVENT_ACCEPTED ? "inputs" : "outputs",
                           kq_event_job(event));
}

static kq_payload_health check_payload(survey *self, const kq_event *event, size_t index,
                                       const kq_payload *payload)
{
    kq_error err;
    self->payload.size = 0;
    self->totals->bytes += payload->size;
    if (kq_journal_load(self->journal, payload, kq_buffer_extend(&self->payload, payload->size),
                        &err))
        return KQ_PAYLOAD_SOUND;
    if (err.code == KQ_ERR_NOT_FOUND)
        return KQ_PAYLOAD_GONE;
    g_autofree char *subject = describe_payload(event, index);
    report(self, 0, "%s: %s", subject, err.message);
    return KQ_PAYLOAD_DAMAGED;
}

static void take_event(survey *self, const kq_event *event)
{
    kq_payload payloads[2];
    kq_payload_health health[2] = {0};
    for (size_t i = 0, count = kq_event_payloads(event, payloads); i < count; i++)
        health[i] = check_payload(self, event, i, &payloads[i]);
    self->totals->events++;
    self->totals->bytes += event->size;
    if (self->surveyor->on_event)
        self->surveyor->on_event(event, health, self->surveyor->data);
}

/* Gives the frame's size, or 0 with the fault. A frame that ends the run must be its last bytes. */
static size_t read_frame(survey *self, kq_bytes rest, kq_address address, kq_event *event,
                         kq_error *err)
{
    kq_bytes body;
    const char *fault = kq_frame_open(rest, address, &body);
    event->type = 0;
    if (!fault && body.size == 0 && rest.size > sizeof(kq_frame_header))
        fault = "bytes follow the end of its block";
    if (fault)
        return kq_fail(err, KQ_ERR_CORRUPT, "%s", fault);
    if (body.size > 0 && !kq_event_decode(event, body, &self->unpacker, err))
        return 0;
    event->address = address;
    event->size = sizeof(kq_frame_header) + body.size;
    return event->size;
}

/* A checksum covers its address, so trying every offset finds the next event and no false one. */
static size_t skip_damage(survey *self, kq_bytes run, kq_address start, size_t offset,
                          const kq_error *fault)
{
    kq_event event = {0};
    kq_error ignored;
    size_t next = offset + 1;
    while (next < run.size && !read_frame(self, kq_bytes_slice(run, next, run.size - next),
                                          start + next, &event, &ignored))
        next++;
    uint64_t job = next < run.size ? kq_event_job(&event) : 0;
    g_autofree char *place = job ? g_strdup_printf(", before an event of job %" PRIu64, job) : NULL;
    report(self, next - offset, "journal event at %" PRIu64 ":%zu%s: %s", kq_address_block(start),
           kq_address_offset(start + offset), place ? place : "", fault->message);
    return next;
}

static void take_events(survey *self, kq_bytes run, kq_address start)
{
    for (size_t offset = 0; offset <= run.size;) {
        kq_event event;
        kq_error err;
        size_t size = read_frame(self, kq_bytes_slice(run, offset, run.size - offset),
                                 start + offset, &event, &err);
        if (size && event.type == 0)
            return;
        if (size)
            take_event(self, &event);
        offset = size ? offset + size : skip_damage(self, run, start, offset, &err);
        if (!size && offset >= run.size)
            return;
    }
}

static void end_unreadable(survey *self, uint64_t end_block)
{
    uint64_t first = self->unreadable_from;
    if (first && first < end_block)
        report(self, kq_address_of(end_block - first, 0), "blocks %" PRIu64 " to %" PRIu64 ": %s",
               first, end_block - 1, self->unreadable.message);
    self->unreadable_from = 0;
}

static bool fetch_run(survey *self, kq_address from, kq_extent *run, kq_error *err)
{
    kq_storage *storage = kq_journal_storage(self->journal);
    self->run.size = 0;
    if (!storage->seek(storage, from, run, err))
        return false;
    if (run->size == 0)
        return kq_fail(err, KQ_ERR_CORRUPT, "the last segment ends early");
    if (run->kind != KQ_EVENT_BLOCK)
        return true;
    void *bytes = kq_buffer_extend(&self->run, run->size);
    return storage->read(storage, run->address, KQ_EVENT_BLOCK, bytes, &self->run.size, err);
}

void kq_survey(kq_journal *journal, uint64_t first_block, uint64_t end_block,
               const kq_surveyor *surveyor, kq_survey_totals *totals)
{
    survey self = {journal, surveyor, totals};
    kq_address at = kq_address_of(first_block, 0);
    uint64_t next_block = first_block; /* the first that no run has been found in */
    while (kq_address_block(at) < end_block) {
        kq_extent run;
        kq_error err;
        if (fetch_run(&self, at, &run, &err)) {
            end_unreadable(&self, MIN(kq_address_block(run.address), end_block));
            if (self.run.size > 0 && kq_address_block(run.address) < end_block)
                take_events(&self, kq_buffer_bytes(&self.run), run.address);
            at = run.address + 1;
            next_block = kq_address_block(run.address) + 1;
        } else {
            self.unreadable = self.unreadable_from ? self.unreadable : err;
            self.unreadable_from = self.unreadable_from ? self.unreadable_from : next_block;
            next_block += kq_address_offset(at) == 0;
            at = kq_address_of(next_block, 0);
        }
        if (surveyor->on_progress)
            surveyor->on_progress(next_block, end_block, surveyor->data);
    }
    end_unreadable(&self, end_block);
    kq_unpacker_free(&self.unpacker);
    kq_buffer_free(&self.run);
    kq_buffer_free(&self.payload);
}

kq_journal *kq_survey_open(const char *dir, const kq_surveyor *surveyor, kq_survey_totals *totals,
                           kq_error *err)
{
    kq_storage *storage = kq_segments_open(dir, err);
    if (!storage && err->code == KQ_ERR_CORRUPT) {
        totals->damage++;
        surveyor->on_damage(err->message, 0, surveyor->data);
        storage = kq_segments_open_damaged(dir, err);
    }
    return storage ? kq_journal_new(storage) : NULL;
}
