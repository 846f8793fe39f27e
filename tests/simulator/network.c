/* Messages that may be lost, repeated or overtaken. */
#include "tests/simulator/world.h"

void sim_packet_free(void *data)
{
    sim_packet *packet = data;
    g_bytes_unref(packet->head);
    g_clear_pointer(&packet->data, g_bytes_unref);
    g_free(packet);
}

void sim_link_clear(sim_link *link)
{
    g_queue_clear_full(&link->up, sim_packet_free);
    g_queue_clear_full(&link->down, sim_packet_free);
}

void sim_link_connect(sim_world *world, sim_link *link)
{
    sim_link_clear(link);
    link->world = world;
    link->address = ++world->last_address;
}

static sim_packet *packet_new(GBytes *head, GBytes *data)
{
    sim_packet *packet = g_new(sim_packet, 1);
    *packet = (sim_packet){g_bytes_ref(head), data ? g_bytes_ref(data) : NULL};
    return packet;
}

void sim_post(sim_world *world, GQueue *queue, GBytes *head, GBytes *data)
{
    enum {
        LOST,
        REPEATED,
        OVERTAKING,
        SOUND
    };
    int fate = sim_chance(world, world->mishap_percent) ? sim_below(world, SOUND) : SOUND;
    if (fate == REPEATED || fate == SOUND)
        g_queue_push_tail(queue, packet_new(head, data));
    if (fate == REPEATED || fate == OVERTAKING)
        g_queue_push_nth(queue, packet_new(head, data), sim_below(world, (int)queue->length + 1));
}

void sim_post_buffer(sim_world *world, GQueue *queue, kq_buffer *head)
{
    g_autoptr(GBytes) bytes = g_bytes_new_take(head->data, head->size);
    *head = (kq_buffer){0};
    sim_post(world, queue, bytes, NULL);
}

kq_bytes sim_bytes(GBytes *bytes)
{
    return bytes ? (kq_bytes){g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)}
                 : (kq_bytes){0};
}
