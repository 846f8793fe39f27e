/* Does for the core what the server does, one small step at a time. */
#include "tests/simulator/world.h"

static void insist(sim_world *world, bool ok, const kq_error *err)
{
    if (!ok)
        g_error("seed %u: %s", world->options.seed, err->message);
}

void sim_broker_start(sim_world *world)
{
    sim_broker *broker = &world->broker;
    kq_core_options options = {
        .max_jobs = 60, .max_bytes = 1 << 20, .heartbeat_us = SIM_HEARTBEAT_US};
    kq_error err;
    broker->journal = kq_journal_new(memory_disk_open(&world->disk));
    broker->index = kq_index_open(world->options.index_dir, &err);
    insist(world, broker->index, &err);
    broker->core = kq_core_recover(broker->journal, broker->index, &options, &err);
    insist(world, broker->core, &err);
    kq_core_start(broker->core, world->now_us, world->now_us + world->wall_skew_us);
    insist(world, kq_journal_sync(broker->journal, &err), &err);
    broker->synced_blocks = world->disk.blocks->len;
}

static void write_commit(sim_world *world)
{
    kq_error err;
    world->broker.synced_blocks = world->disk.blocks->len;
    insist(world, kq_commit_write(world->broker.commit, 0, &err), &err);
    world->broker.is_written = true;
}

static void checkpoint(sim_world *world)
{
    kq_error err;
    kq_core_checkpoint(world->broker.core);
    insist(world, kq_index_write(world->broker.index, &err), &err);
    kq_index_thaw(world->broker.index);
}

/* Sealing, writing and settling are separate steps, so that a crash can fall between them. */
void sim_broker_advance_commit(sim_world *world)
{
    sim_broker *broker = &world->broker;
    if (!broker->commit) {
        broker->commit = kq_journal_seal(broker->journal);
        broker->is_written = false;
    } else if (!broker->is_written) {
        write_commit(world);
    } else {
        kq_commit_settle(g_steal_pointer(&broker->commit));
        if (world->options.index_dir && kq_journal_open_bytes(broker->journal) == 0 &&
            sim_chance(world, 15))
            checkpoint(world);
    }
}

void sim_broker_halt(sim_world *world, bool cleanly)
{
    sim_broker *broker = &world->broker;
    if (cleanly)
        kq_core_stop(broker->core);
    while (cleanly && (broker->commit || kq_journal_open_bytes(broker->journal) > 0))
        sim_broker_advance_commit(world);
    if (world->options.lying_disk && !cleanly)
        g_ptr_array_set_size(world->disk.blocks, (int)broker->synced_blocks);
    g_clear_pointer(&broker->commit, kq_commit_free);
    g_clear_pointer(&broker->core, kq_core_free);
    g_clear_pointer(&broker->index, kq_index_close);
    g_clear_pointer(&broker->journal, kq_journal_close);
}

/* A message that is under way when the broker dies may still reach the next one. */
void sim_broker_hear(sim_world *world, sim_link *link)
{
    sim_packet *packet = g_queue_pop_head(&link->up);
    if (!packet)
        return;
    kq_core_set_time(world->broker.core, world->now_us, world->now_us + world->wall_skew_us);
    kq_core_receive(world->broker.core, (kq_bytes){&link->address, sizeof link->address},
                    sim_bytes(packet->head), sim_bytes(packet->data));
    sim_packet_free(packet);
}

static sim_link *find_link(sim_world *world, uint64_t address)
{
    for (sim_worker *worker = world->workers; worker < world->workers + SIM_WORKERS; worker++) {
        if (worker->control.address == address)
            return &worker->control;
        if (worker->data.address == address)
            return &worker->data;
    }
    return world->client.address == address ? &world->client : NULL;
}

static GBytes *join(const GPtrArray *pieces)
{
    kq_buffer whole = {0};
    for (guint i = 0; i < pieces->len; i++)
        kq_buffer_append(&whole, g_bytes_get_data(pieces->pdata[i], NULL),
                         g_bytes_get_size(pieces->pdata[i]));
    return g_bytes_new_take(whole.data, whole.size);
}

void sim_broker_think(sim_world *world)
{
    kq_core *core = world->broker.core;
    kq_letter *letter;
    kq_core_set_time(core, world->now_us, world->now_us + world->wall_skew_us);
    kq_core_step(core);
    while ((letter = kq_core_pop(core))) {
        sim_link *link = find_link(world, kq_id_at(letter->address, 0));
        g_autoptr(GBytes) head = g_bytes_new(letter->head.data, letter->head.size);
        g_autoptr(GBytes) data = letter->data ? join(letter->data) : NULL;
        if (link)
            sim_post(world, &link->down, head, data);
        else
            kq_core_unreachable(core, letter->peer);
        kq_letter_free(letter);
    }
}
