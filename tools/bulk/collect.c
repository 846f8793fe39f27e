#include "tools/bulk/collect.h"

#include <inttypes.h>

#include "client/convert.h"
#include "common/clock.h"
#include "tools/bulk/stack.h"
#include "tools/cli/print.h"
#include "tools/cli/progress.h"
#include "tools/cli/query.h"
#include "tools/cli/results.h"
#include "tools/cli/save.h"

enum {
    PAGE_JOBS = 4096
};

typedef struct {
    kq_cli *cli;
    const kq_collect_options *options;
    GArray *ids;
    GPtrArray *folders;  /* for --split, a name for each */
    GHashTable *retried; /* the id of a retry, to its place among the ids */
    char *pipeline;
    bool has_several_pipelines;

    kq_stack *stack;
    size_t missing_count;
    char *first_missing; /* in words */
} collector;

static void clear_collector(collector *self)
{
    g_array_unref(self->ids);
    g_ptr_array_unref(self->folders);
    g_hash_table_unref(self->retried);
    kq_stack_free(self->stack);
    g_free(self->pipeline);
    g_free(self->first_missing);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(collector, clear_collector)

/* The row or file that a bulk submit put in the key, if that is a harmless name. */
static char *name_folder(const char *group, const kq_value *job)
{
    const kq_value *found = kq_value_find(job, "key");
    g_autofree char *key = found ? kq_bytes_to_string(kq_value_bytes(found)) : g_strdup("");
    g_autofree char *prefix = g_strconcat(group, "/", NULL);
    const char *name = g_str_has_prefix(key, prefix) ? key + strlen(prefix) : "";
    if (*name && *name != '.' && !strchr(name, '/') && !g_str_has_prefix(name, "job="))
        return g_strdup(name);
    return g_strdup_printf("job=%" PRIu64, kq_cli_number_in(job, "id"));
}

static void note_job(const kq_value *job, void *data)
{
    collector *self = data;
    uint64_t id = kq_cli_number_in(job, "id");
    uint64_t retry = kq_cli_number_in(job, "retried_as");
    kq_bytes pipeline = kq_value_bytes(kq_value_find(job, "pipeline"));
    if (!self->pipeline)
        self->pipeline = kq_bytes_to_string(pipeline);
    self->has_several_pipelines |= !kq_bytes_is(pipeline, self->pipeline);

    void *place;
    if (!g_hash_table_steal_extended(self->retried, GSIZE_TO_POINTER(id), NULL, &place)) {
        place = GSIZE_TO_POINTER(self->ids->len);
        g_array_set_size(self->ids, self->ids->len + 1);
        if (self->options->splits)
            g_ptr_array_add(self->folders, name_folder(self->options->group, job));
    }
    g_array_index(self->ids, uint64_t, GPOINTER_TO_SIZE(place)) = id;
    if (retry)
        g_hash_table_insert(self->retried, GSIZE_TO_POINTER(retry), place);
}

static bool find_jobs(collector *self, kq_error *err)
{
    const char *group = self->options->group;
    kq_job_query query = {
        .group = group, .pipeline = self->options->pipeline, .oldest_first = true, .brief = true};
    if (!kq_cli_list_jobs(self->cli, &query, note_job, self, err))
        return false;
    if (self->has_several_pipelines)
        return kq_fail(err, KQ_ERR_INVALID,
                       "the group \"%s\" has jobs of several pipelines; choose one with --pipeline",
                       group);
    return self->ids->len > 0 ||
           kq_fail(err, KQ_ERR_NOT_FOUND, "no job has the group \"%s\"", group);
}

static bool save_apart(const collector *self, size_t place, const kernq_result *result,
                       kq_error *err)
{
    g_autofree char *dir = g_build_filename(kq_cli_out_dir(), self->folders->pdata[place], NULL);
    for (size_t i = 0; i < result->output_count; i++) {
        kq_tensor tensor = kq_client_import_tensor(&result->outputs[i].tensor);
        g_autofree char *path = kq_save_tensor(dir, result->outputs[i].name, &tensor, err);
        if (!path)
            return false;
    }
    return true;
}

static bool take_result(collector *self, size_t place, const kernq_result *result, kq_error *err)
{
    bool is_done = result->status == KERNQ_DONE;
    if (!is_done && self->missing_count++ == 0)
        self->first_missing = kq_result_in_words(result);
    if (!kq_cli_out_dir())
        return kq_cli_print_result(self->cli, result, err);
    if (self->stack)
        return self->missing_count > 0 || kq_stack_add(self->stack, result, err);
    return !is_done || save_apart(self, place, result, err);
}

static bool take_page(collector *self, size_t *place, uint64_t wait_ms, kq_error *err)
{
    g_auto(kq_cli_results) page = {0};
    if (!kq_cli_fetch_results(self->cli, &g_array_index(self->ids, uint64_t, *place),
                              MIN(self->ids->len - *place, PAGE_JOBS), wait_ms, &page, err))
        return false;
    for (size_t i = 0; i < page.count; i++)
        if (!take_result(self, (*place)++, &page.items[i], err))
            return kq_fail_in(err, "job %" PRIu64, page.items[i].id);
    return true;
}

static bool take_all(collector *self, kq_error *err)
{
    g_auto(kq_progress) progress = kq_progress_begin("results", self->ids->len);
    for (size_t place = 0; place < self->ids->len;) {
        uint64_t waited_ms = (kq_clock_us() - progress.start_us) / KQ_MS;
        uint64_t wait_ms = self->options->wait_ms;
        if (!take_page(self, &place, wait_ms - MIN(waited_ms, wait_ms), err))
            return false;
        if (kq_cli_out_dir())
            kq_progress_set(&progress, place);
    }
    return true;
}

static void report(const collector *self)
{
    size_t count = self->ids->len - self->missing_count;
    json_auto_t *summary =
        json_pack("{s:o, s:I, s:I, s:o}", "group", kq_json_of_text(self->options->group), "jobs",
                  (json_int_t)self->ids->len, "saved", (json_int_t)count, "out",
                  kq_json_of_text(kq_cli_out_dir()));
    if (self->cli->json)
        kq_print_json(summary);
    else
        kq_print_line("saved the results of %zu jobs in %s", count, kq_cli_out_dir());
}

bool kq_bulk_collect(kq_cli *cli, const kq_collect_options *options, kq_error *err)
{
    g_auto(collector) self = {cli, options, .ids = g_array_new(false, false, sizeof(uint64_t)),
                              .folders = g_ptr_array_new_with_free_func(g_free),
                              .retried = g_hash_table_new(NULL, NULL)};
    if (!find_jobs(&self, err))
        return false;
    if (kq_cli_out_dir() && !options->splits)
        self.stack = kq_stack_new(kq_cli_out_dir(), self.ids->len);
    if (!take_all(&self, err))
        return false;
    bool is_whole = self.missing_count == 0;
    if (self.stack && is_whole && !kq_stack_finish(self.stack, err))
        return false;
    if (options->splits || (self.stack && is_whole))
        report(&self);
    if (is_whole)
        return true;
    cli->exit_code = KQ_EXIT_FAILED;
    return kq_fail(err, KQ_ERR_INVALID, "%zu of %u jobs are not done%s\n%s", self.missing_count,
                   self.ids->len, self.stack ? ", so nothing is saved; --split saves the rest" : "",
                   self.first_missing);
}
