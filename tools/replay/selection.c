#include "tools/replay/selection.h"

#include <inttypes.h>

static kq_selection given;
static const char *given_ids;
static const char *given_status;

const kq_option kq_selection_options[] = {
    {"job", KQ_OPTION_TEXT, &given_ids, "ID[-ID]", "Only this job, or this range of ids"},
    {"stream", KQ_OPTION_TEXT, &given.stream, "NAME", "Only the jobs of this stream"},
    {"pipeline", KQ_OPTION_TEXT, &given.pipeline, "NAME[@VERSION]", "Only those of this pipeline"},
    {"status", KQ_OPTION_TEXT, &given_status, "STATUS", "Only those that ended so"},
    {"since", KQ_OPTION_TIME, &given.since_us, "TIME", "Only those that ended at or after this"},
    {"until", KQ_OPTION_TIME, &given.until_us, "TIME", "Only those that ended before this"},
    {0},
};

static bool read_ids(const char *text, kq_selection *selection, kq_error *err)
{
    const char *dash = strchr(text, '-');
    g_autofree char *first = g_strndup(text, dash ? (size_t)(dash - text) : strlen(text));
    return kq_options_parse_count(first, 1, 0, &selection->first_id, err) &&
           kq_options_parse_count(dash ? dash + 1 : first, selection->first_id, 0,
                                  &selection->last_id, err);
}

bool kq_selection_read(const kq_cli *cli, kq_selection *selection, kq_error *err)
{
    *selection = given;
    if (cli->given_endpoint)
        return kq_fail(err, KQ_ERR_INVALID, "this reads a data folder; give --dir, not --connect");
    if (given_ids && !read_ids(given_ids, selection, err))
        return kq_fail_in(err, "--job");
    if (!given_status)
        return true;
    selection->status = kq_status_from_name(kq_text(given_status));
    return (selection->status >= KQ_DONE && selection->status <= KQ_EXPIRED) ||
           kq_fail(err, KQ_ERR_INVALID,
                   "--status: expected done, failed, cancelled or expired, got \"%s\"",
                   given_status);
}

bool kq_selection_is_everything(const kq_selection *selection)
{
    return !selection->first_id && !selection->stream && !selection->pipeline &&
           !selection->status && !selection->since_us && !selection->until_us;
}

bool kq_selection_takes_outcome(const kq_selection *selection, uint64_t id, uint64_t status,
                                int64_t wall_us)
{
    return (!selection->first_id || (id >= selection->first_id && id <= selection->last_id)) &&
           (!selection->status || status == selection->status) &&
           (!selection->since_us || wall_us >= selection->since_us) &&
           (!selection->until_us || wall_us < selection->until_us);
}

static bool names_version(const char *text, const kq_signature *signature)
{
    if (!g_str_has_prefix(text, signature->name))
        return false;
    const char *rest = text + strlen(signature->name);
    return !*rest || (*rest == '@' && g_str_has_prefix(signature->version.text, rest + 1));
}

bool kq_selection_takes_line(const kq_selection *selection, const kq_signature *signature,
                             kq_bytes stream)
{
    return (!selection->stream || kq_bytes_is(stream, selection->stream)) &&
           (!selection->pipeline || names_version(selection->pipeline, signature));
}

bool kq_selection_refuse(const kq_selection *selection, kq_error *err)
{
    g_autoptr(GString) words = g_string_new(NULL);
    if (kq_selection_job(selection))
        g_string_append_printf(words, " with the id %" PRIu64, selection->first_id);
    else if (selection->first_id)
        g_string_append_printf(words, " with an id from %" PRIu64 " to %" PRIu64,
                               selection->first_id, selection->last_id);
    if (selection->pipeline)
        g_string_append_printf(words, " of the pipeline \"%s\"", selection->pipeline);
    if (selection->stream)
        g_string_append_printf(words, " in the stream \"%s\"", selection->stream);
    if (selection->since_us || selection->until_us)
        g_string_append(words, " in that time");
    return kq_fail(err, KQ_ERR_NOT_FOUND, "there is no %s job%s",
                   selection->status ? kq_status_name(selection->status) : "done or failed",
                   words->str);
}
