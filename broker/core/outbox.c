#include "broker/core/outbox.h"

#define PEER_ROOM_BYTES (64 * KQ_MIB) /* of replies, with those that wait for a commit */
#define PARTS_PATIENCE_US (60 * KQ_SECOND)

static void free_peer(void *data)
{
    kq_peer *peer = data;
    kq_buffer_free(&peer->parts);
    g_free(peer);
}

void kq_outbox_init(kq_core *core)
{
    core->peers = g_hash_table_new_full(kq_bytes_hash, kq_bytes_match, free_peer, NULL);
}

void kq_outbox_clear(kq_core *core)
{
    g_queue_clear_full(&core->ready, (GDestroyNotify)kq_letter_free);
    g_queue_clear_full(&core->held, (GDestroyNotify)kq_letter_free);
    g_hash_table_unref(core->peers);
}

kq_peer *kq_peer_get(kq_core *core, kq_bytes address)
{
    kq_peer *peer = g_hash_table_lookup(core->peers, &address);
    if (!peer) {
        peer = g_malloc0(sizeof *peer + address.size);
        peer->address = (kq_bytes){memcpy(peer + 1, address.data, address.size), address.size};
        g_hash_table_add(core->peers, peer);
    }
    peer->heard_us = core->now_us;
    return peer;
}

kq_peer *kq_peer_hold(kq_peer *peer)
{
    g_atomic_int_inc(&peer->users);
    return peer;
}

void kq_peer_release(kq_peer *peer)
{
    if (peer)
        g_atomic_int_add(&peer->users, -1);
}

void kq_peer_drop_parts(kq_core *core, kq_peer *peer)
{
    core->part_bytes -= peer->parts.size;
    kq_buffer_free(&peer->parts);
}

static gboolean is_unused(void *key, void *value G_GNUC_UNUSED, void *data)
{
    kq_core *core = data;
    kq_peer *peer = key;
    if (core->now_us - peer->heard_us > PARTS_PATIENCE_US)
        kq_peer_drop_parts(core, peer);
    return g_atomic_int_get(&peer->users) == 0 && peer->parts.size == 0;
}

void kq_peers_sweep(kq_core *core)
{
    g_hash_table_foreach_remove(core->peers, is_unused, core);
}

bool kq_peer_has_room(const kq_peer *peer)
{
    return atomic_load(&peer->unsent_bytes) < PEER_ROOM_BYTES;
}

static size_t footprint(const kq_letter *message)
{
    size_t size_bytes = sizeof *message + message->head.alloc;
    for (guint i = 0; message->data && i < message->data->len; i++)
        size_bytes += g_bytes_get_size(message->data->pdata[i]);
    return size_bytes;
}

void kq_send(kq_core *core, kq_peer *peer, kq_buffer *head, GPtrArray *data, kq_timing timing)
{
    kq_letter *message = g_new(kq_letter, 1);
    *message = (kq_letter){kq_peer_hold(peer), peer->address, *head, data, 0};
    *head = (kq_buffer){0};
    message->size_bytes = footprint(message);
    atomic_fetch_add(&peer->unsent_bytes, message->size_bytes);

    if (timing == KQ_WHEN_DURABLE || peer->held_count > 0) {
        message->needs_end = kq_journal_end(core->journal);
        peer->held_count++;
        g_queue_push_tail(&core->held, message);
    } else {
        g_queue_push_tail(&core->ready, message);
    }
}

void kq_send_work(kq_core *core, const kq_worker *worker, kq_work *message, GPtrArray *data,
                  kq_timing timing)
{
    kq_buffer head = {0};
    message->worker = worker->id;
    message->grant = worker->grant;
    kq_work_encode(message, &head);
    kq_peer *peer = message->type == KQ_WORK_PULSE ? worker->supervisor : worker->executor;
    kq_send(core, peer, &head, data, timing);
}

kq_letter *kq_core_pop(kq_core *core)
{
    if (core->ready.head)
        return g_queue_pop_head(&core->ready);
    kq_letter *message = g_queue_peek_head(&core->held);
    if (!message || message->needs_end > kq_journal_durable_end(core->journal))
        return NULL;
    message->peer->held_count--;
    return g_queue_pop_head(&core->held);
}

bool kq_core_awaits(const kq_core *core, uint64_t sealed_end)
{
    return core->held.tail && ((const kq_letter *)core->held.tail->data)->needs_end > sealed_end;
}

void kq_letter_free(kq_letter *message)
{
    atomic_fetch_sub(&message->peer->unsent_bytes, message->size_bytes);
    kq_peer_release(message->peer);
    kq_buffer_free(&message->head);
    g_clear_pointer(&message->data, g_ptr_array_unref);
    g_free(message);
}
