/* A broker and its workers as child processes, kept running until a signal stops them. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "tools/cli/children.h"
#include "tools/cli/overview.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

#define READY_POLL_US (5 * KQ_MS)
#define READY_PATIENCE_MS 1000
#define FIRST_BACKOFF_US (50 * KQ_MS)
#define MAX_BACKOFF_US (10 * KQ_SECOND)

typedef struct {
    char *name;
    GStrv command;
    pid_t pid;        /* 0 while it is not running */
    int64_t start_us; /* when to start it, or when it was started */
    int64_t backoff_us;
    bool is_retired; /* not to be started again */
} child;

typedef struct {
    kq_cli *cli;
    GStrv devices;
    child *children; /* the broker, then a worker for each device */
    size_t count;
    int broker_output_fd; /* until it has said that it listens; else -1 */
    bool has_listened;
    bool is_announced;
    bool is_stopping;
    bool has_failed;
    kq_error *err;
} family;

static child *broker_of(family *self)
{
    return &self->children[0];
}

static void plan_children(family *self)
{
    const kq_option *const for_broker[] = {kq_broker_options, kq_log_options, NULL};
    const kq_option *const for_workers[] = {kq_worker_limit_options, kq_device_tuning_options,
                                            kq_log_options, NULL};
    self->count = 1 + g_strv_length(self->devices);
    self->children = g_new0(child, self->count);
    for (size_t i = 0; i < self->count; i++) {
        g_autoptr(GStrvBuilder) command =
            i ? kq_child_command("worker", for_workers) : kq_child_command("broker", for_broker);
        if (i == 0)
            g_strv_builder_add_many(command, "--dir", self->cli->dir, NULL);
        else
            g_strv_builder_add_many(command, "--device", self->devices[i - 1], "--connect",
                                    self->cli->endpoint, NULL);
        self->children[i].command = g_strv_builder_end(command);
        self->children[i].name =
            i ? g_strconcat("the worker on ", self->devices[i - 1], NULL) : g_strdup("the broker");
    }
}

/* Workers drain first, since they need the broker for that. Asking twice makes them hurry. */
static void stop_workers(family *self)
{
    self->is_stopping = true;
    for (child *worker = self->children + 1; worker < self->children + self->count; worker++) {
        worker->is_retired = true;
        if (worker->pid)
            kill(worker->pid, SIGTERM);
    }
}

static void stop_broker_after_workers(family *self)
{
    child *broker = broker_of(self);
    for (size_t i = 1; i < self->count; i++)
        if (self->children[i].pid)
            return;
    if (broker->pid && !broker->is_retired)
        kill(broker->pid, SIGTERM);
    broker->is_retired = true;
}

/* Without a broker, workers have nothing to drain to. */
static void give_up(family *self, child *culprit)
{
    self->has_failed = true;
    culprit->is_retired = true;
    stop_workers(self);
    for (size_t i = 1; culprit == broker_of(self) && i < self->count; i++)
        if (self->children[i].pid)
            kill(self->children[i].pid, SIGKILL);
}

static void plan_restart(child *dead, const char *cause)
{
    int64_t now_us = kq_clock_us();
    bool ran_long = now_us - dead->start_us > MAX(dead->backoff_us, KQ_SECOND);
    dead->backoff_us = ran_long ? 0 : CLAMP(2 * dead->backoff_us, FIRST_BACKOFF_US, MAX_BACKOFF_US);
    dead->start_us = now_us + dead->backoff_us;
    kq_log(KQ_WARN, "%s ended (%s); starting it again", dead->name, cause);
}

/* A child that exits with an error has said why, and a broker would say the same again. */
static void on_exit_of(family *self, child *dead, int status)
{
    g_autofree char *cause = WIFEXITED(status)
                                 ? g_strdup_printf("exit code %d", WEXITSTATUS(status))
                                 : g_strdup(g_strsignal(WTERMSIG(status)));
    bool is_broker = dead == broker_of(self);
    dead->pid = 0;
    if (dead->is_retired)
        return;
    if (status == 0 && !is_broker) {
        dead->is_retired = true; /* an operator drained it */
    } else if (WIFSIGNALED(status) || status == 0 || (self->is_announced && !is_broker)) {
        plan_restart(dead, cause);
    } else {
        self->cli->exit_code = WEXITSTATUS(status);
        kq_error_set(self->err, KQ_ERR_IO, "%s could not run (%s)", dead->name, cause);
        give_up(self, dead);
    }
}

static void take_signal(family *self, int signal_fd)
{
    int number = kq_signal_read(signal_fd);
    if (number && number != SIGCHLD)
        stop_workers(self);
    for (child *member = self->children; member < self->children + self->count; member++) {
        int status;
        if (member->pid && waitpid(member->pid, &status, WNOHANG) > 0)
            on_exit_of(self, member, status);
    }
}

