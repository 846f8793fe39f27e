/* The supervisor process: heartbeats, run limits, and a new executor whenever one dies. */
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/process.h"
#include "worker/watch.h"
#include "worker/worker.h"

#define OPEN_US (120 * KQ_SECOND)
#define LOOK_US (100 * KQ_MS) /* at the watch, whose deadline can move closer */
#define FIRST_RETRY_US (250 * KQ_MS)
#define MAX_RETRY_US (30 * KQ_SECOND)

typedef struct {
    const kq_worker_options *options;
    char *const *command;
    kq_dealer dealer;
    int signal_fd;
    int watch_fd;
    kq_watch *watch;
    kq_gauges *gauges; /* NULL until an executor has opened a GPU */

    pid_t executor; /* 0 while there is none */
    bool overran;   /* it has been killed for that */
    bool ever_opened;
    char *fault; /* why the last one did not open the device */
    int64_t retry_us;
    int64_t start_us; /* of the next one */

    int64_t heartbeat_us;
    int64_t beat_us; /* when the next one is due */
    bool disconnected;
    bool has_warned; /* of failing handshakes */
    bool signalled;
    bool draining;
    bool finished;
} supervisor;

static void read_gauges(supervisor *self, kq_buffer *figures)
{
    if (!self->gauges && self->watch->opened && self->watch->gpu.text[0])
        self->gauges = kq_gauges_start(KQ_NVML_LIBRARY, &self->watch->gpu);
    if (self->gauges)
        kq_gauges_read(self->gauges, figures);
}

static void beat(supervisor *self)
{
    kq_buffer figures = {0};
    read_gauges(self, &figures);
    kq_work message = {KQ_WORK_HEARTBEAT, .worker = self->watch->worker,
                       .heartbeat = {.host = kq_text(g_get_host_name()),
                                     .pid = (uint64_t)getpid(),
                                     .executor_pid = (uint64_t)self->executor,
                                     .device = kq_text(self->options->device.name),
                                     .session = self->watch->session,
                                     .draining = self->draining,
                                     .gone = self->finished,
                                     .gauges = kq_buffer_bytes(&figures),
                                     .fault = kq_text(self->watch->opened ? NULL : self->fault)}};
    kq_buffer out = {0};
    kq_work_encode(&message, &out);
    kq_buffer_free(&figures);
    self->disconnected = !kq_socket_send_buffer(self->dealer.socket, &out, 0);
    self->beat_us = kq_clock_us() + self->heartbeat_us;
}

static bool start_executor(supervisor *self, kq_error *err)
{
    kq_child_options options = {.death_signal = SIGKILL, .input_fd = self->watch_fd};
    self->watch->session++;
    self->watch->deadline_us = kq_clock_us() + OPEN_US;
    self->overran = false;
    self->executor = kq_child_start(self->command, &options, err);
    self->beat_us = 0;
    return self->executor != 0;
}

static char *describe_death(const supervisor *self, int status)
{
    const kq_watch *watch = self->watch;
    if (self->overran && watch->limit_ms)
        return g_strdup_printf("it passed its run limit of %" PRIu64 " ms",
                               (uint64_t)watch->limit_ms);
    if (self->overran)
        return g_strdup("the executor stalled");
    if (watch->failure.code != KQ_OK)
        return g_strdup(watch->failure.message);
    if (WIFSIGNALED(status))
        return g_strdup_printf("the executor died of SIG%s", sigabbrev_np(WTERMSIG(status)));
    return g_strdup_printf("the executor exited with code %d", WEXITSTATUS(status));
}

static void set_aside(supervisor *self, const char *cause)
{
    kq_log(KQ_ERROR, "%s does not open, and is set aside: %s", self->options->device.name, cause);
    self->fault = g_strdup(cause);
    self->retry_us = CLAMP(2 * self->retry_us, FIRST_RETRY_US, MAX_RETRY_US);
}

static bool bury_executor(supervisor *self, kq_error *err)
{
    int status;
    if (!self->executor || waitpid(self->executor, &status, WNOHANG) <= 0)
        return true;
    self->executor = 0;
    g_autofree char *cause = describe_death(self, status);
    bool opened = self->watch->opened;
    bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && !self->overran;
    kq_code code = self->watch->failure.code;
    self->ever_opened |= opened;
    if (!self->ever_opened && !was_killed)
        return kq_fail(err, code != KQ_OK ? code : KQ_ERR_DEVICE, "%s", cause);

    g_clear_pointer(&self->fault, g_free);
    self->finished = self->draining && (!opened || (status == 0 && !self->watch->first_lease));
    if (opened || was_killed)
        self->retry_us = 0;
    else
        set_aside(self, cause);
    if (!self->finished && !self->fault)
        kq_log(KQ_WARN, "replacing the executor: %s", cause);
    kq_watch_blame(self->watch, cause, self->overran);
    self->start_us = kq_clock_us() + self->retry_us;
    self->beat_us = 0;
    return true;
}

static void begin_drain(supervisor *self)
{
    if (!self->draining)
        self->beat_us = 0;
    self->draining = true;
}

static bool take_signal(supervisor *self, kq_error *err)
{
    int number = kq_signal_read(self->signal_fd);
    if (number == SIGCHLD)
        return bury_executor(self, err);
    self->finished |= number && self->signalled;
    self->signalled |= number != 0;
    if (number)
        begin_drain(self);
    return true;
}

