#include "common/process.h"

#include <glib.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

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
    mallopt(M_TOP_PAD, 64 << 20); /* or else threads unmap their heaps */
}
