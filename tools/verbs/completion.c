/* Shell completion. The scripts only pass the line to the hidden verb `complete`, which answers
 * from the tables of verbs and options, so they never go out of date. */
#include <stdio.h>

#include "common/spelling.h"
#include "common/status.h"
#include "tools/cli/local.h"
#include "tools/cli/print.h"
#include "tools/verbs/verbs.h"

#define PLAIN_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-."

enum {
    PATIENCE_MS = 300
};

static const char *const shells[] = {"bash", "zsh", "fish", NULL};

static const char *const scripts[] = {
    "_kernq() {\n"
    "    mapfile -t COMPREPLY < <(\"$1\" complete -- \"${COMP_WORDS[@]:1:COMP_CWORD}\" "
    "2>/dev/null)\n"
    "}\n"
    "complete -o default -F _kernq kernq\n",

    "#compdef kernq\n"
    "_kernq() {\n"
    "    local found=(${(f)\"$($words[1] complete -- \"${(@)words[2,CURRENT]}\" 2>/dev/null)\"})\n"
    "    if (( $#found )); then compadd -a found; else compset -P '*='; _files; fi\n"
    "}\n"
    "compdef _kernq kernq\n"
    "if [[ $funcstack[1] == _kernq ]]; then _kernq; fi\n",

    ("complete -c kernq -a '(kernq complete -- (commandline -opc)[2..] (commandline -ct) "
     "2>/dev/null)'\n"),
};

static bool print_script(kq_cli *cli, kq_error *err)
{
    for (size_t i = 0; shells[i]; i++)
        if (g_str_equal(cli->arguments[0], shells[i]))
            return fputs(scripts[i], stdout) >= 0;
    return kq_refuse_name(cli->arguments[0], shells, KQ_ERR_INVALID, err) ||
           kq_fail_in(err, "shell");
}

typedef struct {
    kq_cli *cli;
    const char *start; /* of the word to complete */
    GHashTable *offered;
} completion;

/* Queues' names are users' text, and the shell would insert them unquoted. */
static void offer(completion *self, const char *word)
{
    if (g_str_has_prefix(word, self->start) && strspn(word, PLAIN_CHARACTERS) == strlen(word) &&
        g_hash_table_add(self->offered, g_strdup(word)))
        puts(word);
}

static void offer_names(completion *self, const char *op, const char *key)
{
    kq_error unused;
    if (!kq_is_listening(self->cli->endpoint))
        return;
    kq_cli_begin(self->cli, op);
    json_auto_t *reply = kq_cli_ask_json(self->cli, &unused);
    g_auto(GStrv) names = kq_names_in(json_object_get(reply, key));
    for (char **name = names; *name; name++)
        offer(self, *name);
}

/* By the first word of a usage or of an option's placeholder. */
static void offer_values(completion *self, const char *placeholder)
{
    placeholder += *placeholder == '[';
    if (g_str_has_prefix(placeholder, "PIPELINE"))
        offer_names(self, "pipelines", "pipelines");
    if (g_str_has_prefix(placeholder, "QUEUE"))
        offer_names(self, "status", "queues");
    for (kq_status status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++)
        if (g_str_equal(placeholder, "STATUS"))
            offer(self, kq_status_name(status));
}

static void offer_verbs(completion *self, char *const *before, size_t count)
{
    for (const kq_verb *const *verb = kq_verbs; *verb && count < 2; verb++) {
        g_auto(GStrv) name = g_strsplit((*verb)->name, " ", -1);
        if ((*verb)->summary && name[count] && (count == 0 || g_str_equal(name[0], before[0])))
            offer(self, name[count]);
    }
}

static void offer_for_verb(completion *self, const kq_verb *verb, const char *previous)
{
    g_autofree const kq_option **groups = kq_verb_options(verb, self->cli);
    for (const kq_option **group = groups; *group; group++) {
        for (const kq_option *option = *group; option->name; option++) {
            g_autofree char *word = g_strconcat("--", option->name, NULL);
            if (option->placeholder && g_str_equal(word, previous))
                offer_values(self, option->placeholder);
            else if (*self->start == '-')
                offer(self, word);
        }
    }
    if (g_str_has_suffix(verb->name, previous))
        offer_values(self, verb->usage);
}

/* The arguments are the words after `kernq`, up to the one under the cursor. */
static bool complete(kq_cli *cli, kq_error *err G_GNUC_UNUSED)
{
    size_t count = MAX(cli->argument_count, 1) - 1;
    g_autoptr(GHashTable) offered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_auto(GStrv) before = g_strdupv(cli->arguments);
    completion self = {cli, cli->argument_count ? cli->arguments[count] : "", offered};
    g_clear_pointer(&before[count], g_free);
    cli->patience_ms = PATIENCE_MS;
    offer_verbs(&self, before, count);
    const kq_verb *verb = kq_verb_find(before);
    if (verb)
        offer_for_verb(&self, verb, before[count - 1]);
    return true;
}

const kq_verb kq_verb_completion = {
    .name = "completion",
    .usage = "bash|zsh|fish",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Print a script that completes commands, options and names",
    .example = "kernq completion bash > ~/.local/share/bash-completion/completions/kernq",
    .run = print_script,
};

const kq_verb kq_verb_complete = {
    .name = "complete",
    .usage = "-- WORD...",
    .max_arguments = KQ_ANY_NUMBER,
    .example = "kernq completion bash",
    .run = complete,
};
