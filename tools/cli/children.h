/* Starts this same program as a child process. */
#pragma once

#include "common/process.h"
#include "tools/cli/options.h"

/* The program's own path. Release with g_free. */
char *kq_child_program(void);

/* "PROGRAM VERB", and then the given options of the NULL-terminated `groups` and of security. */
GStrvBuilder *kq_child_command(const char *verb, const kq_option *const *groups);

/* Blocks until the child has written a line to the pipe, or ended without. Closes the pipe. */
bool kq_child_read_line(int output_fd);
