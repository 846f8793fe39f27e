#include "worker/assignment.h"

static size_t bytes_in(const kq_assignment *assignment, const kq_order *order)
{
    return assignment->input_bytes + (order->flags & KQ_LOAD_BYTES ? order->state_bytes : 0);
}

static size_t bytes_out(const kq_assignment *assignment, const kq_order *order)
{
    return assignment->output_bytes + (order->flags & KQ_SNAPSHOT ? order->state_bytes : 0);
}

static bool lay_out(kq_assignment *assignment, kq_bytes orders)
{
    size_t in_total = 0;
    size_t out_total = 0;
    for (size_t i = 0; i < assignment->count; i++) {
        kq_order *order = &assignment->seats[i].order;
        memcpy(order, (const uint8_t *)orders.data + i * sizeof *order, sizeof *order);
        in_total += bytes_in(assignment, order);
        out_total += bytes_out(assignment, order);
    }
    size_t data_size = 0;
    const uint8_t *inputs =
        assignment->data ? g_bytes_get_data(assignment->data, &data_size) : NULL;
    if (data_size != in_total)
        return false;
    uint8_t *outputs = kq_buffer_extend(&assignment->outputs, out_total);
    inputs = inputs ? inputs : outputs;
    for (kq_seat *seat = assignment->seats; seat < assignment->seats + assignment->count; seat++) {
        seat->inputs = inputs;
        seat->outputs = outputs;
        inputs += bytes_in(assignment, &seat->order);
        outputs += bytes_out(assignment, &seat->order);
    }
    return true;
}

kq_assignment *kq_assignment_new(const kq_batch *batch, GBytes *data)
{
    size_t count = batch->orders.size / sizeof(kq_order);
    if (count == 0 || batch->dims.size > sizeof(kq_dims) ||
        batch->version.size >= sizeof(kq_content_id))
        return NULL;
    kq_assignment *assignment = g_new(kq_assignment, 1);
    *assignment = (kq_assignment){.lease = batch->lease,
                                  .solo = batch->solo,
                                  .input_bytes = batch->input_bytes,
                                  .output_bytes = batch->output_bytes,
                                  .count = count,
                                  .seats = g_new(kq_seat, count),
                                  .reports = g_new0(kq_report, count),
                                  .data = data ? g_bytes_ref(data) : NULL,
                                  .launch_limit = batch->solo ? 1 : count};
    if (batch->version.size)
        memcpy(assignment->version.text, batch->version.data, batch->version.size);
    if (batch->dims.size)
        memcpy(&assignment->dims, batch->dims.data, batch->dims.size);
    if (lay_out(assignment, batch->orders))
        return assignment;
    kq_assignment_free(assignment);
    return NULL;
}

void kq_assignment_free(kq_assignment *assignment)
{
    g_clear_pointer(&assignment->data, g_bytes_unref);
    kq_buffer_free(&assignment->outputs);
    kq_buffer_free(&assignment->causes);
    g_free(assignment->seats);
    g_free(assignment->reports);
    g_free(assignment);
}

void kq_assignment_refuse(kq_assignment *assignment, size_t first, size_t end, kq_verdict verdict,
                          const char *cause)
{
    uint32_t offset = (uint32_t)assignment->causes.size;
    kq_buffer_append(&assignment->causes, cause, strlen(cause) + 1);
    for (size_t i = first; i < end; i++) {
        const kq_seat *seat = &assignment->seats[i];
        if (assignment->reports[i].verdict != KQ_VERDICT_DONE)
            continue;
        assignment->reports[i] = (kq_report){.verdict = verdict, .cause = offset};
        memset(seat->outputs, 0, bytes_out(assignment, &seat->order));
    }
}
