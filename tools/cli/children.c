#include "tools/cli/children.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define OWN_PROGRAM "/proc/self/exe"

typedef struct {
    pid_t parent;
    int death_signal;
} parentage;

char *kq_child_program(void)
{
    char *path = g_file_read_link(OWN_PROGRAM, NULL);
    return path ? path : g_strdup(OWN_PROGRAM);
}

GStrvBuilder *kq_child_command(const char *verb, const kq_option *const *groups)
{
    g_autofree char *program = kq_child_program();
    GStrvBuilder *command = g_strv_builder_new();
    g_strv_builder_add_many(command, program, verb, NULL);
    for (; *groups; groups++)
        kq_options_forward(*groups, command);
    return command;
}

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

pid_t kq_child_start(char **command, int death_signal, int *output_fd, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    parentage family = {getpid(), death_signal};
    GPid pid = 0;
    if (!g_spawn_async_with_pipes(NULL, command, NULL, G_SPAWN_DO_NOT_REAP_CHILD, bind_to_parent,
                                  &family, &pid, NULL, output_fd, NULL, &problem))
        kq_error_set(err, KQ_ERR_IO, "%s", problem->message);
    return pid;
}

bool kq_child_read_line(int output_fd)
{
    FILE *output = fdopen(output_fd, "r");
    int character = EOF;
    if (!output)
        return false;
    do
        character = getc(output);
    while (character != '\n' && character != EOF);
    fclose(output);
    return character == '\n';
}
