#include "tools/verbs/verbs.h"

#include "tools/cli/settings.h"

#define VERB_ADDRESS(name) &kq_verb_##name,
const kq_verb *const kq_verbs[] = {KQ_VERBS(VERB_ADDRESS) NULL};

size_t kq_verb_match(const kq_verb *verb, char *const *words)
{
    g_auto(GStrv) name = g_strsplit(verb->name, " ", -1);
    size_t count = 0;
    for (; name[count]; count++)
        if (g_strcmp0(name[count], words[count]) != 0)
            return 0;
    return count;
}

const kq_verb *kq_verb_find(char *const *words)
{
    const kq_verb *found = NULL;
    for (const kq_verb *const *verb = kq_verbs; *verb; verb++)
        if (kq_verb_match(*verb, words) > (found ? kq_verb_match(found, words) : 0))
            found = *verb;
    return found;
}

const kq_option **kq_verb_options(const kq_verb *verb, const kq_cli *cli)
{
    const kq_option **groups = g_new0(const kq_option *, G_N_ELEMENTS(verb->options) + 3);
    size_t count = 0;
    for (; count < G_N_ELEMENTS(verb->options) && verb->options[count]; count++)
        groups[count] = verb->options[count];
    groups[count] = cli->shared_options;
    groups[count + 1] = kq_security_options;
    return groups;
}
