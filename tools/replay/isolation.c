#include "tools/replay/isolation.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tools/cli/progress.h"

enum {
    TICK_MS = 20
};

/* Its last word goes through the pipe: an error, whose code is KQ_OK if all went well. */
static _Noreturn void be_child(kq_replay_part *part, const kq_replay_options *options,
                               kq_logbook *logbook, int pipe_fd)
{
    kq_error err = {0};
    if (part(options, logbook, &err))
        err.code = KQ_OK;
    exit(write(pipe_fd, &err, sizeof err) == sizeof err ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* Says whether the child ended, or spoke, within its run limit. */
static bool await(const kq_logbook *logbook, int pipe_fd)
{
    const kq_watch *watch = &logbook->watch;
    g_auto(kq_progress) progress = kq_progress_begin("jobs", 0);
    while (poll(&(struct pollfd){pipe_fd, POLLIN}, 1, TICK_MS) <= 0) {
        int64_t now_us = kq_clock_us();
        if (watch->limit_ms && watch->deadline_us < now_us)
            return false;
        uint64_t done = logbook->reached;
        double share = logbook->progress;
        progress.total = share > 0 ? (uint64_t)((double)done / share) : 0; /* an estimate */
        kq_progress_set(&progress, done);
    }
    return true;
}

static bool supervise(pid_t child, const kq_logbook *logbook, int pipe_fd, kq_error *err)
{
    int status = 0;
    bool is_in_time = await(logbook, pipe_fd);
    if (!is_in_time)
        kill(child, SIGKILL);
    bool has_spoken = is_in_time && read(pipe_fd, err, sizeof *err) == sizeof *err;
    waitpid(child, &status, 0);
    if (!is_in_time)
        return kq_fail(err, KQ_ERR_DEVICE, "it passed its run limit of %" PRIu64 " ms",
                       logbook->watch.limit_ms);
    if (has_spoken && (err->code != KQ_OK || status == 0))
        return err->code == KQ_OK;
    if (WIFSIGNALED(status))
        return kq_fail(err, KQ_ERR_DEVICE, "the process was ended by signal %d (%s)",
                       WTERMSIG(status), g_strsignal(WTERMSIG(status)));
    return kq_fail(err, KQ_ERR_DEVICE, "the process exited with code %d", WEXITSTATUS(status));
}

bool kq_run_isolated(kq_replay_part *part, const kq_replay_options *options, kq_logbook *logbook,
                     kq_error *err)
{
    int pipe_fds[2];
    pid_t parent = getpid();
    fflush(NULL);
    signal(SIGCHLD, SIG_DFL);
    if (pipe2(pipe_fds, O_CLOEXEC) != 0)
        return kq_fail_errno(err, "make a pipe");
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
        be_child(part, options, logbook, pipe_fds[1]);
    }
    bool ok = child > 0 || kq_fail_errno(err, "start a process");
    close(pipe_fds[1]);
    ok = ok && supervise(child, logbook, pipe_fds[0], err);
    close(pipe_fds[0]);
    return ok;
}
