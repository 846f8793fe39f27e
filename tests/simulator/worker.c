/* Does for a runner what the executor and the supervisor do. */
#include "tests/simulator/world.h"

static void send_up(void *context, GBytes *head, GBytes *data)
{
    sim_link *link = context;
    sim_post(link->world, &link->up, head, data);
}

static void start_executor(sim_world *world, sim_worker *worker)
{
    kq_worker_options options = {.max_batch = 1 + sim_below(world, 16),
                                 .max_streams = world->max_streams};
    worker->watch.session++;
    sim_link_connect(world, &worker->data);
    worker->device = sim_device_new(world->random);
    worker->runner =
        kq_runner_new(worker->device, &options, &worker->watch, send_up, &worker->data);
    kq_runner_say_hello(worker->runner);
}

static void end_executor(sim_worker *worker)
{
    g_clear_pointer(&worker->runner, kq_runner_free);
    g_clear_pointer(&worker->device, kq_device_close);
}

void sim_worker_clear(sim_worker *worker)
{
    end_executor(worker);
    sim_link_clear(&worker->control);
    sim_link_clear(&worker->data);
}

void sim_worker_start(sim_world *world, sim_worker *worker)
{
    sim_worker_clear(worker);
    *worker = (sim_worker){0};
    sim_link_connect(world, &worker->control);
    worker->watch.worker = worker->control.address;
    start_executor(world, worker);
    sim_worker_beat(world, worker);
}

void sim_worker_crash_executor(sim_worker *worker, const char *cause)
{
    if (worker->runner)
        kq_watch_blame(&worker->watch, cause, false);
    end_executor(worker);
}

static void send_heartbeat(sim_world *world, sim_worker *worker, bool gone)
{
    kq_buffer head = {0};
    kq_work_encode(&(kq_work){KQ_WORK_HEARTBEAT, .worker = worker->watch.worker,
                              .heartbeat = {.session = worker->watch.session,
                                            .draining = worker->draining,
                                            .gone = gone}},
                   &head);
    sim_post_buffer(world, &worker->control.up, &head);
}

void sim_worker_beat(sim_world *world, sim_worker *worker)
{
    g_queue_clear_full(&worker->control.down, sim_packet_free);
    send_heartbeat(world, worker, false);
    if (worker->runner)
        kq_runner_say_hello(worker->runner);
}

static bool work(sim_world *world, sim_worker *worker, kq_runner_state *state, kq_error *err)
{
    if (!worker->data.down.head || sim_chance(world, 40))
        return kq_runner_step(worker->runner, state, err);
    sim_packet *packet = g_queue_pop_head(&worker->data.down);
    bool ok = kq_runner_receive(worker->runner, sim_bytes(packet->head), packet->data, err);
    sim_packet_free(packet);
    return ok;
}

void sim_worker_act(sim_world *world, sim_worker *worker)
{
    kq_runner_state state = KQ_RUNNER_BUSY;
    kq_error err;
    if (!worker->runner) {
        start_executor(world, worker);
    } else if (!work(world, worker, &state, &err)) {
        if (sim_device_killed_worker(worker->device))
            sim_worker_start(world, worker);
        else
            sim_worker_crash_executor(worker, err.message);
    } else if (state == KQ_RUNNER_DISMISSED) {
        send_heartbeat(world, worker, true);
        while (world->broker.core && worker->control.up.head)
            sim_broker_hear(world, &worker->control);
        sim_worker_start(world, worker);
    }
}
