#include "kernels/plugins.h"

#include <dlfcn.h>

#include "kernels/backend.h"
#include "kernels/kernq_plugin.h"

struct kq_plugins {
    GHashTable *by_name; /* of kernq_plugin. Libraries stay loaded: they may have threads. */
    bool on_gpu;
};

struct kq_plugin_step {
    const kernq_plugin *plugin;
    const kq_node *node;
    bool on_gpu;
    bool is_planned;
    void *context;
    char *config;
    kernq_plugin_tensor *tensors;
    kernq_plugin_call call;
};

static const kernq_plugin *load(const char *path, kq_error *err)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const kernq_plugin *plugin = library ? dlsym(library, "kernq_plugin_entry") : NULL;
    if (!plugin)
        kq_error_set(err, KQ_ERR_INVALID, "%s", dlerror());
    else if (plugin->abi != KERNQ_PLUGIN_ABI)
        kq_error_set(err, KQ_ERR_INVALID, "expected ABI %d, got %d", KERNQ_PLUGIN_ABI, plugin->abi);
    else if (!plugin->name || !g_regex_match_simple("^\\w+$", plugin->name, 0, 0))
        kq_error_set(err, KQ_ERR_INVALID, "expected a name of letters, digits and \"_\"");
    else
        return plugin;
    return NULL;
}

static bool add(kq_plugins *plugins, const char *given_path, GPtrArray *parts, kq_error *err)
{
    g_autofree char *path = g_canonicalize_filename(given_path, NULL);
    g_autofree char *bytes = NULL;
    g_autoptr(GError) problem = NULL;
    size_t size;
    if (!g_file_get_contents(path, &bytes, &size, &problem))
        return kq_fail(err, KQ_ERR_NOT_FOUND, "%s", problem->message);
    const kernq_plugin *plugin = load(path, err);
    if (!plugin)
        return false;
    if (!(plugins->on_gpu ? plugin->enqueue : plugin->run))
        return true;
    if (!g_hash_table_insert(plugins->by_name, (char *)plugin->name, (void *)plugin))
        return kq_fail(err, KQ_ERR_INVALID, "another plugin is also named \"%s\"", plugin->name);
    g_ptr_array_add(parts, g_strdup_printf(KQ_PART_SEPARATOR KQ_PLUGIN_PART "%s=%s", plugin->name,
                                           kq_content_id_of((kq_bytes){bytes, size}).text));
    return true;
}

static int compare_parts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

kq_plugins *kq_plugins_open(const char *const *paths, bool on_gpu, GString *description,
                            kq_error *err)
{
    kq_plugins *plugins = g_new(kq_plugins, 1);
    *plugins = (kq_plugins){g_hash_table_new(g_str_hash, g_str_equal), on_gpu};
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(g_free);
    for (; paths && *paths; paths++) {
        if (!add(plugins, *paths, parts, err)) {
            kq_error_prefix(err, "plugin %s", *paths);
            kq_plugins_close(plugins);
            return NULL;
        }
    }
    g_ptr_array_sort(parts, compare_parts);
    for (size_t i = 0; i < parts->len; i++)
        g_string_append(description, parts->pdata[i]);
    return plugins;
}

void kq_plugins_close(kq_plugins *plugins)
{
    if (plugins)
        g_hash_table_unref(plugins->by_name);
    g_free(plugins);
}

static void describe_tensors(kq_plugin_step *step, const kq_step *declared)
{
    step->tensors = g_new0(kernq_plugin_tensor, step->node->operand_count);
    for (int i = 0; i < step->node->operand_count; i++) {
        const kq_view *view = &step->node->operands[i].view;
        step->tensors[i].dtype = kq_dtype_name(view->dtype);
        step->tensors[i].rank = view->shape.rank;
        memcpy(step->tensors[i].shape, view->shape.dims, view->shape.rank * sizeof(int64_t));
    }
    step->config = json_dumps(json_object_get(declared->attrs, "config"), JSON_ENCODE_ANY);
    step->call = (kernq_plugin_call){.config = step->config ? step->config : "null",
                                     .inputs = step->tensors,
                                     .input_count = declared->input_count,
                                     .outputs = step->tensors + declared->input_count,
                                     .output_count = declared->output_count};
}

kq_plugin_step *kq_plugin_step_new(const kq_plugins *plugins, const kq_node *node, kq_error *err)
{
    const kq_step *declared = node->origin;
    const char *name = json_string_value(json_object_get(declared->attrs, "plugin"));
    kq_plugin_step *step = g_new(kq_plugin_step, 1);
    *step = (kq_plugin_step){.plugin = g_hash_table_lookup(plugins->by_name, name),
                             .node = node,
                             .on_gpu = plugins->on_gpu};
    g_assert(step->plugin); /* kq_model_load checks the platform */
    describe_tensors(step, declared);
    const char *reason =
        step->plugin->plan ? step->plugin->plan(&step->call, step->on_gpu, &step->context) : NULL;
    step->is_planned = !reason;
    if (reason) {
        kq_error_set(err, KQ_ERR_INVALID, "plugin \"%s\": %s", name, reason);
        g_clear_pointer(&step, kq_plugin_step_free);
    }
    return step;
}

void kq_plugin_step_free(kq_plugin_step *step)
{
    if (!step)
        return;
    if (step->is_planned && step->plugin->release)
        step->plugin->release(step->context);
    g_free(step->tensors);
    g_free(step->config);
    g_free(step);
}

void kq_plugin_step_call(kq_plugin_step *step, const kq_frame *frame, kq_task *tasks, size_t count,
                         void *stream)
{
    g_autofree uint64_t *seeds = g_new(uint64_t, count);
    g_autofree const char **failures = g_new0(const char *, count);
    for (size_t job = 0; job < count; job++)
        seeds[job] = tasks[job].seed;
    for (int i = 0; i < step->node->operand_count; i++) {
        kq_place place = kq_frame_operand(frame, step->node, i);
        step->tensors[i].data = kq_place_of_job(place, 0);
        step->tensors[i].job_stride = place.job_stride;
    }
    kernq_plugin_call call = step->call;
    call.job_count = count;
    call.seeds = seeds;
    call.failures = failures;
    call.stream = stream;
    (step->on_gpu ? step->plugin->enqueue : step->plugin->run)(step->context, &call);
    for (size_t job = 0; job < count; job++)
        tasks[job].failure = tasks[job].failure ? tasks[job].failure : failures[job];
}
