#include "broker/core/leases.h"

#include "broker/core/catalog.h"
#include "broker/core/outbox.h"
#include "broker/core/outcomes.h"
#include "broker/core/streams.h"

kq_lease *kq_lease_new(kq_worker *worker)
{
    kq_lease *lease = g_new0(kq_lease, 1);
    lease->worker = worker;
    lease->slots = g_array_new(false, false, sizeof(kq_slot));
    return lease;
}

void kq_lease_free(kq_core *core, kq_lease *lease)
{
    if (lease->form)
        kq_form_release(core, lease->form);
    g_array_unref(lease->slots);
    g_free(lease);
}

/* A suspect runs only under a durable lease, so that it is remembered if it takes down the host. */
void kq_lease_send(kq_core *core, kq_lease *lease, kq_bytes orders, GPtrArray *data)
{
    kq_worker *worker = lease->worker;
    lease->number = ++core->last_serial;
    if (worker->leases.length == 0)
        worker->progress_us = core->now_us;
    g_queue_push_tail(&worker->leases, lease);

    kq_work message = {KQ_WORK_BATCH,
                       .batch = {.lease = lease->number,
                                 .floor = ((const kq_lease *)worker->leases.head->data)->number,
                                 .orders = orders,
                                 .solo = lease->suspicion != KQ_TRUSTED}};
    if (lease->form) {
        message.batch.version = kq_text(lease->form->version->signature->version.text);
        message.batch.dims = kq_form_dims(lease->form);
        message.batch.input_bytes = lease->form->layout->inputs.size;
        message.batch.output_bytes = lease->form->layout->outputs.size;
    }
    kq_send_work(core, worker, &message, data, message.batch.solo ? KQ_WHEN_DURABLE : KQ_AT_ONCE);
}

static void send_parking(kq_core *core, kq_worker *worker)
{
    kq_lease *lease = g_steal_pointer(&worker->parking);
    g_autofree kq_order *orders = g_new(kq_order, lease->slots->len);
    for (guint i = 0; i < lease->slots->len; i++) {
        const kq_slot *slot = kq_lease_slot(lease, i);
        orders[i] = (kq_order){.tenure = slot->parked ? slot->parked->tenure : 0,
                               .state_bytes = slot->state_bytes,
                               .flags = slot->flags};
    }
    kq_lease_send(core, lease, (kq_bytes){orders, lease->slots->len * sizeof *orders}, NULL);
}

void kq_lease_add_parking(kq_core *core, kq_stream *stream)
{
    kq_worker *worker = stream->owner;
    if (!worker->parking)
        worker->parking = kq_lease_new(worker);
    kq_lease *lease = worker->parking;
    stream->parking = lease;
    stream->parking_slot = lease->slots->len;
    kq_lease_add_slot(lease, (kq_slot){.parked = stream,
                                       .flags = KQ_SNAPSHOT | KQ_RELEASE,
                                       .state_bytes = (uint32_t)stream->state_bytes});
    if (lease->slots->len == KQ_MAX_BATCH || lease->result_bytes >= KQ_LEASE_BYTES)
        send_parking(core, worker);
}

void kq_leases_flush(kq_core *core, kq_worker *worker)
{
    const size_t most_bytes = KQ_MAX_BATCH * sizeof(kq_order);
    kq_bytes drops = kq_buffer_bytes(&worker->drops);
    for (size_t sent = 0; sent < drops.size; sent += most_bytes) {
        kq_bytes orders = kq_bytes_slice(drops, sent, MIN(most_bytes, drops.size - sent));
        kq_send_work(core, worker, &(kq_work){KQ_WORK_BATCH, .batch.orders = orders}, NULL,
                     KQ_AT_ONCE);
    }
    worker->drops.size = 0;
    if (worker->parking)
        send_parking(core, worker);
}

void kq_lease_close(kq_core *core, kq_lease *lease)
{
    kq_worker *worker = lease->worker;
    for (guint i = 0; i < lease->slots->len; i++) {
        const kq_slot *slot = kq_lease_slot(lease, i);
        if (slot->job)
            kq_job_requeue(core, slot->job);
        if (slot->parked) {
            slot->parked->parking = NULL;
            kq_stream_break(core, slot->parked);
        }
    }
    if (g_queue_peek_head(&worker->leases) == lease)
        worker->progress_us = core->now_us;
    g_queue_remove(&worker->leases, lease);
    kq_lease_free(core, lease);
}

void kq_leases_send_roll(kq_core *core, kq_worker *worker)
{
    kq_buffer *open = &core->scratch;
    open->size = 0;
    for (const GList *link = worker->leases.head; link; link = link->next)
        kq_buffer_append(open, &((const kq_lease *)link->data)->number, sizeof(uint64_t));
    kq_work message = {KQ_WORK_ROLL, .roll = {.journal = core->totals.journal,
                                              .hello = worker->hello_number,
                                              .heartbeat_us = core->options.heartbeat_us,
                                              .last_lease = core->last_serial,
                                              .open = kq_buffer_bytes(open),
                                              .dismissed = worker->dismissed}};
    kq_send_work(core, worker, &message, NULL, worker->dismissed ? KQ_WHEN_DURABLE : KQ_AT_ONCE);
}
