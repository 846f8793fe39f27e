#include "client/outgoing.h"

#include "client/convert.h"
#include "common/clock.h"
#include "common/limits.h"

/* Large enough to make the cost of a message vanish, and small enough that several are in flight,
 * so that sending, committing and computing overlap. */
#define FULL_JOBS 1024
#define FULL_BYTES (2 * KQ_MIB)

#define FIRST_WAIT_US (100 * KQ_MS)

static const struct {
    const char *op;
    const char *list;
    bool waits;
} asks[] = {
    [KQ_ASK_SUBMIT] = {"submit", "jobs", false}, [KQ_ASK_RUN] = {"run", "jobs", true},
    [KQ_ASK_RESULTS] = {"results", "ids", true}, [KQ_ASK_CANCEL] = {"cancel", "ids", false},
    [KQ_ASK_OTHER] = {NULL, NULL, false},
};

/* The list comes first, so that jobs are encoded straight into the frame that is sent. */
static void start_frame(kq_outgoing *request)
{
    request->frame = kq_uplink_frame_new(request->uplink, KQ_HEAD_FRAME);
    request->fields = kq_begin_map(&request->frame->buffer);
    if (asks[request->ask].list)
        request->items = kq_begin_array(kq_key(&request->fields, asks[request->ask].list));
}

kq_outgoing *kq_outgoing_new(kq_uplink *uplink, kq_ask ask, const char *pipeline, const char *queue)
{
    kq_outgoing *request = g_new0(kq_outgoing, 1);
    request->ask = ask;
    request->pipeline = g_strdup(pipeline);
    request->queue = g_strdup(queue);
    request->tickets = g_array_new(false, false, sizeof(kq_ticket));
    request->created_us = kq_clock_us();
    request->uplink = uplink;
    request->link.data = request;
    start_frame(request);
    return request;
}

void kq_outgoing_free(kq_outgoing *request)
{
    kq_uplink_frame_release(request->frame);
    g_array_unref(request->tickets);
    kq_uplink_frame_release(request->data);
    kq_input_pattern_release(request->pattern);
    g_free(request->pipeline);
    g_free(request->queue);
    g_free(request->refusal);
    g_free(request);
}

/* Gives the ticket all that was written since `offset`. */
static size_t add_ticket(kq_outgoing *request, const kq_ticket *ticket, size_t offset)
{
    kq_ticket added = *ticket;
    added.offset = offset;
    added.size = request->frame->buffer.size - offset;
    g_array_append_val(request->tickets, added);
    return added.size;
}

static size_t data_bytes(const kq_outgoing *request)
{
    return request->data ? request->data->buffer.size : 0;
}

static bool follows_pattern(const kq_outgoing *request, const kernq_job *job)
{
    return kq_input_pattern_matches(request->pattern, job) &&
           data_bytes(request) + kq_input_pattern_size(request->pattern) <= KQ_MAX_JOB_BYTES;
}

/* The first job sets the pattern. */
size_t kq_outgoing_add_job(kq_outgoing *request, const kq_ticket *ticket, const kernq_job *job)
{
    if (request->tickets->len == 0 && (request->pattern = kq_input_pattern_new(job)))
        request->data = kq_uplink_frame_new(request->uplink, KQ_DATA_FRAME);
    size_t offset = request->frame->buffer.size;
    kq_ticket added = *ticket;
    added.data_offset = data_bytes(request);
    kq_collection map = kq_begin_map(kq_item(&request->items));
    if (follows_pattern(request, job))
        for (size_t i = 0; i < job->input_count; i++)
            kq_buffer_append(&request->data->buffer, job->inputs[i].tensor.data,
                             job->inputs[i].tensor.size_bytes);
    else
        kq_client_pack_inputs(kq_key(&map, "inputs"), job->inputs, job->input_count);
    kq_client_pack_settings(&map, job);
    if (job->stream && map.count == 1) { /* which the broker reads faster as a bare string */
        map.out->size = offset;
        kq_pack_string(map.out, job->stream);
    }
    added.data_size = data_bytes(request) - added.data_offset;
    request->is_ordered |= job->stream != NULL;
    return add_ticket(request, &added, offset) + added.data_size;
}

void kq_outgoing_add_id(kq_outgoing *request, const kq_ticket *ticket)
{
    size_t offset = request->frame->buffer.size;
    kq_pack_uint(kq_item(&request->items), ticket->id);
    add_ticket(request, ticket, offset);
}

void kq_outgoing_add_fields(kq_outgoing *request, const kq_ticket *ticket, const kq_value *map)
{
    size_t offset = request->frame->buffer.size;
    request->own_fields = map->via.map.size;
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        kq_buffer *out = kq_item(&request->fields);
        kq_pack_object(out, &map->via.map.ptr[i].key);
        kq_pack_object(out, &map->via.map.ptr[i].val);
    }
    add_ticket(request, ticket, offset);
}

bool kq_outgoing_is_open(const kq_outgoing *request)
{
    return !request->is_stale && request->tickets->len < FULL_JOBS &&
           request->frame->buffer.size + data_bytes(request) < FULL_BYTES;
}

