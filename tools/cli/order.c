#include "tools/cli/order.h"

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
    {"queue", KQ_OPTION_TEXT, &given.queue, "QUEUE", "Wait in this queue"},
    {"group", KQ_OPTION_TEXT, &given.job.group, "LABEL", "Record a label with the job"},
    {"priority", KQ_OPTION_SIGNED, &given.job.priority, "N", "Higher runs first (0)"},
    {"delay-ms", KQ_OPTION_OPTIONAL, &given.delay_ms, "N", "Do not start before this"},
    {"deadline-ms", KQ_OPTION_COUNT, &given.job.deadline_ms, "N", "Expire unless started by then"},
    {"timeout-ms", KQ_OPTION_COUNT, &given.job.timeout_ms, "N", "Run limit of an attempt (1 hour)"},
    {"max-attempts", KQ_OPTION_COUNT, &given.job.max_attempts, "N", "Fail after this many (3)"},
    {"after", KQ_OPTION_TEXTS, &given.after, "ID", "Wait until this job is done; may be repeated"},
    {0},
};

bool kq_cli_read_order(kq_cli_order *order, const char *pipeline, kq_cli_inputs *owner,
                       kq_error *err)
{
    g_autoptr(GArray) after = g_array_new(false, false, sizeof(uint64_t));
    if (!kq_cli_parse_ids(given.after, after, err))
        return false;
    *order = (kq_cli_order){{pipeline, given.queue, .timeout_ms = ROOM_WAIT_MS}, given.job};
    order->job.has_seed = given.seed.given;
    order->job.seed = given.seed.value;
    order->job.delay_ms = given.delay_ms.value;
    order->job.after = kq_cli_own(owner, g_array_steal(after, &order->job.after_count));
    return true;
}

/* NumPy makes float64 unless told otherwise, so this is the commonest mistake of all. */
void kq_cli_explain_dtypes(kq_cli *cli, const char *pipeline, const kernq_job *job, kq_error *err)
{
    kq_error unused;
    if (err->code != KQ_ERR_INVALID)
        return;
    json_auto_t *found = kq_cli_fetch_pipeline(cli, pipeline, &unused);
    const json_t *declared = kq_cli_inputs_of(found);
    for (size_t i = 0; i < job->input_count; i++) {
        const kernq_input *input = &job->inputs[i];
        const char *wanted =
            json_string_value(json_object_get(json_object_get(declared, input->name), "dtype"));
        if (!wanted || input->kind != KERNQ_TENSOR ||
            g_str_equal(wanted, kq_dtype_name((kq_dtype)input->tensor.dtype)))
            continue;
        kq_error_set(err, err->code, "%s\nconvert %s with numpy.save(file, array.astype(\"%s\"))",
                     err->message, input->name, wanted);
    }
}

static bool decode_sounds(kq_cli *cli, const char *pipeline, kq_cli_inputs *inputs, kq_error *err)
{
    if (inputs->sounds->len == 0)
        return true;
    json_auto_t *found = kq_cli_fetch_pipeline(cli, pipeline, err);
    return found && kq_cli_decode_sounds(inputs, kq_cli_inputs_of(found), err);
}

bool kq_cli_submit(kq_cli *cli, const char *pipeline, kq_cli_inputs *inputs, uint64_t *id,
                   kq_error *err)
{
    kq_cli_order order;
    if (!kq_cli_read_order(&order, pipeline, inputs, err) ||
        !decode_sounds(cli, pipeline, inputs, err))
        return false;
    kq_cli_attach_inputs(&order.job, inputs);
    order.batch.jobs = &order.job;
    order.batch.count = 1;
    kernq_error cause;
    if (!kq_cli_client(cli, err))
        return false;
    if (kernq_submit(cli->client, &order.batch, id, &cause))
        return true;
    kq_cli_fail(cli, &cause, err);
    if (cause.job >= 0)
        kq_cli_explain_dtypes(cli, pipeline, &order.job, err);
    return false;
}
