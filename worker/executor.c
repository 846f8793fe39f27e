/* The executor process: the device and a socket around the runner. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/huddle.h"
#include "common/log.h"
#include "common/process.h"
#include "worker/runner.h"

/* A device gives no descriptor to wait on, so it is polled: flat out while a launch is young, and
 * then in naps that stay a small part of its age. */
#define SPIN_US 400
#define MAX_NAP_US 2000
#define READ_EVERY_US 20

typedef struct {
    kq_dealer dealer;
    kq_runner *runner;
    bool disconnected; /* so it says hello as soon as it can */
    int64_t hello_us;
    int64_t read_us;
    int64_t waiting_since_us;
} executor;

static void send_message(void *context, GBytes *head, GBytes *data)
{
    executor *self = context;
    void *socket = self->dealer.socket;
    bool sent = kq_socket_send_bytes(socket, head, data ? ZMQ_SNDMORE : 0);
    if (sent && data)
        sent = kq_socket_send_data(socket, data, self->dealer.contact->is_encrypted, 0);
    self->disconnected = !sent;
}

static bool read_messages(executor *self, kq_error *err)
{
    kq_frames frames;
    bool ok = true;
    while (ok && kq_frames_receive(&frames, self->dealer.socket)) {
        kq_frames_join(&frames, 1);
        g_autoptr(GBytes) data = kq_frames_take(&frames, 1);
        ok = kq_runner_receive(self->runner, kq_frame_bytes(&frames, 0), data, err);
        kq_huddle_allow(kq_runner_job_count(self->runner) <= KQ_HUDDLE_JOBS &&
                        (!data || g_bytes_get_size(data) <= KQ_HUDDLE_BYTES));
        kq_frames_close(&frames);
    }
    return ok;
}

static void await_message(executor *self)
{
    zmq_pollitem_t item = {.socket = self->dealer.socket,
                           .events = ZMQ_POLLIN | (self->disconnected ? ZMQ_POLLOUT : 0)};
    kq_huddle_poll(&item, 1, self->hello_us + kq_runner_heartbeat_us(self->runner));
    if (item.revents & ZMQ_POLLOUT)
        self->hello_us = 0;
    self->read_us = 0;
}

static void pace(executor *self, kq_runner_state state, int64_t now_us)
{
    int64_t waited_us = now_us - self->waiting_since_us;
    if (state != KQ_RUNNER_WAITING)
        self->waiting_since_us = now_us;
    else if (waited_us > SPIN_US)
        g_usleep(MIN(waited_us / 16, MAX_NAP_US));
    if (state == KQ_RUNNER_IDLE)
        await_message(self);
}

static bool serve(executor *self, kq_error *err)
{
    kq_runner_state state = KQ_RUNNER_BUSY;
    while (state != KQ_RUNNER_DISMISSED) {
        int64_t now_us = kq_clock_us();
        if (!self->hello_us || now_us >= self->hello_us + kq_runner_heartbeat_us(self->runner)) {
            self->hello_us = now_us;
            if (!kq_dealer_tend(&self->dealer, err))
                return false;
            kq_runner_say_hello(self->runner);
        }
        if (now_us >= self->read_us + READ_EVERY_US) {
            self->read_us = now_us;
            if (!read_messages(self, err))
                return false;
        }
        if (!kq_runner_step(self->runner, &state, err))
            return false;
        pace(self, state, now_us);
    }
    return true;
}

static bool run_on(kq_device *device, const kq_worker_options *options, kq_watch *watch,
                   kq_error *err)
{
    executor self = {.dealer = {zmq_ctx_new(), &options->contact, .is_lossy = true}};
    if (!kq_dealer_open(&self.dealer, err))
        return false;
    self.runner = kq_runner_new(device, options, watch, send_message, &self);
    watch->gpu = kq_gpu_identify(options->device.name);
    watch->opened = true;
    if (!serve(&self, err))
        return false;
    kq_dealer_close(&self.dealer);
    kq_context_close(self.dealer.context);
    kq_runner_free(self.runner);
    return true;
}

int kq_executor_run(const kq_worker_options *options)
{
    kq_watch *watch =
        mmap(NULL, sizeof *watch, PROT_READ | PROT_WRITE, MAP_SHARED, STDIN_FILENO, 0);
    if (watch == MAP_FAILED) {
        kq_log(KQ_ERROR, "only a worker can start an executor");
        return EXIT_FAILURE;
    }
    /* A service manager signals every process at once, but draining is the supervisor's call. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    kq_keep_freed_memory();

    kq_error err;
    kq_device *device = kq_device_open(&options->device, &err);
    if (device && run_on(device, options, watch, &err)) {
        kq_device_close(device);
        return EXIT_SUCCESS;
    }
    watch->failure = err;
    _exit(EXIT_FAILURE); /* tidying up a lost device could hang */
}
