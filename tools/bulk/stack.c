#include "tools/bulk/stack.h"

#include <glib.h>
#include <stdio.h>
#include <unistd.h>

#include "client/convert.h"
#include "tools/cli/npy.h"

typedef struct {
    char *name;
    kq_dtype dtype;
    kq_shape shape; /* of one job */
    char *path;
    char *draft_path;
    FILE *file;
} pile;

struct kq_stack {
    const char *dir;
    size_t job_count;
    GArray *piles;
    kq_buffer encoded;
};

static void clear_pile(void *data)
{
    pile *output = data;
    g_clear_pointer(&output->file, fclose);
    unlink(output->draft_path);
    g_free(output->name);
    g_free(output->path);
    g_free(output->draft_path);
}

kq_stack *kq_stack_new(const char *dir, size_t job_count)
{
    kq_stack *stack = g_new(kq_stack, 1);
    *stack = (kq_stack){dir, job_count, .piles = g_array_new(false, false, sizeof(pile))};
    g_array_set_clear_func(stack->piles, clear_pile);
    return stack;
}

void kq_stack_free(kq_stack *stack)
{
    if (!stack)
        return;
    g_array_unref(stack->piles);
    kq_buffer_free(&stack->encoded);
    g_free(stack);
}

static bool write_encoded(kq_stack *stack, const pile *output, kq_error *err)
{
    size_t size = stack->encoded.size;
    stack->encoded.size = 0;
    return size == 0 || fwrite(stack->encoded.data, size, 1, output->file) == 1 ||
           kq_fail_errno(err, "write %s", output->path);
}

static bool begin_pile(kq_stack *stack, const kernq_output *first, kq_error *err)
{
    kq_tensor tensor = kq_client_import_tensor(&first->tensor);
    kq_shape stacked = {tensor.shape.rank + 1, {(int64_t)stack->job_count}};
    if (stacked.rank > KQ_MAX_RANK)
        return kq_fail(err, KQ_ERR_INVALID, "%s has too many axes to stack; use --split",
                       first->name);
    memcpy(stacked.dims + 1, tensor.shape.dims, tensor.shape.rank * sizeof stacked.dims[0]);
    if (g_mkdir_with_parents(stack->dir, 0777) != 0)
        return kq_fail_errno(err, "make the folder %s", stack->dir);
    pile output = {g_strdup(first->name), tensor.dtype, tensor.shape,
                   .path = g_strdup_printf("%s/%s.npy", stack->dir, first->name)};
    output.draft_path = g_strconcat(output.path, ".part", NULL);
    output.file = fopen(output.draft_path, "wbe");
    g_array_append_val(stack->piles, output);
    kq_npy_encode_header(tensor.dtype, &stacked, &stack->encoded);
    return output.file ? write_encoded(stack, &output, err)
                       : kq_fail_errno(err, "write %s", output.path);
}

static bool add_to_pile(kq_stack *stack, const pile *output, const kernq_result *result,
                        kq_error *err)
{
    const kernq_tensor *found = kernq_result_output(result, output->name);
    if (!found || result->output_count != stack->piles->len)
        return kq_fail(err, KQ_ERR_INVALID, "it has other outputs than the first job; use --split");
    kq_tensor tensor = kq_client_import_tensor(found);
    if (tensor.dtype != output->dtype || !kq_shape_equal(&tensor.shape, &output->shape))
        return kq_fail(
            err, KQ_ERR_INVALID,
            "%s is %s %s, and the first job's is %s %s, so they do not stack; use --split",
            output->name, kq_dtype_name(tensor.dtype), kq_shape_text(&tensor.shape).text,
            kq_dtype_name(output->dtype), kq_shape_text(&output->shape).text);
    kq_npy_encode_data(&tensor, &stack->encoded);
    return write_encoded(stack, output, err);
}

bool kq_stack_add(kq_stack *stack, const kernq_result *result, kq_error *err)
{
    bool is_first = stack->piles->len == 0;
    for (size_t i = 0; is_first && i < result->output_count; i++)
        if (!begin_pile(stack, &result->outputs[i], err))
            return false;
    for (guint i = 0; i < stack->piles->len; i++)
        if (!add_to_pile(stack, &g_array_index(stack->piles, pile, i), result, err))
            return false;
    return true;
}

bool kq_stack_finish(kq_stack *stack, kq_error *err)
{
    for (guint i = 0; i < stack->piles->len; i++) {
        pile *output = &g_array_index(stack->piles, pile, i);
        if (fclose(g_steal_pointer(&output->file)) != 0 ||
            rename(output->draft_path, output->path) != 0)
            return kq_fail_errno(err, "write %s", output->path);
    }
    return true;
}