/* Gives the time at which the next one is due. */
static int64_t start_due_children(family *self)
{
    int64_t next_us = KQ_NEVER;
    for (child *member = self->children; member < self->children + self->count; member++) {
        bool is_broker = member == broker_of(self);
        if (member->pid || member->is_retired || (!is_broker && !self->has_listened))
            continue;
        if (member->start_us > kq_clock_us()) {
            next_us = MIN(next_us, member->start_us);
            continue;
        }
        if (is_broker && self->broker_output_fd >= 0)
            close(g_steal_fd(&self->broker_output_fd));
        member->start_us = kq_clock_us();
        kq_child_options options = {SIGKILL,
                                    .output_fd = is_broker ? &self->broker_output_fd : NULL};
        member->pid = kq_child_start(member->command, &options, self->err);
        if (!member->pid) {
            give_up(self, member);
            return 0;
        }
    }
    return next_us;
}

static bool is_ready(const json_t *workers, pid_t pid)
{
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        if (json_integer_value(json_object_get(worker, "pid")) == pid)
            return g_strcmp0(json_string_value(json_object_get(worker, "state")), "starting") != 0;
    }
    return false;
}

/* Its client is impatient, since a broker that dies now is ours to restart. */
static bool workers_are_ready(family *self)
{
    kq_cli *cli = self->cli;
    kernq_options options = {.endpoint = cli->endpoint, .patience_ms = READY_PATIENCE_MS};
    kq_error unused;
    if (!cli->client)
        cli->client = kernq_open(&options, NULL);
    json_auto_t *status = kq_cli_fetch_status(cli, &unused);
    cli->exit_code = KQ_EXIT_OK;
    for (const child *worker = self->children + 1; worker < self->children + self->count; worker++)
        if (!worker->is_retired && !is_ready(json_object_get(status, "workers"), worker->pid))
            return false;
    g_clear_pointer(&cli->client, kernq_close);
    return true;
}

static void announce(family *self)
{
    g_autofree char *devices = g_strjoinv(", ", self->devices);
    json_auto_t *report =
        json_pack("{s:o, s:i, s:[]}", "endpoint", kq_json_of_text(self->cli->endpoint),
                  "broker_pid", broker_of(self)->pid, "workers");
    for (size_t i = 1; i < self->count; i++)
        json_array_append_new(
            json_object_get(report, "workers"),
            json_pack("{s:s, s:i}", "device", self->devices[i - 1], "pid", self->children[i].pid));
    if (self->cli->json)
        kq_print_json(report);
    else
        kq_print_line("ready on %s with %s", self->cli->endpoint, devices);
    fflush(stdout);
    kq_service_report_ready();
    self->is_announced = true;
}

static bool has_work(const family *self)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->children[i].pid || !self->children[i].is_retired)
            return true;
    return false;
}

static void supervise(family *self, int signal_fd)
{
    while (has_work(self)) {
        int64_t wake_us = start_due_children(self);
        if (self->has_listened && !self->is_announced && !self->is_stopping) {
            if (workers_are_ready(self))
                announce(self);
            wake_us = MIN(wake_us, kq_clock_us() + READY_POLL_US);
        }
        struct pollfd fds[] = {{signal_fd, POLLIN, 0}, {self->broker_output_fd, POLLIN, 0}};
        poll(fds, G_N_ELEMENTS(fds), kq_poll_timeout_ms(wake_us));
        if (fds[1].revents)
            self->has_listened |= kq_child_read_line(g_steal_fd(&self->broker_output_fd));
        if (fds[0].revents)
            take_signal(self, signal_fd);
        if (self->is_stopping)
            stop_broker_after_workers(self);
    }
}

static bool run(kq_cli *cli, kq_error *err)
{
    g_auto(GStrv) devices = kq_settings_devices(err);
    if (!devices)
        return false;
    int signal_fd = kq_signals_open(true, err);
    if (signal_fd < 0)
        return false;
    kq_cli_use_own_broker(cli);
    kq_settings_start_log("up");

    family self = {.cli = cli, .devices = devices, .broker_output_fd = -1, .err = err};
    plan_children(&self);
    supervise(&self, signal_fd);
    for (size_t i = 0; i < self.count; i++) {
        g_free(self.children[i].name);
        g_strfreev(self.children[i].command);
    }
    g_free(self.children);
    close(signal_fd);
    return !self.has_failed;
}

const kq_verb kq_verb_up = {
    .name = "up",
    .usage = "",
    .summary = "Start a broker and a worker for each GPU, or a CPU worker",
    .details = "Prints one line once it can run jobs, and restarts a process that dies. SIGTERM\n"
               "  or SIGINT drains the workers and then stops the broker.",
    .example = "kernq up --dir /var/lib/kernq",
    .options = {kq_device_name_options, kq_broker_options, kq_worker_limit_options,
                kq_device_tuning_options, kq_log_options},
    .run = run,
};