/* The broker answers a key that may not run a worker as it does a client. */
static bool check_admitted(const kq_value *reply, kq_error *err)
{
    const kq_value *error = kq_value_find(reply, "error");
    const kq_value *text = error ? kq_value_find(error, "message") : NULL;
    return !text || text->type != MSGPACK_OBJECT_STR ||
           kq_fail(err, KQ_ERR_DENIED, "%.*s", KQ_TEXT(kq_value_bytes(text)));
}

static bool take_pulse(supervisor *self, const kq_value *value, kq_error *err)
{
    kq_work message;
    if (!kq_work_decode(&message, value, err) || message.type != KQ_WORK_PULSE)
        return check_admitted(value, err);
    self->heartbeat_us = MAX(message.pulse.heartbeat_us, KQ_MS);
    self->beat_us = MIN(self->beat_us, kq_clock_us() + self->heartbeat_us);
    if (message.pulse.drain)
        begin_drain(self);
    return true;
}

static bool read_pulses(supervisor *self, kq_error *err)
{
    kq_unpacker unpacker = {0};
    kq_frames frames;
    bool ok = true;
    while (ok && kq_frames_receive(&frames, self->dealer.socket)) {
        const kq_value *value = kq_unpack(&unpacker, kq_frame_bytes(&frames, 0), err);
        ok = !value || take_pulse(self, value, err);
        kq_frames_close(&frames);
    }
    kq_unpacker_free(&unpacker);
    return ok;
}

/* A broker that dies in a handshake looks like one with another key, so that only gets a warning.
 */
static bool check_link(supervisor *self, kq_error *err)
{
    const kq_dealer *dealer = &self->dealer;
    if (!kq_dealer_tend(&self->dealer, err))
        return false;
    if (dealer->state == KQ_LINK_REFUSED)
        return kq_contact_explain(dealer->contact, dealer->state, err);
    if (dealer->state == KQ_LINK_SNUBBED && !self->has_warned &&
        kq_endpoint_is_tcp(dealer->contact->endpoint)) {
        kq_error cause;
        kq_contact_explain(dealer->contact, dealer->state, &cause);
        kq_log(KQ_WARN, "%s", cause.message);
        self->has_warned = true;
    }
    return true;
}

/* Acts on the time, and says when it next needs to. */
static bool tend(supervisor *self, int64_t *next_us, kq_error *err)
{
    int64_t now_us = kq_clock_us();
    if (!self->executor && now_us >= self->start_us && !start_executor(self, err))
        return false;
    if (self->executor && !self->overran && now_us >= self->watch->deadline_us) {
        self->overran = true;
        kill(self->executor, SIGKILL);
    }
    if (self->watch->opened)
        kq_service_report_ready();
    if (now_us >= self->beat_us)
        beat(self);
    /* With no broker there is nothing to hand over, and what is running would be refused. */
    self->finished |=
        self->draining && (self->disconnected || (self->fault && !self->watch->opened));
    *next_us = MIN(self->beat_us, now_us + LOOK_US);
    return true;
}

static bool supervise(supervisor *self, kq_error *err)
{
    int64_t next_us;
    while (!self->finished) {
        if (!check_link(self, err) || !tend(self, &next_us, err))
            return false;
        zmq_pollitem_t items[] = {
            {.fd = self->signal_fd, .events = ZMQ_POLLIN},
            {.socket = self->dealer.socket,
             .events = ZMQ_POLLIN | (self->disconnected ? ZMQ_POLLOUT : 0)},
        };
        zmq_poll(items, G_N_ELEMENTS(items), self->finished ? 0 : kq_poll_timeout_ms(next_us));
        if (items[0].revents && !take_signal(self, err))
            return false;
        if (items[1].revents & ZMQ_POLLOUT)
            self->beat_us = 0;
        if (!read_pulses(self, err))
            return false;
    }
    return true;
}

static bool share_watch(supervisor *self, kq_error *err)
{
    self->watch_fd = memfd_create("kernq-watch", MFD_CLOEXEC);
    if (self->watch_fd < 0 || ftruncate(self->watch_fd, sizeof *self->watch) != 0)
        return kq_fail_errno(err, "share memory");
    void *memory =
        mmap(NULL, sizeof *self->watch, PROT_READ | PROT_WRITE, MAP_SHARED, self->watch_fd, 0);
    if (memory == MAP_FAILED)
        return kq_fail_errno(err, "share memory");
    self->watch = memory;
    self->watch->worker = 1 + kq_random_id() % 999999999999; /* short enough to type */
    return true;
}

static void leave(supervisor *self)
{
    if (self->executor) {
        kill(self->executor, SIGKILL);
        waitpid(self->executor, NULL, 0);
    }
    self->finished = true;
    beat(self);
    kq_gauges_stop(self->gauges);
    munmap(self->watch, sizeof *self->watch);
    g_free(self->fault);
}

bool kq_supervisor_run(const kq_worker_options *options, char *const *executor_argv, kq_error *err)
{
    supervisor self = {.options = options,
                       .command = executor_argv,
                       .watch_fd = -1,
                       .heartbeat_us = KQ_DEFAULT_HEARTBEAT_US,
                       .signal_fd = kq_signals_open(true, err)};
    if (self.signal_fd < 0)
        return false;
    self.dealer = (kq_dealer){zmq_ctx_new(), &options->contact, .is_lossy = true};
    bool ok = kq_dealer_open(&self.dealer, err) && share_watch(&self, err) && supervise(&self, err);
    if (self.watch)
        leave(&self);
    kq_dealer_close(&self.dealer);
    kq_context_close(self.dealer.context);
    close(self.watch_fd);
    close(self.signal_fd);
    return ok;
}
