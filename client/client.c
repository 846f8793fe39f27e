#include "client/client.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/convert.h"
#include "common/clock.h"
#include "common/huddle.h"
#include "common/limits.h"

#define DEFAULT_CONNECT_MS 2000
#define DEFAULT_PATIENCE_MS 60000
#define DEFAULT_WINDOW_BYTES (256 * KQ_MIB)
#define LARGE_HOST_CPUS 8 /* on a smaller one, many callers that poll cost more than they gain */
#define SCRATCH_BYTES (64 << 10)
#define CENTURY_MS (100ULL * 365 * 24 * 3600 * 1000)

int64_t kq_client_span_us(uint64_t span_ms)
{
    return (int64_t)MIN(span_ms, CENTURY_MS) * KQ_MS;
}

static struct timespec timespec_of(int64_t time_us)
{
    return (struct timespec){time_us / KQ_SECOND, time_us % KQ_SECOND * 1000};
}

/* --- Driving -------------------------------------------------------------------------------- */

/* Receivers run without the lock, so that callbacks and other threads can add calls meanwhile. */
static void deliver(kernq_client *client)
{
    GArray *deliveries = client->exchange.deliveries;
    pthread_mutex_unlock(&client->lock);
    for (size_t i = 0; i < deliveries->len; i++) {
        const kq_delivery *due = &g_array_index(deliveries, kq_delivery, i);
        due->ticket.receive(&due->ticket, &due->answer, client->scratch);
        msgpack_zone_clear(client->scratch);
    }
    pthread_mutex_lock(&client->lock);
    for (size_t i = 0; i < deliveries->len; i++)
        --*g_array_index(deliveries, kq_delivery, i).ticket.unanswered;
    kq_exchange_forget_deliveries(&client->exchange);
}

static void take_reply(kernq_client *client, kq_frames *frames)
{
    kq_error unused;
    pthread_mutex_unlock(&client->lock);
    kq_frames_join(frames, 1);
    const kq_value *reply = kq_unpack(&client->unpacker, kq_frame_bytes(frames, 0), &unused);
    pthread_mutex_lock(&client->lock);
    if (reply)
        kq_exchange_on_reply(&client->exchange, reply, kq_frame_bytes(frames, 1));
}

static bool poll_until(void *fds, int64_t alarm_us)
{
    int64_t left_us = alarm_us - kq_clock_us();
    struct timespec timeout = timespec_of(MAX(left_us, 0));
    return ppoll(fds, 1 + KQ_UPLINK_FDS, alarm_us == KQ_NEVER ? NULL : &timeout, NULL) != 0;
}

static void sleep_until(kernq_client *client, int64_t alarm_us)
{
    struct pollfd fds[1 + KQ_UPLINK_FDS] = {{.fd = client->wake_fd, .events = POLLIN}};
    kq_uplink_get_fds(client->exchange.uplink, fds + 1);
    client->asleep_until_us = alarm_us;
    pthread_mutex_unlock(&client->lock);

    kq_huddle_wait(poll_until, fds, alarm_us);
    if (fds[0].revents)
        eventfd_read(client->wake_fd, &(eventfd_t){0});

    pthread_mutex_lock(&client->lock);
    client->asleep_until_us = 0;
}

static void take_turn(kernq_client *client)
{
    kq_exchange *exchange = &client->exchange;
    kq_frames frames;
    kq_exchange_tick(exchange);
    kq_uplink_event event = kq_uplink_next(exchange->uplink, &frames);
    if (event == KQ_UPLINK_REPLY)
        take_reply(client, &frames);
    else if (event == KQ_UPLINK_CONNECTED)
        kq_exchange_on_connected(exchange);
    else if (event == KQ_UPLINK_LOST)
        kq_exchange_on_lost(exchange);

    bool has_deliveries = exchange->deliveries->len > 0;
    if (has_deliveries)
        deliver(client);
    if (has_deliveries || event == KQ_UPLINK_REPLY)
        pthread_cond_broadcast(&client->progress);
    else if (event == KQ_UPLINK_IDLE)
        sleep_until(client, kq_exchange_alarm_us(exchange));
    if (event == KQ_UPLINK_REPLY)
        kq_frames_close(&frames);
}

static void take_wheel(kernq_client *client)
{
    client->has_driver = true;
    client->driver = pthread_self();
}

static bool is_driving(const kernq_client *client)
{
    return client->has_driver && pthread_equal(client->driver, pthread_self());
}

static void wake_driver(kernq_client *client)
{
    client->asleep_until_us = 0;
    eventfd_write(client->wake_fd, 1);
}

/* A caller sends for itself, and disturbs the driver only if that changes what it waits for. */
static void update_driver(kernq_client *client)
{
    if (client->asleep_until_us &&
        (kq_exchange_alarm_us(&client->exchange) < client->asleep_until_us ||
         kq_uplink_missed_signal(client->exchange.uplink)))
        wake_driver(client);
}

static void *run_thread(void *data)
{
    kernq_client *client = data;
    pthread_setname_np(pthread_self(), "kernq-client");
    pthread_mutex_lock(&client->lock);
    while (client->has_driver)
        pthread_cond_wait(&client->progress, &client->lock);
    take_wheel(client);
    while (!client->is_closing)
        take_turn(client);
    kq_exchange_abort(&client->exchange);
    deliver(client);
    pthread_mutex_unlock(&client->lock);
    return NULL;
}

