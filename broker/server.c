#include "broker/server.h"

#include <unistd.h>

#include "broker/folder.h"
#include "broker/router.h"
#include "broker/store.h"
#include "common/clock.h"
#include "common/huddle.h"
#include "common/limits.h"
#include "common/log.h"
#include "common/process.h"
#include "common/socket.h"
#include "common/work.h"

#define DEFAULT_MAX_JOBS 10000000
#define DEFAULT_MAX_BYTES ((uint64_t)256 << 30)
#define DEFAULT_STALL_US (60 * KQ_SECOND)
#define DEFAULT_SEGMENT_BYTES (1024 * KQ_MIB)

typedef struct {
    kq_store *store;
    kq_core *core;
    kq_router *router;
    kq_credentials credentials;
    int signal_fd;
    bool stopping;
} server;

static void await_news(server *self, int64_t deadline_us, bool reading)
{
    zmq_pollitem_t items[2 + KQ_ROUTER_POLL_ITEMS] = {
        {.fd = self->signal_fd, .events = ZMQ_POLLIN},
        {.fd = kq_store_fd(self->store), .events = ZMQ_POLLIN},
    };
    size_t count = 2 + kq_router_poll_items(self->router, reading, items + 2);
    kq_huddle_poll(items, count, deadline_us);
    if (items[0].revents)
        self->stopping = true;
    if (items[1].revents)
        kq_store_acknowledge(self->store);
}

static bool take_turn(server *self, kq_error *err)
{
    int64_t store_us;
    bool is_behind = kq_store_is_behind(self->store);
    kq_core_set_time(self->core, kq_clock_us(), kq_wall_us());
    kq_core_set_deaf(self->core, is_behind);
    bool has_more = !is_behind && kq_router_receive(self->router, self->core);
    kq_huddle_allow(kq_core_is_quiet(self->core));
    int64_t core_us = kq_core_step(self->core);
    if (!kq_store_advance(self->store, &store_us, err))
        return false;
    kq_router_send(self->router, self->core);
    await_news(self, has_more ? 0 : MIN(core_us, store_us), !kq_store_is_behind(self->store));
    return true;
}

static bool load_key(server *self, const char *dir, kq_error *err)
{
    bool is_new;
    if (!kq_folder_load_key(dir, &self->credentials, &is_new, err))
        return false;
    if (is_new && kq_core_has_members(self->core))
        kq_log(KQ_WARN, "broker.key was missing, so no earlier key file fits this broker; restore "
                        "it, or create those keys again");
    return true;
}

static bool open_sockets(server *self, const kq_server_options *options, const char *endpoint,
                         kq_error *err)
{
    const char *tcp_endpoint = NULL;
    self->router = kq_router_open(endpoint, err);
    if (!self->router)
        return false;
    if (options->tcp_endpoint) {
        tcp_endpoint = kq_router_add_tcp(self->router, options->tcp_endpoint,
                                         options->insecure ? NULL : &self->credentials, err);
        if (!tcp_endpoint)
            return false;
        kq_log(options->insecure ? KQ_WARN : KQ_INFO, "listening on %s, %s", tcp_endpoint,
               options->insecure ? "where anyone can run code on the workers" : "for keys");
    }
    kq_log(KQ_INFO, "listening on %s", endpoint);
    if (options->on_ready)
        options->on_ready(options->data, tcp_endpoint);
    return true;
}

static bool serve(server *self, const kq_server_options *options, const char *endpoint,
                  kq_error *err)
{
    self->core = kq_store_core(self->store);
    if (!load_key(self, options->dir, err) || !open_sockets(self, options, endpoint, err))
        return false;
    while (!self->stopping)
        if (!take_turn(self, err))
            return false;
    kq_core_stop(self->core);
    if (!kq_store_flush(self->store, err))
        return false;
    kq_router_send(self->router, self->core);
    return true;
}

static uint64_t choose_segment_bytes(const kq_server_options *options)
{
    if (options->segment_bytes)
        return options->segment_bytes;
    return options->retention.bytes ? MIN(DEFAULT_SEGMENT_BYTES, options->retention.bytes / 8)
                                    : DEFAULT_SEGMENT_BYTES;
}

bool kq_server_run(const kq_server_options *options, kq_error *err)
{
    g_autofree char *endpoint =
        options->endpoint ? g_strdup(options->endpoint) : kq_endpoint_of_dir(options->dir);
    kq_core_options limits = {
        .max_jobs = options->max_jobs ? options->max_jobs : DEFAULT_MAX_JOBS,
        .max_bytes = options->max_bytes ? options->max_bytes : DEFAULT_MAX_BYTES,
        .heartbeat_us = options->heartbeat_us ? options->heartbeat_us : KQ_DEFAULT_HEARTBEAT_US,
        .stall_us = options->stall_us ? options->stall_us : DEFAULT_STALL_US,
        .retention = options->retention,
        .can_rewrite = true,
    };
    if (!kq_endpoint_path(endpoint, err))
        return false;
    server self = {.signal_fd = kq_signals_open(false, err)};
    if (self.signal_fd < 0)
        return false;
    kq_keep_freed_memory();
    kq_ask_for_short_turns();
    limits.broker_key = self.credentials.public_key.text;
    self.store = kq_store_open(options->dir, choose_segment_bytes(options), &limits, err);
    bool ok = self.store && serve(&self, options, endpoint, err);
    kq_router_close(self.router);
    kq_store_close(self.store);
    close(self.signal_fd);
    return ok;
}
