#include "tools/cli/inputs.h"

#include <errno.h>
#include <math.h>

#include "client/convert.h"
#include "tools/cli/npy.h"
#include "tools/cli/pipelines.h"

#define ROOM_WAIT_MS 60000 /* in a full queue */

static struct {
    kernq_job job;
    const char *queue;
    kq_optional seed;
    kq_optional delay_ms;
    const char *const *after;
} given;

const kq_option kq_job_options[] = {
    {"stream", KQ_OPTION_TEXT, &given.job.stream, "NAME", "Run in this stream, on its state"},
    {"key", KQ_OPTION_TEXT, &given.job.key, "KEY", "Repeating a key gives the original job"},
    {"seed", KQ_OPTION_OPTIONAL, &given.seed, "N", "Seed of the job's random numbers"},
    {"queue", KQ_OPTION_TEXT, &given.queue, "NAME", "Wait in this queue"},
    {"group", KQ_OPTION_TEXT, &given.job.group, "LABEL", "Record a label with the job"},
    {"priority", KQ_OPTION_SIGNED, &given.job.priority, "N", "Higher runs first (0)"},
    {"delay-ms", KQ_OPTION_OPTIONAL, &given.delay_ms, "N", "Do not start before this"},
    {"deadline-ms", KQ_OPTION_COUNT, &given.job.deadline_ms, "N", "Expire unless started by then"},
    {"timeout-ms", KQ_OPTION_COUNT, &given.job.timeout_ms, "N", "Run limit of an attempt (1 hour)"},
    {"max-attempts", KQ_OPTION_COUNT, &given.job.max_attempts, "N", "Fail after this many (3)"},
    {"after", KQ_OPTION_TEXTS, &given.after, "ID", "Wait until this job is done; may be repeated"},
    {0},
};

static void *own(kq_cli_inputs *inputs, void *memory)
{
    g_ptr_array_add(inputs->owned, memory);
    return memory;
}

static bool read_integer(kq_cli_inputs *inputs, const char *text, kernq_input *input)
{
    uint64_t large;
    input->kind = KERNQ_INTEGER;
    if (g_ascii_strcasecmp(text, "true") == 0 || g_ascii_strcasecmp(text, "false") == 0) {
        input->integer = g_ascii_tolower(*text) == 't';
        return true;
    }
    if (g_ascii_string_to_signed(text, 10, INT64_MIN, INT64_MAX, &input->integer, NULL))
        return true;
    if (!g_ascii_string_to_unsigned(text, 10, 0, UINT64_MAX, &large, NULL))
        return false;
    input->kind = KERNQ_TENSOR;
    input->tensor = (kernq_tensor){.dtype = KERNQ_UINT64,
                                   .data = own(inputs, g_memdup2(&large, sizeof large)),
                                   .size_bytes = sizeof large};
    return true;
}

static bool read_real(const char *text, kernq_input *input)
{
    char *end;
    input->kind = KERNQ_REAL;
    input->real = g_ascii_strtod(text, &end);
    return end != text && *end == '\0' && !(errno == ERANGE && isinf(input->real));
}

static bool read_link(kq_cli_inputs *inputs, const char *text, kernq_input *input, kq_error *err)
{
    const char *colon = strchr(text, ':');
    if (!colon)
        return kq_fail(err, KQ_ERR_INVALID, "expected @JOB:OUTPUT, got \"%s\"", text);
    input->kind = KERNQ_OUTPUT;
    input->output = colon + 1;
    return kq_options_parse_count(own(inputs, g_strndup(text + 1, colon - text - 1)), 1, 0,
                                  &input->job, err);
}

