#include "tools/cli/pipelines.h"

#include "kernels/device.h"
#include "tools/cli/overview.h"

bool kq_cli_is_pipeline_file(const char *argument)
{
    return strchr(argument, '/') || g_str_has_suffix(argument, ".json") ||
           kq_is_model_file(argument);
}

static bool check_kernels(kq_bytes definition, kq_error *err)
{
    kq_pipeline *pipeline = kq_pipeline_parse(definition, err);
    bool compiles = pipeline && kq_device_check_kernels(pipeline, err);
    kq_pipeline_free(pipeline);
    if (compiles || err->code != KQ_ERR_UNAVAILABLE)
        return compiles;
    kq_print_note("its CUDA kernels are left for the workers to check: %s", err->message);
    return true;
}

bool kq_cli_read_package(kq_package *package, const char *path, const kq_package_options *options,
                         kq_error *err)
{
    if (!kq_package_read(package, path, options, err))
        return false;
    return check_kernels(kq_buffer_bytes(&package->definition), err) || kq_fail_in(err, "%s", path);
}

bool kq_cli_add_package(kq_cli *cli, const kq_package *package, bool activate,
                        kernq_pipeline_id *added, kq_error *err)
{
    kernq_error cause;
    kernq_pipeline pipeline = {.definition = package->definition.data,
                               .definition_bytes = package->definition.size,
                               .weights = package->weights.data,
                               .weights_bytes = package->weights.size,
                               .inactive = !activate};
    return kq_cli_client(cli, err) && (kernq_add_pipeline(cli->client, &pipeline, added, &cause) ||
                                       kq_cli_fail(cli, &cause, err));
}

static const kq_value *ask_about(kq_cli *cli, const char *op, const char *name, kq_error *err)
{
    kq_pack_string(kq_key(kq_cli_begin(cli, op), "pipeline"), name);
    return kq_cli_ask(cli, err);
}

char *kq_cli_lend_package(kq_cli *cli, const kq_package *package, kq_error *err)
{
    kernq_pipeline_id added;
    if (!kq_cli_add_package(cli, package, false, &added, err))
        return NULL;
    g_autofree char *exact = g_strconcat(added.name, "@", added.version, NULL);
    if (ask_about(cli, "pipeline", added.name, err) ||
        (err->code == KQ_ERR_NOT_FOUND && ask_about(cli, "use_pipeline", exact, err)))
        return g_steal_pointer(&exact);
    return NULL;
}

json_t *kq_cli_fetch_pipeline(kq_cli *cli, const char *name, kq_error *err)
{
    kq_pack_string(kq_key(kq_cli_begin(cli, "pipeline"), "pipeline"), name);
    json_t *found = kq_cli_ask_json(cli, err);
    const char *text = json_string_value(json_object_get(found, "definition"));
    if (text)
        json_object_set_new(found, "definition", json_loads(text, 0, NULL));
    return found;
}

static bool any_can_run(const json_t *workers, const kq_pipeline *pipeline, kq_error *err)
{
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *description = json_object_get(json_array_get(workers, i), "platform");
        if (!json_string_length(description))
            return true; /* it is still starting */
        g_autofree char *platform =
            kq_pipeline_platform(pipeline, json_string_value(description), err);
        if (platform)
            return true;
        err->code = KQ_ERR_INVALID;
    }
    return json_array_size(workers) == 0;
}

bool kq_cli_check_runnable(kq_cli *cli, const char *name, kq_error *err)
{
    json_auto_t *status = kq_cli_fetch_status(cli, err);
    const kq_value *found = status ? ask_about(cli, "pipeline", name, err) : NULL;
    const kq_value *definition = found ? kq_value_find(found, "definition") : NULL;
    if (!definition)
        return found != NULL;
    kq_pipeline *pipeline = kq_pipeline_parse(kq_value_bytes(definition), err);
    bool ok = pipeline && any_can_run(json_object_get(status, "workers"), pipeline, err);
    kq_pipeline_free(pipeline);
    return ok;
}
