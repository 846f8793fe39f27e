#include "tests/simulator/world.h"

enum {
    MAX_CALM_STEPS = 2000000
};

void sim_complain(sim_world *world, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    if (world->verdict.code == KQ_OK)
        kq_error_set(&world->verdict, KQ_ERR_CORRUPT, "seed %u: %s", world->options.seed, text);
}

static sim_worker *any_worker(sim_world *world)
{
    return &world->workers[sim_below(world, world->worker_count)];
}

static void pass_time(sim_world *world)
{
    world->now_us += sim_below(world, SIM_HEARTBEAT_US / 4);
    if (world->now_us < world->beat_us)
        return;
    world->beat_us = world->now_us + SIM_HEARTBEAT_US;
    for (int i = 0; i < world->worker_count; i++)
        sim_worker_beat(world, &world->workers[i]);
    if (sim_chance(world, 40))
        sim_producer_resend(world->producer);
}

static void serve(sim_world *world)
{
    sim_worker *worker = any_worker(world);
    sim_link *links[] = {&world->client, &worker->data, &worker->data, &worker->control};
    int roll = sim_below(world, G_N_ELEMENTS(links) + 2);
    if (roll < (int)G_N_ELEMENTS(links))
        sim_broker_hear(world, links[roll]);
    else
        sim_broker_advance_commit(world);
    if (sim_chance(world, 70))
        sim_broker_think(world);
}

static void take_step(sim_world *world)
{
    int roll = sim_below(world, 100);
    if (roll < 45 && world->broker.core)
        serve(world);
    else if (roll == 0)
        sim_broker_start(world);
    else if (roll < 88)
        sim_worker_act(world, any_worker(world));
    else if (roll < 97)
        sim_producer_hear(world->producer);
    else
        pass_time(world);
}

/* None of these may cost any job an attempt. */
static void disturb(sim_world *world)
{
    int roll = sim_below(world, 5);
    if (roll == 0 && world->broker.core)
        sim_broker_halt(world, true);
    else if (roll == 1)
        any_worker(world)->draining = true;
    else if (roll == 2)
        sim_link_connect(world, &any_worker(world)->data);
    else if (roll == 3)
        sim_link_connect(world, &world->client);
    else if (world->broker.core)
        world->wall_skew_us += sim_chance(world, 50) ? G_TIME_SPAN_DAY : -G_TIME_SPAN_DAY;
}

/* These may, but only one that was running alone. */
static void cause_outage(sim_world *world)
{
    int roll = sim_below(world, 4);
    world->outages++;
    if (roll == 0 && world->broker.core) {
        sim_broker_halt(world, false);
    } else if (roll == 1) {
        sim_worker_start(world, any_worker(world));
    } else if (roll == 2) {
        sim_worker_crash_executor(any_worker(world), "killed");
    } else {
        /* Every worker stalls until it is given up, and then carries on as if it had not. */
        for (int i = 0; world->broker.core && i < 2 * KQ_MISSED_HEARTBEATS; i++) {
            world->now_us += SIM_HEARTBEAT_US;
            sim_broker_think(world);
        }
    }
}

static void complain_of_stall(sim_world *world)
{
    const GArray *jobs = sim_producer_jobs(world->producer);
    g_autoptr(GString) text = g_string_new("the story never ended");
    for (guint i = 0; i < jobs->len; i++) {
        const sim_job *job = &g_array_index(jobs, sim_job, i);
        if (!job->status)
            g_string_append_printf(text, "\njob %" G_GUINT64_FORMAT ": %s", job->id, job->reason);
    }
    sim_complain(world, "%s", text->str);
}

static void tell_story(sim_world *world)
{
    int stormy_steps = 500 + sim_below(world, 4000);
    for (int step = 0; step < stormy_steps && !world->verdict.code; step++) {
        take_step(world);
        int roll = sim_below(world, 1000);
        if (roll < 20)
            sim_producer_act(world->producer);
        else if (roll < 23)
            disturb(world);
        else if (roll < 26 && world->has_outages)
            cause_outage(world);
    }
    world->mishap_percent = 0;
    for (int step = 0; !world->verdict.code; step++) {
        take_step(world);
        if (step % 64 == 0 && world->broker.core && sim_producer_is_done(world->producer))
            return;
        if (step == MAX_CALM_STEPS)
            complain_of_stall(world);
    }
}

bool sim_run(const sim_options *options, kq_error *err)
{
    static const int mishap_percents[] = {0, 2, 10, 20};
    sim_world world = {.options = *options, .random = g_rand_new_with_seed(options->seed)};
    world.mishap_percent = mishap_percents[sim_below(&world, G_N_ELEMENTS(mishap_percents))];
    world.has_outages = sim_chance(&world, 60);
    world.max_streams = sim_chance(&world, 30) ? 1 + sim_below(&world, 3) : 0;
    world.worker_count = 1 + sim_below(&world, SIM_WORKERS);
    world.stream_count = 1 + sim_below(&world, SIM_STREAMS);
    memory_disk_init(&world.disk);
    sim_broker_start(&world);
    sim_link_connect(&world, &world.client);
    for (int i = 0; i < world.worker_count; i++)
        sim_worker_start(&world, &world.workers[i]);
    world.producer = sim_producer_new(&world);

    tell_story(&world);
    if (!world.verdict.code)
        sim_audit(&world);

    sim_producer_free(world.producer);
    for (int i = 0; i < world.worker_count; i++)
        sim_worker_clear(&world.workers[i]);
    sim_link_clear(&world.client);
    if (world.broker.core)
        sim_broker_halt(&world, false);
    memory_disk_clear(&world.disk);
    g_rand_free(world.random);
    *err = world.verdict;
    return err->code == KQ_OK;
}