static bool read_file(kq_cli_inputs *inputs, const char *path, kernq_input *input, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    char *contents;
    size_t size;
    kq_tensor tensor;
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return kq_fail(err, KQ_ERR_NOT_FOUND,
                       "\"%s\" is neither a number, such as 1234.5, nor a file that exists", path);
    if (!g_file_get_contents(path, &contents, &size, &problem))
        return kq_fail(err, KQ_ERR_INVALID, "%s", problem->message);
    if (!kq_npy_decode(own(inputs, contents), size, &tensor, err))
        return kq_fail_in(err, "%s", path);
    input->kind = KERNQ_TENSOR;
    input->tensor = kq_client_export_tensor(&tensor);
    return true;
}

static bool read_value(kq_cli_inputs *inputs, const char *text, kernq_input *input, kq_error *err)
{
    if (*text == '@')
        return read_link(inputs, text, input, err);
    return read_integer(inputs, text, input) || read_real(text, input) ||
           read_file(inputs, text, input, err);
}

bool kq_cli_read_inputs(kq_cli_inputs *inputs, char *const *arguments, kq_error *err)
{
    inputs->items = g_array_new(false, false, sizeof(kernq_input));
    inputs->owned = g_ptr_array_new_with_free_func(g_free);
    for (; *arguments; arguments++) {
        const char *equals = strchr(*arguments, '=');
        if (!equals || equals == *arguments)
            return kq_fail(err, KQ_ERR_INVALID, "expected NAME=FILE.npy or NAME=NUMBER, got \"%s\"",
                           *arguments);
        kernq_input input = {.name = own(inputs, g_strndup(*arguments, equals - *arguments))};
        if (!read_value(inputs, equals + 1, &input, err))
            return kq_fail_in(err, "%s", input.name);
        g_array_append_val(inputs->items, input);
    }
    return true;
}

void kq_cli_clear_inputs(kq_cli_inputs *inputs)
{
    g_clear_pointer(&inputs->items, g_array_unref);
    g_clear_pointer(&inputs->owned, g_ptr_array_unref);
}

/* NumPy makes float64 unless told otherwise, so this is the commonest mistake of all. */
static void explain_dtypes(kq_cli *cli, const char *pipeline, const kernq_job *job, kq_error *err)
{
    kq_error unused;
    json_auto_t *found = kq_cli_fetch_pipeline(cli, pipeline, &unused);
    const json_t *declared = json_object_get(json_object_get(found, "definition"), "inputs");
    for (const kernq_input *input = job->inputs; input < job->inputs + job->input_count; input++) {
        const char *wanted =
            json_string_value(json_object_get(json_object_get(declared, input->name), "dtype"));
        if (!wanted || input->kind != KERNQ_TENSOR ||
            g_str_equal(wanted, kq_dtype_name((kq_dtype)input->tensor.dtype)))
            continue;
        kq_error_set(err, err->code, "%s\nconvert %s with numpy.save(file, array.astype(\"%s\"))",
                     err->message, input->name, wanted);
    }
}

bool kq_cli_submit(kq_cli *cli, const char *pipeline, const kq_cli_inputs *inputs, uint64_t *id,
                   kq_error *err)
{
    g_autoptr(GArray) after = g_array_new(false, false, sizeof(uint64_t));
    if (!kq_cli_parse_ids(given.after, after, err) || !kq_cli_client(cli, err))
        return false;
    kernq_job job = given.job;
    job.inputs = (const kernq_input *)inputs->items->data;
    job.input_count = inputs->items->len;
    job.has_seed = given.seed.given;
    job.seed = given.seed.value;
    job.delay_ms = given.delay_ms.value;
    job.after = (const uint64_t *)after->data;
    job.after_count = after->len;

    kernq_error cause;
    kernq_batch batch = {.pipeline = pipeline,
                         .queue = given.queue,
                         .jobs = &job,
                         .count = 1,
                         .timeout_ms = ROOM_WAIT_MS};
    if (kernq_submit(cli->client, &batch, id, &cause))
        return true;
    kq_cli_fail(cli, &cause, err);
    if (cause.code == KERNQ_INVALID)
        explain_dtypes(cli, pipeline, &job, err);
    return false;
}
