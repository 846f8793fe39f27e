/* What kernq's long-running processes need from the system. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* Turns SIGTERM, SIGINT and SIGHUP, and SIGCHLD if asked, into reads from the descriptor that it
 * returns; -1 on failure. Call it before starting any thread. */
int kq_signals_open(bool children, kq_error *err);
int kq_signal_read(int signal_fd); /* the signal's number, or 0 */

/* systemd's readiness protocol. The first call takes $NOTIFY_SOCKET, so that children do not speak
 * for this process; make it before starting any thread. Without the variable both do nothing,
 * and only the first report is sent. */
void kq_service_claim(void);
void kq_service_report_ready(void);

typedef struct {
    int death_signal; /* the child gets it when the calling thread ends */
    int *output_fd;   /* if not NULL, receives a pipe from the child's standard output */
    int input_fd;     /* if not 0, becomes the child's standard input */
} kq_child_options;

/* The child gets no signals from the terminal, so that its parent decides the order in which
 * things stop. Gives 0 on failure. */
pid_t kq_child_start(char *const *command, const kq_child_options *options, kq_error *err);

/* Has malloc keep large freed blocks: mapping them afresh for each batch costs more than the
 * copying. */
void kq_keep_freed_memory(void);

/* Lets this thread, and those that it starts, run soon after they wake on a busy host, instead of
 * at the next tick. They get no larger share of the CPU. Linux heeds it from 6.12 on. */
void kq_ask_for_short_turns(void);
