#include "tools/bulk/submit.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "common/digest.h"
#include "common/limits.h"
#include "tools/bulk/feed.h"
#include "tools/cli/order.h"
#include "tools/cli/overview.h"
#include "tools/cli/pipelines.h"
#include "tools/cli/progress.h"
#include "tools/cli/query.h"

#define BATCH_BYTES (8 * KQ_MIB)

enum {
    BATCH_JOBS = 2048
};

static const char *const *arrays;
static const char *lines_path;

const kq_option kq_bulk_submit_options[] = {
    {"rows", KQ_OPTION_TEXTS, &arrays, "NAME=FILE.npy", "A job for each row; may be repeated"},
    {"jsonl", KQ_OPTION_TEXT, &lines_path, "FILE", "A job for each line; - is standard input"},
    {0},
};

typedef struct {
    kq_cli *cli;
    json_t *found;          /* the pipeline */
    const json_t *declared; /* its inputs */
    GPtrArray *feeds;       /* row by row, they make up the jobs together */
    kq_cli_inputs shared;   /* what every job gets */
    kq_cli_order order;
    size_t count;
    size_t batch_jobs;
    size_t batch_bytes;

    size_t sent;
    uint64_t newest_before; /* a job with a later id is new */

    size_t accepted; /* from here on, the client's callback has them until the flush */
    kq_progress progress;
    size_t added;
    atomic_bool is_refused;
    kernq_error refusal;
} bulk;

static void clear_bulk(bulk *self)
{
    g_ptr_array_unref(self->feeds);
    kq_cli_clear_inputs(&self->shared);
    json_decref(self->found);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bulk, clear_bulk)

static bool names_folder(const char *argument)
{
    const char *equals = strchr(argument, '=');
    return equals && !kq_cli_is_number(equals + 1) && g_file_test(equals + 1, G_FILE_TEST_IS_DIR);
}

bool kq_bulk_is_wanted(const kq_cli *cli)
{
    for (size_t i = 1; i < cli->argument_count; i++)
        if (names_folder(cli->arguments[i]))
            return true;
    return arrays || lines_path;
}

/* ---- Planning ---- */

static bool have_same_stem(const char *a, const char *b)
{
    size_t length = strrchr(a, '.') - a;
    return strncmp(a, b, length + 1) == 0 && strrchr(b, '.') == b + length;
}

static bool check_pairing(const kq_feed *first, const kq_feed *other, kq_error *err)
{
    if (other->count == 0)
        return kq_fail(err, KQ_ERR_INVALID, "%s holds no jobs", other->path);
    if (other->count != first->count)
        return kq_fail(err, KQ_ERR_INVALID, "%s has %zu jobs, but %s has %zu", first->path,
                       first->count, other->path, other->count);
    for (size_t row = 0; first->names && other->names && row < first->count; row++)
        if (!have_same_stem(first->names->pdata[row], other->names->pdata[row]))
            return kq_fail(err, KQ_ERR_INVALID, "%s and %s do not pair up: %s meets %s",
                           first->path, other->path, (char *)first->names->pdata[row],
                           (char *)other->names->pdata[row]);
    return true;
}

static bool add_feed(bulk *self, kq_feed *feed, kq_error *err)
{
    if (!feed)
        return false;
    g_ptr_array_add(self->feeds, feed);
    self->count = feed->count;
    return check_pairing(self->feeds->pdata[0], feed, err);
}

static bool add_argument(bulk *self, const char *argument, bool has_rows, kq_error *err)
{
    const char *value;
    const char *name = kq_cli_split_input(&self->shared, argument, &value, err);
    if (!name || !kq_cli_declared_input(self->declared, name, err))
        return false;
    if (has_rows)
        return add_feed(self, kq_feed_of_rows(name, value, err), err);
    if (names_folder(argument))
        return add_feed(self, kq_feed_of_folder(name, value, err), err);
    return kq_cli_add_value(&self->shared, name, value, err);
}

static bool open_feeds(bulk *self, kq_error *err)
{
    for (char **argument = self->cli->arguments + 1; *argument; argument++)
        if (!add_argument(self, *argument, false, err))
            return false;
    for (const char *const *array = arrays; array && *array; array++)
        if (!add_argument(self, *array, true, err))
            return false;
    return (!lines_path ||
            add_feed(self, kq_feed_of_lines(lines_path, self->declared, err), err)) &&
           kq_cli_decode_sounds(&self->shared, self->declared, err);
}

