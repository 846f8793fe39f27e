/* Starts this same program as a child process. */
#pragma once

#include <sys/types.h>

#include "tools/cli/options.h"

/* The program's own path. Release with g_free. */
char *kq_child_program(void);

/* "PROGRAM VERB", and then the given options of the NULL-terminated `groups`. */
GStrvBuilder *kq_child_command(const char *verb, const kq_option *const *groups);

/* The child gets `death_signal` when the calling thread ends, and no signals from the terminal, so
 * that its parent decides the order in which things stop. If `output_fd` is not NULL, it receives
 * a pipe from the child's standard output. Gives 0 on failure. */
pid_t kq_child_start(char **command, int death_signal, int *output_fd, kq_error *err);

/* Blocks until the child has written a line to the pipe, or ended without. Closes the pipe. */
bool kq_child_read_line(int output_fd);
