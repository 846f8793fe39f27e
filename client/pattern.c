#include "client/pattern.h"

#include <glib.h>

#include "client/convert.h"
#include "common/limits.h"
#include "common/pack.h"

struct kq_input_pattern {
    size_t size_bytes;
    size_t count;
    kernq_output inputs[]; /* their names are copies, and their data is not used */
};

static bool is_well_formed(const kernq_input *input)
{
    if (input->kind != KERNQ_TENSOR)
        return false;
    kq_tensor tensor = kq_client_import_tensor(&input->tensor);
    int64_t count = kq_shape_count(&tensor.shape);
    return count >= 0 && (size_t)count * kq_dtype_size(tensor.dtype) == tensor.data.size &&
           g_utf8_validate(input->name, -1, NULL);
}

kq_input_pattern *kq_input_pattern_new(const kernq_job *job)
{
    size_t size_bytes = 0;
    for (size_t i = 0; i < job->input_count; i++) {
        if (!is_well_formed(&job->inputs[i]))
            return NULL;
        size_bytes += job->inputs[i].tensor.size_bytes;
    }
    if (job->input_count == 0 || job->input_count > KQ_MAX_PORTS || size_bytes > KQ_MAX_JOB_BYTES)
        return NULL;
    kq_input_pattern *pattern =
        g_rc_box_alloc(sizeof *pattern + job->input_count * sizeof pattern->inputs[0]);
    pattern->size_bytes = size_bytes;
    pattern->count = job->input_count;
    for (size_t i = 0; i < job->input_count; i++)
        pattern->inputs[i] = (kernq_output){g_strdup(job->inputs[i].name), job->inputs[i].tensor};
    return pattern;
}

kq_input_pattern *kq_input_pattern_share(kq_input_pattern *pattern)
{
    return pattern ? g_rc_box_acquire(pattern) : NULL;
}

static void free_names(void *data)
{
    kq_input_pattern *pattern = data;
    for (size_t i = 0; i < pattern->count; i++)
        g_free((char *)pattern->inputs[i].name);
}

void kq_input_pattern_release(kq_input_pattern *pattern)
{
    if (pattern)
        g_rc_box_release_full(pattern, free_names);
}

static bool are_alike(const kernq_tensor *a, const kernq_tensor *b)
{
    bool alike = a->dtype == b->dtype && a->rank == b->rank && a->size_bytes == b->size_bytes;
    for (int axis = 0; alike && axis < a->rank; axis++)
        alike = a->shape[axis] == b->shape[axis];
    return alike;
}

bool kq_input_pattern_matches(const kq_input_pattern *pattern, const kernq_job *job)
{
    if (!pattern || job->input_count != pattern->count)
        return false;
    for (size_t i = 0; i < pattern->count; i++) {
        const kernq_input *input = &job->inputs[i];
        if (input->kind != KERNQ_TENSOR || !are_alike(&input->tensor, &pattern->inputs[i].tensor) ||
            !g_str_equal(input->name, pattern->inputs[i].name))
            return false;
    }
    return true;
}

void kq_input_pattern_pack(const kq_input_pattern *pattern, kq_buffer *out)
{
    kq_pack_array(out, pattern->count);
    for (size_t i = 0; i < pattern->count; i++) {
        kq_tensor tensor = kq_client_import_tensor(&pattern->inputs[i].tensor);
        kq_collection entry = kq_begin_map(out);
        kq_pack_string(kq_key(&entry, "name"), pattern->inputs[i].name);
        kq_pack_string(kq_key(&entry, "dtype"), kq_dtype_name(tensor.dtype));
        kq_pack_shape(kq_key(&entry, "shape"), &tensor.shape);
    }
}

size_t kq_input_pattern_size(const kq_input_pattern *pattern)
{
    return pattern->size_bytes;
}