/* The same for the same command in the same folder, and so for a second try. */
static char *invent_group(const bulk *self)
{
    const kq_feed *first = self->feeds->pdata[0];
    g_autofree char *base = g_filename_display_basename(first->path);
    g_autofree char *stem = g_utf8_substring(base, 0, MIN(g_utf8_strlen(base, -1), 24));
    g_autofree char *arguments = g_strjoinv("\n", self->cli->arguments);
    const kernq_job *job = &self->order.job;
    uint64_t digest = kq_digest_seeded(kq_text(arguments), job->seed + job->has_seed);
    digest = kq_digest_seeded(kq_text(job->stream ? job->stream : ""), digest);
    for (guint i = 0; i < self->feeds->len; i++) {
        const kq_feed *feed = self->feeds->pdata[i];
        g_autofree char *path = g_canonicalize_filename(feed->path, NULL);
        digest = kq_digest_seeded(kq_text(path), digest);
    }
    return g_strdup_printf("%s-%08x", stem, (uint32_t)digest);
}

static bool prepare_order(bulk *self, kq_error *err)
{
    kq_cli_order *order = &self->order;
    char *exact =
        g_strconcat(kq_text_at(self->found, "name"), "@", kq_text_at(self->found, "version"), NULL);
    if (!kq_cli_read_order(order, kq_cli_own(&self->shared, exact), &self->shared, err))
        return false;
    order->batch.timeout_ms = 0; /* a full queue sets the pace */
    if (order->job.key)
        return kq_fail(err, KQ_ERR_INVALID, "--key is for one job; for many, give --group");
    if (!order->job.group && g_strcmp0(lines_path, "-") == 0)
        return kq_fail(err, KQ_ERR_INVALID, "jobs from standard input need a --group");
    if (!order->job.group)
        order->job.group = kq_cli_own(&self->shared, invent_group(self));
    return true;
}

static void note_newest(const kq_value *id, void *newest)
{
    *(uint64_t *)newest = id->via.u64;
}

/* A batch is accepted whole, so it must fit well within the queue. */
static bool size_up_broker(bulk *self, kq_error *err)
{
    json_auto_t *status = kq_cli_fetch_status(self->cli, err);
    const json_t *limits = json_object_get(status, "limits");
    kq_job_query newest = {.ids_only = true, .limit = 1};
    self->batch_jobs = (size_t)CLAMP(kq_number_at(limits, "queued_jobs") / 4, 1, BATCH_JOBS);
    self->batch_bytes = (size_t)CLAMP(kq_number_at(limits, "queued_bytes") / 4, 1, BATCH_BYTES);
    return status && kq_cli_list_jobs(self->cli, &newest, note_newest, &self->newest_before, err);
}

/* ---- Sending ---- */

static bool fail_at(const kq_feed *feed, size_t row, kq_error *err)
{
    g_autofree char *place = feed->locate(feed, row);
    return strstr(err->message, place) ? false : kq_fail_in(err, "%s", place);
}

static char *key_of(const bulk *self, size_t row)
{
    const kq_feed *first = self->feeds->pdata[0];
    g_autofree char *name = first->names ? g_filename_display_name(first->names->pdata[row])
                                         : g_strdup_printf("%zu", row);
    return g_strconcat(self->order.job.group, "/", name, NULL);
}

static bool draft_job(const bulk *self, size_t row, kq_bulk_job *draft, kq_error *err)
{
    *draft = (kq_bulk_job){self->order.job, kq_cli_new_inputs()};
    draft->job.key = kq_cli_own(&draft->inputs, key_of(self, row));
    for (guint i = 0; i < self->feeds->len; i++) {
        const kq_feed *feed = self->feeds->pdata[i];
        if (!feed->fill(feed, row, draft, err) ||
            !kq_cli_decode_sounds(&draft->inputs, self->declared, err))
            return fail_at(feed, row, err);
    }
    kq_cli_add_missing(&draft->inputs, &self->shared);
    kq_cli_attach_inputs(&draft->job, &draft->inputs);
    return true;
}

static bool draft_batch(const bulk *self, GArray *drafts, kq_error *err)
{
    size_t count = MIN(self->count - self->sent, self->batch_jobs);
    for (size_t bytes = 0; drafts->len < count && bytes < self->batch_bytes;) {
        g_array_set_size(drafts, drafts->len + 1);
        kq_bulk_job *draft = &g_array_index(drafts, kq_bulk_job, drafts->len - 1);
        if (!draft_job(self, self->sent + drafts->len - 1, draft, err))
            return false;
        for (size_t i = 0; i < draft->job.input_count; i++)
            bytes += draft->job.inputs[i].tensor.size_bytes;
    }
    return true;
}

