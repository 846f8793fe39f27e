#include "common/process.h"

#include <glib.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/log.h"

#define SHORTEST_TURN_NS 100000

int kq_signals_open(bool children, kq_error *err)
{
    sigset_t signals;
    struct sigaction hangup;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN) /* as it is under nohup */
        sigaddset(&signals, SIGHUP);
    if (children) {
        signal(SIGCHLD, SIG_DFL);
        sigaddset(&signals, SIGCHLD);
    }
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd < 0)
        kq_error_set_errno(err, "take signals");
    return fd;
}

int kq_signal_read(int signal_fd)
{
    struct signalfd_siginfo info;
    return read(signal_fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}

static char *notify_path;

void kq_service_claim(void)
{
    notify_path = g_strdup(g_getenv("NOTIFY_SOCKET"));
    g_unsetenv("NOTIFY_SOCKET");
}

void kq_service_report_ready(void)
{
    static const char message[] = "READY=1";
    g_autofree char *path = g_steal_pointer(&notify_path);
    if (!path)
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = g_strlcpy(address.sun_path, path, sizeof address.sun_path);
    if (*path == '@')
        address.sun_path[0] = '\0'; /* an abstract name */
    socklen_t size = MIN(offsetof(struct sockaddr_un, sun_path) + length, sizeof address);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || sendto(fd, message, strlen(message), 0, (struct sockaddr *)&address, size) < 0)
        kq_log(KQ_WARN, "cannot report readiness to %s: %s", path, g_strerror(errno));
    if (fd >= 0)
        close(fd);
}

typedef struct {
    pid_t parent;
    int death_signal;
} parentage;

/* Runs between fork and exec. */
static void bind_to_parent(void *data)
{
    const parentage *family = data;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    prctl(PR_SET_PDEATHSIG, family->death_signal);
    if (getppid() != family->parent)
        _exit(EXIT_FAILURE);
}

pid_t kq_child_start(char *const *command, const kq_child_options *options, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    parentage family = {getpid(), options->death_signal};
    GPid pid = 0;
    if (!g_spawn_async_with_pipes_and_fds(NULL, (const char *const *)command, NULL,
                                          G_SPAWN_DO_NOT_REAP_CHILD, bind_to_parent, &family,
                                          options->input_fd ? options->input_fd : -1, -1, -1, NULL,
                                          NULL, 0, &pid, NULL, options->output_fd, NULL, &problem))
        kq_error_set(err, KQ_ERR_IO, "%s", problem->message);
    return pid;
}

void kq_keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 128 << 20);
    mallopt(M_TOP_PAD, 16 << 20);
    mallopt(M_ARENA_MAX, 1); /* further arenas unmap their heaps whatever the threshold */
}

/* The kernel's sched_attr, which glibc lacks before 2.41. */
typedef struct {
    uint32_t size;
    uint32_t policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime_ns;
    uint64_t deadline_ns;
    uint64_t period_ns;
} schedule;

void kq_ask_for_short_turns(void)
{
    schedule own;
    if (syscall(SYS_sched_getattr, 0, &own, sizeof own, 0) != 0 || own.policy != SCHED_OTHER)
        return;
    own.runtime_ns = SHORTEST_TURN_NS;
    syscall(SYS_sched_setattr, 0, &own, 0);
}
