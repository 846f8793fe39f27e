#include "tools/cli/children.h"

#include <stdio.h>

#include "tools/cli/settings.h"

#define OWN_PROGRAM "/proc/self/exe"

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
    kq_options_forward(kq_security_options, command);
    return command;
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