static void clear_draft(void *draft)
{
    kq_cli_clear_inputs(&((kq_bulk_job *)draft)->inputs);
}

static void on_answer(void *data, size_t index G_GNUC_UNUSED, const kernq_result *result,
                      const kernq_error *err)
{
    bulk *self = data;
    if (!err) {
        self->added += result->id > self->newest_before;
        kq_progress_set(&self->progress, ++self->accepted);
    } else if (!self->is_refused) {
        self->refusal = *err;
        self->is_refused = true;
    }
}

/* `first_row` is that of the batch that was refused. */
static bool explain_refusal(const bulk *self, size_t first_row, const kernq_error *cause,
                            kq_error *err)
{
    kq_cli_fail(self->cli, cause, err);
    if (cause->job < 0)
        return false;
    size_t row = first_row + cause->job;
    kq_bulk_job draft;
    kq_error unused;
    if (draft_job(self, row, &draft, &unused))
        kq_cli_explain_dtypes(self->cli, self->order.batch.pipeline, &draft.job, err);
    clear_draft(&draft);
    return fail_at(self->feeds->pdata[0], row, err);
}

static bool send_batch(bulk *self, kq_error *err)
{
    g_autoptr(GArray) drafts = g_array_new(false, true, sizeof(kq_bulk_job));
    g_array_set_clear_func(drafts, clear_draft);
    if (!draft_batch(self, drafts, err))
        return false;
    g_autofree kernq_job *jobs = g_new(kernq_job, drafts->len);
    for (guint i = 0; i < drafts->len; i++)
        jobs[i] = g_array_index(drafts, kq_bulk_job, i).job;
    kernq_batch batch = self->order.batch;
    batch.jobs = jobs;
    batch.count = drafts->len;
    kernq_error cause;
    if (!kernq_submit_async(self->cli->client, &batch, on_answer, self, &cause))
        return explain_refusal(self, self->sent, &cause, err);
    self->sent += drafts->len;
    return true;
}

static void explain_stop(const bulk *self, kq_error *err)
{
    if (err->code == KQ_ERR_CONFLICT)
        kq_error_set(err, err->code, "%s\nto submit these as new jobs, give another --group",
                     err->message);
    else if (self->accepted > 0)
        kq_error_set(err, err->code,
                     "%s\nthe first %zu jobs are queued; running this again adds only the rest",
                     err->message, self->accepted);
}

/* The calls are chained, so the jobs that are accepted are the first rows, and ids rise with rows.
 */
static bool send_all(bulk *self, kq_error *err)
{
    bool ok = true;
    self->progress = kq_progress_begin("jobs", self->count);
    while (ok && self->sent < self->count && !self->is_refused)
        ok = send_batch(self, err);
    kernq_flush(self->cli->client, NULL);
    kq_progress_end(&self->progress);
    if (self->is_refused)
        ok = explain_refusal(self, self->accepted, &self->refusal, err);
    if (!ok)
        explain_stop(self, err);
    return ok;
}

static void report(const bulk *self)
{
    json_auto_t *summary =
        json_pack("{s:o, s:I, s:I}", "group", kq_json_of_text(self->order.job.group), "jobs",
                  (json_int_t)self->count, "added", (json_int_t)self->added);
    if (self->cli->json) {
        kq_print_json(summary);
        return;
    }
    kq_print_line("%s", self->order.job.group);
    kq_print_note("%zu jobs are in this group, %zu of them new", self->count, self->added);
}

bool kq_bulk_submit(kq_cli *cli, kq_error *err)
{
    cli->is_chained = true;
    g_auto(bulk) self = {.cli = cli,
                         .found = kq_cli_fetch_pipeline(cli, cli->arguments[0], err),
                         .feeds = g_ptr_array_new_with_free_func((GDestroyNotify)kq_feed_free),
                         .shared = kq_cli_new_inputs()};
    self.declared = kq_cli_inputs_of(self.found);
    if (!self.found || !open_feeds(&self, err) || !prepare_order(&self, err) ||
        !size_up_broker(&self, err) || !send_all(&self, err))
        return false;
    report(&self);
    return true;
}
