/* Man pages, from the same tables as --help. `make install` runs this hidden verb. */
#include "tools/verbs/verbs.h"

/* Text that roff prints as it is, on a line that it has already begun. */
static void put_text(GString *page, const char *text)
{
    g_autoptr(GString) escaped = g_string_new(text);
    g_string_replace(escaped, "\\", "\\e", 0);
    g_string_replace(escaped, "\n  ", " ", 0);
    g_string_replace(escaped, "\n", " ", 0);
    g_string_replace(escaped, "-", "\\-", 0);
    g_string_replace(escaped, "'", "\\(aq", 0);
    g_string_replace(escaped, "`", "\\(ga", 0);
    g_string_append(page, escaped->str);
}

/* `markup` is roff, in which each % stands for the next of `texts`. */
static void put_marked(GString *page, const char *markup, const char *const *texts)
{
    for (; *markup; markup++)
        if (*markup == '%')
            put_text(page, *texts++);
        else
            g_string_append_c(page, *markup);
}

#define PUT(page, markup, ...) put_marked(page, markup, (const char *const[]){__VA_ARGS__})

static char *page_name(const kq_verb *verb)
{
    return g_strdelimit(g_strconcat("kernq ", verb->name, NULL), " ", '-');
}

static GString *begin_page(const char *name, const char *summary)
{
    GString *page = g_string_new(NULL);
    g_autofree char *title = g_ascii_strup(name, -1);
    PUT(page, ".TH % 1 \"\" \"kernq %\" \"kernq manual\"\n.nh\n.ad l\n", title, kernq_version());
    PUT(page, ".SH NAME\n% \\- %\n", name, summary);
    return page;
}

static bool save_page(const GString *page, const char *folder, const char *name, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    g_autofree char *path = g_strdup_printf("%s/%s.1", folder, name);
    return g_file_set_contents_full(path, page->str, -1, G_FILE_SET_CONTENTS_NONE, 0644,
                                    &problem) ||
           kq_fail(err, KQ_ERR_IO, "%s", problem->message);
}

static void put_options(GString *page, const kq_verb *verb, const kq_cli *cli)
{
    g_autofree const kq_option **groups = kq_verb_options(verb, cli);
    g_string_append(page, ".SH OPTIONS\n");
    for (const kq_option **group = groups; *group; group++)
        for (const kq_option *option = *group; option->name; option++)
            PUT(page, ".TP\n\\fB\\-\\-%\\fR \\fI%\\fR\n\\&%\n", option->name, option->placeholder,
                option->help);
}

static bool write_verb_page(const kq_verb *verb, const kq_cli *cli, kq_error *err)
{
    g_autofree char *name = page_name(verb);
    g_autoptr(GString) page = begin_page(name, verb->summary);
    PUT(page, ".SH SYNOPSIS\n\\fBkernq %\\fR [\\fIOPTION\\fR...] \\fI%\\fR\n", verb->name,
        verb->usage);
    PUT(page, ".SH DESCRIPTION\n\\&%. %\n", verb->summary, verb->details);
    put_options(page, verb, cli);
    PUT(page, ".SH EXAMPLE\n.EX\n%\n.EE\n.SH SEE ALSO\n.BR kernq (1)\n", verb->example);
    return save_page(page, cli->arguments[0], name, err);
}

static bool write_overview(const kq_cli *cli, kq_error *err)
{
    g_autoptr(GString) page = begin_page("kernq", KQ_PROGRAM_SUMMARY);
    g_string_append(page, ".SH SYNOPSIS\n\\fBkernq\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR...]\n"
                          ".SH COMMANDS\n");
    for (const kq_verb *const *verb = kq_verbs; *verb; verb++) {
        g_autofree char *name = page_name(*verb);
        if ((*verb)->summary)
            PUT(page, ".TP\n\\fB%\\fR(1)\n\\&%\n", name, (*verb)->summary);
    }
    put_options(page, &(kq_verb){0}, cli);
    PUT(page, ".SH EXIT STATUS\n%\n", KQ_EXIT_CODES);
    g_string_append(page, ".SH SEE ALSO\nThe whole manual is in \\fIshare/doc/kernq\\fR.\n");
    return save_page(page, cli->arguments[0], "kernq", err);
}

static bool write_pages(kq_cli *cli, kq_error *err)
{
    if (g_mkdir_with_parents(cli->arguments[0], 0755) != 0)
        return kq_fail_errno(err, "make the folder %s", cli->arguments[0]);
    for (const kq_verb *const *verb = kq_verbs; *verb; verb++)
        if ((*verb)->summary && !write_verb_page(*verb, cli, err))
            return false;
    return write_overview(cli, err);
}

const kq_verb kq_verb_manual = {
    .name = "manual",
    .usage = "FOLDER",
    .min_arguments = 1,
    .max_arguments = 1,
    .example = "kernq manual man1",
    .run = write_pages,
};