/* Signals are for the program's own threads. */
static bool start_thread(kernq_client *client, kernq_error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&client->thread, NULL, run_thread, client);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    client->has_thread = failure == 0;
    return client->has_thread ||
           kq_client_fail(err, KERNQ_IO, "start a thread: %s", g_strerror(failure));
}

/* --- Calls ---------------------------------------------------------------------------------- */

bool kq_client_begin_blocking(kernq_client *client, kernq_error *err)
{
    pthread_mutex_lock(&client->lock);
    kq_huddle_allow(!client->has_thread && client->is_host_large);
    if (!is_driving(client))
        return true;
    pthread_mutex_unlock(&client->lock);
    return kq_client_fail(err, KERNQ_INVALID, "a callback may not make a blocking call");
}

void kq_client_end_blocking(kernq_client *client, const size_t *unanswered)
{
    update_driver(client);
    while (*unanswered) {
        if (client->has_driver || client->has_thread) {
            pthread_cond_wait(&client->progress, &client->lock);
            continue;
        }
        take_wheel(client);
        while (*unanswered && !client->has_thread)
            take_turn(client);
        client->has_driver = false;
        pthread_cond_broadcast(&client->progress);
    }
    pthread_mutex_unlock(&client->lock);
}

static bool await_room(kernq_client *client, int64_t deadline_us, kernq_error *err)
{
    while (client->exchange.intake_bytes >= client->window_bytes && !is_driving(client)) {
        struct timespec until = timespec_of(deadline_us);
        if (pthread_cond_clockwait(&client->progress, &client->lock, CLOCK_MONOTONIC, &until))
            return kq_client_fail(err, KERNQ_FULL,
                                  "%zu bytes of earlier calls are not accepted yet",
                                  client->exchange.intake_bytes);
    }
    return true;
}

bool kq_client_begin_async(kernq_client *client, int64_t deadline_us, kernq_error *err)
{
    pthread_mutex_lock(&client->lock);
    kq_huddle_allow(false);
    if (client->is_closing)
        kq_client_fail(err, KERNQ_CLOSED, "the client is being closed");
    else if ((client->has_thread || start_thread(client, err)) &&
             (!deadline_us || await_room(client, deadline_us, err)))
        return true;
    pthread_mutex_unlock(&client->lock);
    return false;
}

void kq_client_end_async(kernq_client *client, size_t ticket_count)
{
    client->unanswered += ticket_count;
    update_driver(client);
    pthread_mutex_unlock(&client->lock);
}

bool kernq_flush(kernq_client *client, kernq_error *err)
{
    if (!kq_client_begin_blocking(client, err))
        return false;
    kq_client_end_blocking(client, &client->unanswered);
    return true;
}

/* --- Opening and closing -------------------------------------------------------------------- */

kernq_client *kernq_open(const kernq_options *options, kernq_error *err)
{
    kernq_options given = options ? *options : (kernq_options){0};
    g_autofree char *endpoint = kq_endpoint_choose(given.endpoint, given.dir);
    kq_error cause;
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0) {
        kq_client_fail(err, KERNQ_IO, "make an eventfd: %s", g_strerror(errno));
        return NULL;
    }
    kq_uplink *uplink =
        kq_uplink_open(endpoint, (kq_security){given.key_file, given.insecure}, &cause);
    if (!uplink) {
        close(wake_fd);
        kq_client_export_error(err, &cause);
        return NULL;
    }
    kernq_client *client = g_new0(kernq_client, 1);
    pthread_mutex_init(&client->lock, NULL);
    pthread_cond_init(&client->progress, NULL);
    client->window_bytes = given.window_bytes ? given.window_bytes : DEFAULT_WINDOW_BYTES;
    client->wake_fd = wake_fd;
    client->is_host_large = g_get_num_processors() >= LARGE_HOST_CPUS;
    client->scratch = msgpack_zone_new(SCRATCH_BYTES);
    kq_exchange_init(
        &client->exchange, uplink,
        kq_client_span_us(given.connect_ms ? given.connect_ms : DEFAULT_CONNECT_MS),
        kq_client_span_us(given.patience_ms ? given.patience_ms : DEFAULT_PATIENCE_MS));
    client->exchange.is_chained = given.chained;
    return client;
}

void kernq_close(kernq_client *client)
{
    if (!client)
        return;
    pthread_mutex_lock(&client->lock);
    client->is_closing = true;
    wake_driver(client);
    pthread_mutex_unlock(&client->lock);
    if (client->has_thread)
        pthread_join(client->thread, NULL);

    kq_uplink_close(client->exchange.uplink);
    kq_exchange_clear(&client->exchange);
    kq_unpacker_free(&client->unpacker);
    msgpack_zone_free(client->scratch);
    close(client->wake_fd);
    pthread_cond_destroy(&client->progress);
    pthread_mutex_destroy(&client->lock);
    g_free(client);
}

const char *kernq_endpoint(const kernq_client *client)
{
    return kq_uplink_endpoint(client->exchange.uplink);
}
