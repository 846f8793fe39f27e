/* `job` and `inputs`: all that is known of one job. */
#include "broker/core/catalog.h"
#include "broker/core/jobs.h"
#include "broker/core/lanes.h"
#include "broker/requests/events.h"
#include "broker/requests/handlers.h"
#include "broker/requests/scope.h"
#include "broker/requests/summary.h"

enum {
    MAX_TIMELINE = 1000 /* events; the earliest give way, but for the acceptance */
};

typedef struct {
    uint64_t id;
} request;

static const kq_field request_fields[] = {
    KQ_FIELD(request, id, KQ_UINT, .required = true),
};

static bool read_acceptance(const kq_call *call, kq_event *accepted, kq_error *err)
{
    request asked = {0};
    return kq_record_read_map(KQ_SCHEMA(request_fields), call->body, &asked, err) &&
           kq_scope_check_job(call, asked.id, err) &&
           kq_job_read_acceptance(call->core, asked.id, accepted, err);
}

static void describe_terms(const kq_accepted_event *job, kq_collection *map)
{
    kq_pack_uint(kq_key(map, "seed"), job->seed);
    kq_pack_uint(kq_key(map, "input_bytes"), job->inputs.size);
    kq_put_nonzero(map, "delay_ms", job->delay_ms);
    kq_put_nonzero(map, "deadline_ms", job->deadline_ms);
    kq_pack_uint(kq_key(map, "timeout_ms"),
                 job->timeout_ms ? job->timeout_ms : KQ_DEFAULT_TIMEOUT_MS);
    kq_pack_uint(kq_key(map, "max_attempts"),
                 job->max_attempts ? job->max_attempts : KQ_DEFAULT_ATTEMPTS);
    if (job->after.size == 0)
        return;
    kq_collection parents = kq_begin_array(kq_key(map, "after"));
    for (size_t i = 0; i < kq_id_count(job->after); i++)
        kq_pack_uint(kq_item(&parents), kq_id_at(job->after, i));
}

static void describe_place(const kq_core *core, const kq_job *job, kq_collection *map)
{
    if (!job || job->running || core->options.read_only)
        return;
    if (job->lane)
        kq_pack_uint(kq_key(map, "ahead"), kq_lanes_count_ahead(core, job));
    if (job->stream)
        kq_pack_uint(kq_key(map, "ahead_in_stream"), kq_line_count_ahead(&job->stream->jobs, job));
}

static void describe_outcome(const kq_core *core, const kq_finished_event *finished,
                             kq_collection *map)
{
    kq_put_text(map, "platform", kq_text(kq_numbered(core->platforms, finished->platform)));
    if (finished->status != KQ_DONE)
        return;
    kq_pack_uint(kq_key(map, "output_bytes"), finished->outputs.size);
    kq_pack_digest(kq_key(map, "digest"), finished->outputs.digest);
}

static void prepend_event(GArray *addresses, kq_address address)
{
    if (address)
        g_array_prepend_val(addresses, address);
}

/* Each outcome and return points at the lease that it ended, and at the return before it. */
static bool trace_back(kq_core *core, uint64_t id, kq_collection *map, GArray *addresses,
                       kq_error *err)
{
    const kq_job *job = kq_job_find(core, id);
    kq_job_entry entry = kq_ledger_job(core->ledger, id);
    prepend_event(addresses, job && job->lease ? job->lease->event : 0);
    for (kq_address address = entry.last; address && addresses->len < MAX_TIMELINE;) {
        kq_event event;
        if (!kq_journal_read(core->journal, address, 0, &event, err))
            return false;
        bool is_outcome = event.type == KQ_EVENT_FINISHED;
        if (is_outcome)
            describe_outcome(core, &event.finished, map);
        prepend_event(addresses, address);
        prepend_event(addresses, is_outcome ? event.finished.lease : event.returned.lease);
        address = is_outcome ? event.finished.returned : event.returned.previous;
    }
    prepend_event(addresses, entry.accepted);
    return true;
}

static bool describe_timeline(const kq_call *call, uint64_t id, kq_collection *job, kq_error *err)
{
    kq_core *core = call->core;
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(kq_address));
    if (!trace_back(core, id, job, addresses, err))
        return false;
    kq_collection timeline = kq_begin_array(kq_key(job, "timeline"));
    int64_t previous_us = 0;
    for (guint i = 0; i < addresses->len; i++) {
        kq_event event;
        if (!kq_journal_read(core->journal, g_array_index(addresses, kq_address, i), 0, &event,
                             err))
            return false;
        kq_collection map = kq_begin_map(kq_item(&timeline));
        kq_describe_event(call, &event, &map);
        if (i > 0)
            kq_put_span_ms(&map, event.type == KQ_EVENT_LEASED ? "waited_ms" : "took_ms",
                           event.time_us - previous_us);
        previous_us = event.time_us;
    }
    return true;
}

bool kq_handle_job(kq_call *call, kq_error *err)
{
    kq_event event;
    if (!read_acceptance(call, &event, err))
        return false;
    uint64_t id = event.accepted.id;
    kq_collection job = kq_begin_map(kq_key(&call->reply, "job"));
    describe_terms(&event.accepted, &job);
    describe_place(call->core, kq_job_find(call->core, id), &job);
    return kq_summarise_job(call, &event, &job, err) && describe_timeline(call, id, &job, err);
}

static bool is_linked(const kq_port *port, kq_bytes links)
{
    for (size_t i = 0; i < kq_link_count(links); i++)
        if (kq_link_at(links, i).to == port->offset && kq_link_at(links, i).size == port->size)
            return true;
    return false;
}

bool kq_handle_inputs(kq_call *call, kq_error *err)
{
    kq_event event;
    const kq_accepted_event *job = &event.accepted;
    if (!read_acceptance(call, &event, err))
        return false;
    const kq_form *form = kq_form_of_event(call->core, job, err);
    void *bytes = kq_call_allocate(call, job->inputs.size);
    if (!form || !kq_journal_load(call->core->journal, &job->inputs, bytes, err))
        return false;
    const kq_ports *all = &form->layout->inputs;
    kq_port ports[KQ_MAX_PORTS];
    kq_ports own = {ports};
    for (size_t i = 0; i < all->count; i++) {
        if (is_linked(&all->ports[i], job->links))
            continue;
        ports[own.count] = all->ports[i];
        ports[own.count++].offset = own.size;
        own.size += all->ports[i].size;
    }
    kq_pack_ports(kq_key(&call->reply, "inputs"), &own, bytes);
    return true;
}
