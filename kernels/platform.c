/* A description is a list of "key=value" parts. A platform keeps those that a pipeline uses. */
#include "kernels/backend.h"
#include "kernels/ops/op.h"

static const struct {
    const char *key;
    const char *lack;
} needs[] = {
    [KQ_NEEDS_BLAS] = {"blas=", "it has no BLAS library"},
    [KQ_NEEDS_FFT] = {"fft=", "it has no FFT library"},
    [KQ_NEEDS_DNN] = {"dnn=", "it lacks cuDNN 9, which must be there when kernq is built and run"},
    [KQ_NEEDS_GPU] = {"nvrtc=", "a CUDA kernel needs a GPU"},
};

static bool is_optional(const char *part)
{
    return g_str_has_prefix(part, needs[KQ_NEEDS_BLAS].key) ||
           g_str_has_prefix(part, needs[KQ_NEEDS_FFT].key) ||
           g_str_has_prefix(part, needs[KQ_NEEDS_DNN].key) ||
           g_str_has_prefix(part, KQ_PLUGIN_PART);
}

static bool mark_part(char **parts, bool *used, const char *key)
{
    for (size_t i = 0; parts[i]; i++) {
        if (g_str_has_prefix(parts[i], key)) {
            used[i] = true;
            return true;
        }
    }
    return false;
}

static bool mark_need(kq_need need, const kq_step *step, char **parts, bool *used, kq_error *err)
{
    if (need == KQ_NEEDS_NOTHING)
        return true;
    if (need != KQ_NEEDS_PLUGIN)
        return mark_part(parts, used, needs[need].key) ||
               kq_fail(err, KQ_ERR_UNAVAILABLE, "this device cannot run it: %s", needs[need].lack);
    const char *name = json_string_value(json_object_get(step->attrs, "plugin"));
    g_autofree char *key = g_strdup_printf(KQ_PLUGIN_PART "%s=", name);
    return mark_part(parts, used, key) ||
           kq_fail(err, KQ_ERR_UNAVAILABLE, "this device has no plugin \"%s\"", name);
}

typedef struct {
    char **parts;
    bool *used;
    kq_error *err;
} marking;

/* Some convolutions become matrix products. */
static bool mark_needs(const kq_step *step, void *data)
{
    const marking *marks = data;
    kq_need need = step->op->needs;
    return mark_need(need, step, marks->parts, marks->used, marks->err) &&
           (need != KQ_NEEDS_DNN ||
            mark_need(KQ_NEEDS_BLAS, step, marks->parts, marks->used, marks->err));
}

char *kq_pipeline_platform(const kq_pipeline *pipeline, const char *description, kq_error *err)
{
    g_auto(GStrv) parts = g_strsplit(description, KQ_PART_SEPARATOR, -1);
    g_autofree bool *used = g_new0(bool, g_strv_length(parts) + 1);
    for (size_t i = 0; i < pipeline->step_count; i++) {
        if (!kq_step_all(&pipeline->steps[i], mark_needs, &(marking){parts, used, err})) {
            kq_step_name(pipeline->steps, i, err);
            return NULL;
        }
    }
    GString *platform = g_string_new(NULL);
    for (size_t i = 0; parts[i]; i++)
        if (used[i] || !is_optional(parts[i]))
            g_string_append_printf(platform, "%s%s", platform->len ? KQ_PART_SEPARATOR : "",
                                   parts[i]);
    return g_string_free(platform, false);
}
