/* The `kernq` command: finds the verb, reads its options, and reports how it ended. */
#include <stdio.h>

#include "common/process.h"
#include "common/socket.h"
#include "common/spelling.h"
#include "tools/cli/offline.h"
#include "tools/cli/print.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

static kq_cli cli;
static bool wants_help;
static bool wants_version;

static const kq_option shared_options[] = {
    {"dir", KQ_OPTION_TEXT, &cli.given_dir, "DIR",
     "The data folder ($KERNQ_DIR, else $XDG_STATE_HOME/kernq)"},
    {"connect", KQ_OPTION_TEXT, &cli.given_endpoint, "ENDPOINT",
     "The broker ($KERNQ_ENDPOINT, else ipc://DIR/broker.sock)"},
    {"json", KQ_OPTION_FLAG, &cli.json, NULL, "Print JSON"},
    {0},
};

static const kq_option program_options[] = {
    {"help", KQ_OPTION_FLAG, &wants_help, NULL, "List the commands"},
    {"version", KQ_OPTION_FLAG, &wants_version, NULL, "Print the version"},
    {0},
};

static void print_overview(FILE *out)
{
    fputs("kernq is " KQ_PROGRAM_SUMMARY ".\n\n"
          "Usage: kernq COMMAND [OPTION...]\n\n",
          out);
    for (const kq_verb *const *verb = kq_verbs; *verb; verb++)
        if ((*verb)->summary)
            fprintf(out, "  %-15s %s\n", (*verb)->name, (*verb)->summary);
    fputs("\n`kernq COMMAND --help` gives its options and an example.\n"
          "Exit codes: " KQ_EXIT_CODES "\n",
          out);
}

static bool refuse_verb(const char *word, kq_error *err)
{
    g_autoptr(GString) choices = g_string_new(NULL);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (const kq_verb *const *verb = kq_verbs; *verb; verb++) {
        g_autofree char *first = g_strndup((*verb)->name, strcspn((*verb)->name, " "));
        if ((*verb)->summary)
            g_strv_builder_add(builder, first);
        if (g_str_equal(first, word))
            g_string_append_printf(choices, "\nkernq %s %s", (*verb)->name, (*verb)->usage);
    }
    g_auto(GStrv) first_words = g_strv_builder_end(builder);
    const char *nearest = kq_nearest_name(word, (const char *const *)first_words);
    if (choices->len)
        return kq_fail(err, KQ_ERR_INVALID, "expected one of:%s", choices->str);
    if (nearest)
        return kq_fail(err, KQ_ERR_INVALID, "unknown command \"%s\"; did you mean %s?", word,
                       nearest);
    return kq_fail(err, KQ_ERR_INVALID, "unknown command \"%s\"; `kernq --help` lists them", word);
}

/* GLib's own printer would spoil the help's ellipsis, as we stay in the C locale. */
static void print_help(const char *text)
{
    fputs(text, stdout);
}

static bool parse_verb_options(const kq_verb *verb, char ***arguments, kq_error *err)
{
    g_autofree char *program = g_strconcat("kernq ", verb->name, NULL);
    g_autofree char *summary =
        g_strconcat(verb->summary, ".", verb->details ? "\n  " : NULL, verb->details, NULL);
    g_autofree char *example = g_strconcat("Example:\n  ", verb->example, "\n", NULL);
    g_autoptr(GOptionContext) context = g_option_context_new(verb->usage);
    g_set_prgname(program);
    g_option_context_set_summary(context, summary);
    g_option_context_set_description(context, example);

    g_autofree const kq_option **groups = kq_verb_options(verb, &cli);
    return kq_options_parse(context, groups, arguments, err);
}

static bool run_verb(const kq_verb *verb, char ***arguments, kq_error *err)
{
    if (!parse_verb_options(verb, arguments, err))
        return false;
    cli.arguments = *arguments + 1 + kq_verb_match(verb, *arguments + 1);
    if (g_strcmp0(cli.arguments[0], "--") == 0)
        cli.arguments++;
    cli.argument_count = g_strv_length(cli.arguments);
    if (cli.argument_count < verb->min_arguments || cli.argument_count > verb->max_arguments)
        return kq_fail(err, KQ_ERR_INVALID, "usage: kernq %s %s\nexample: %s", verb->name,
                       verb->usage, verb->example);
    cli.dir = kq_dir_choose(cli.given_dir);
    cli.endpoint = kq_endpoint_choose(cli.given_endpoint, cli.given_dir);
    return (!verb->works_offline || kq_cli_view_if_down(&cli, err)) && verb->run(&cli, err);
}

static bool is_help(const char *word)
{
    return g_strcmp0(word, "--help") == 0 || g_strcmp0(word, "help") == 0;
}

static bool run_program(char ***arguments, kq_error *err)
{
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_help_enabled(context, false);
    g_option_context_set_strict_posix(context, true);
    const kq_option *const groups[] = {program_options, shared_options, kq_security_options, NULL};
    if (!kq_options_parse(context, groups, arguments, err))
        return false;

    char **words = *arguments + 1;
    const kq_verb *verb = kq_verb_find(words);
    if (wants_version) {
        printf("kernq %s\n", kernq_version());
    } else if (wants_help || is_help(words[0]) || (!verb && words[0] && is_help(words[1]))) {
        print_overview(stdout);
    } else if (!words[0]) {
        print_overview(stderr);
        cli.exit_code = KQ_EXIT_USAGE;
    } else {
        return verb ? run_verb(verb, arguments, err) : refuse_verb(words[0], err);
    }
    return true;
}

static kq_exit exit_code_for(kq_code code)
{
    bool is_the_callers = code == KQ_ERR_INVALID || code == KQ_ERR_NOT_FOUND ||
                          code == KQ_ERR_CONFLICT || code == KQ_ERR_TOO_LARGE ||
                          code == KQ_ERR_DENIED;
    return is_the_callers ? KQ_EXIT_USAGE : KQ_EXIT_FAILED;
}

int main(int argc G_GNUC_UNUSED, char **argv)
{
    kq_error err = {0};
    g_auto(GStrv) arguments = g_strdupv(argv);
    kq_service_claim();
    cli.shared_options = shared_options;
    g_set_print_handler(print_help);
    bool ok = run_program(&arguments, &err) &&
              ((fflush(stdout) == 0 && !ferror(stdout)) || kq_fail_errno(&err, "write the output"));
    if (!ok)
        kq_print_note("%s", err.message);
    kq_cli_clear(&cli);
    return (int)(ok || cli.exit_code ? cli.exit_code : exit_code_for(err.code));
}