bool kq_outgoing_is_wanted(const kq_outgoing *request)
{
    for (size_t i = 0; i < request->tickets->len; i++)
        if (kq_outgoing_ticket(request, i)->receive)
            return true;
    return false;
}

/* The start of the call in the middle, or else of the one after it. 0 if there is only one. */
static size_t find_cut(const kq_outgoing *request)
{
    size_t count = request->tickets->len;
    size_t cut = count / 2 - kq_outgoing_ticket(request, count / 2)->index;
    for (size_t i = count / 2 + 1; cut == 0 && i < count; i++)
        if (kq_outgoing_ticket(request, i)->index == 0)
            cut = i;
    return cut;
}

kq_outgoing *kq_outgoing_split(kq_outgoing *request)
{
    size_t cut = find_cut(request);
    if (cut == 0)
        return NULL;
    kq_outgoing *later =
        kq_outgoing_new(request->uplink, request->ask, request->pipeline, request->queue);
    kq_uplink_frame_release(later->frame);
    later->frame = kq_uplink_frame_share(request->frame);
    later->data = kq_uplink_frame_share(request->data);
    later->pattern = kq_input_pattern_share(request->pattern);
    later->is_ordered = request->is_ordered;
    later->refusal = g_memdup2(request->refusal, sizeof *request->refusal);
    later->is_stale = request->is_stale = true;
    g_array_append_vals(later->tickets, kq_outgoing_ticket(request, cut),
                        request->tickets->len - cut);
    g_array_set_size(request->tickets, cut);
    return later;
}

static void rewrite_data(kq_outgoing *request)
{
    kq_uplink_frame *old = request->data;
    request->data = kq_uplink_frame_new(request->uplink, KQ_DATA_FRAME);
    for (size_t i = 0; i < request->tickets->len; i++) {
        kq_ticket *ticket = kq_outgoing_ticket(request, i);
        kq_bytes bytes =
            kq_bytes_slice(kq_buffer_bytes(&old->buffer), ticket->data_offset, ticket->data_size);
        ticket->data_offset = data_bytes(request);
        kq_buffer_append(&request->data->buffer, bytes.data, bytes.size);
    }
    kq_uplink_frame_release(old);
}

static void rewrite_frame(kq_outgoing *request)
{
    kq_uplink_frame *old = request->frame;
    g_autoptr(GArray) tickets = request->tickets;
    request->tickets = g_array_sized_new(false, false, sizeof(kq_ticket), tickets->len);
    start_frame(request);
    kq_buffer *out = &request->frame->buffer;
    for (size_t i = 0; i < tickets->len; i++) {
        const kq_ticket *ticket = &g_array_index(tickets, kq_ticket, i);
        size_t offset = out->size;
        if (!ticket->receive && !request->was_lost)
            continue;
        if (asks[request->ask].list)
            kq_item(&request->items);
        kq_buffer_append(out, old->buffer.data + ticket->offset, ticket->size);
        add_ticket(request, ticket, offset);
    }
    for (uint32_t i = 0; i < request->own_fields; i++)
        kq_item(&request->fields);
    kq_uplink_frame_release(old);
    if (request->data)
        rewrite_data(request);
}

/* The broker answers when all of the jobs are final. Waiting in slices, which grow, keeps a slow
 * job from holding back the others, and tells us early that they were accepted. */
static uint64_t choose_wait_ms(const kq_outgoing *request, int64_t now_us)
{
    int64_t until_us = now_us + MAX(FIRST_WAIT_US, (now_us - request->created_us) / 2);
    for (size_t i = 0; i < request->tickets->len; i++) {
        const kq_ticket *ticket = kq_outgoing_ticket(request, i);
        if (ticket->receive)
            until_us = MIN(until_us, ticket->wait_until_us);
    }
    return until_us > now_us ? (until_us - now_us + KQ_MS - 1) / KQ_MS : 0;
}

void kq_outgoing_send(kq_outgoing *request, uint64_t producer, uint64_t follows, int64_t now_us)
{
    if (request->is_stale)
        rewrite_frame(request);
    kq_collection *fields = &request->fields;
    kq_pack_uint(kq_key(fields, "ref"), request->ref);
    if (asks[request->ask].op)
        kq_pack_string(kq_key(fields, "op"), asks[request->ask].op);
    if (asks[request->ask].waits) {
        kq_pack_uint(kq_key(fields, "wait_ms"), choose_wait_ms(request, now_us));
        kq_pack_bool(kq_key(fields, "terse"), true);
        kq_pack_bool(kq_key(fields, "frames"), true);
    }
    if (request->pattern)
        kq_input_pattern_pack(request->pattern, kq_key(fields, "like"));
    if (kq_outgoing_adds_jobs(request)) {
        kq_pack_string(kq_key(fields, "pipeline"), request->pipeline);
        kq_pack_uint(kq_key(fields, "producer"), producer);
        kq_pack_uint(kq_key(fields, "seq"), request->seq);
    }
    if (request->queue)
        kq_pack_string(kq_key(fields, "queue"), request->queue);
    if (follows)
        kq_pack_uint(kq_key(fields, "follows"), follows);
    request->is_stale = true;
    kq_uplink_send(request->uplink, request->frame, data_bytes(request) ? request->data : NULL,
                   request->ref);
}
