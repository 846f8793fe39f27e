/* Kernel and Plugin. Their operands are the step's inputs and then its outputs, each contiguous
 * and aligned for every job. */
#include <inttypes.h>

#include "kernels/ops/lowerings.h"

enum {
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_DEPTH = 64,
    MAX_GRID_HEIGHT = 65535,
    MAX_SHARED_BYTES = 227 * 1024,
    MAX_KERNEL_ARGS = 128,
};

static kq_view aligned_tensor(kq_builder *build, kq_dtype dtype, kq_shape shape)
{
    kq_view x = kq_new_tensor(build, dtype, shape);
    kq_allocation *block = kq_plan_block(build->plan, x.block);
    block->size = kq_round_up(block->size, KQ_BLOCK_ALIGNMENT);
    return x;
}

static kq_view aligned_copy(kq_builder *build, kq_view x)
{
    kq_view copy = aligned_tensor(build, x.dtype, x.shape);
    kq_assign(build, copy, x);
    return copy;
}

static bool is_aligned(const kq_builder *build, kq_view x)
{
    if (!kq_is_contiguous(x) || x.first != 0)
        return false;
    return x.shape.rank == 0 || kq_is_shared(build, x) ||
           kq_plan_block(build->plan, x.block)->size % KQ_BLOCK_ALIGNMENT == 0;
}

static kq_view new_output(kq_op_call *call, size_t index)
{
    kq_builder *build = call->build;
    const json_t *type = json_array_get(kq_attr(call, "out_types"), index);
    kq_dtype dtype = KQ_FLOAT32;
    kq_shape shape = {0};
    kq_error problem;
    if (!kq_json_fields(type, KQ_FIELDS("dtype", "shape"), &problem) ||
        !kq_expression_type(type, &build->scope, &dtype, &shape, &problem))
        kq_build_error(build, "attrs: out_types: %s", problem.message);
    if (kq_attr_flag(call, "fills_outputs", false))
        return aligned_tensor(build, dtype, shape);
    return aligned_copy(build, kq_expand(build, kq_scalar(dtype, 0), shape));
}

static kq_node *connect_tensors(kq_op_call *call, kq_node_kind kind)
{
    const kq_step *step = call->step;
    size_t count = step->input_count + step->output_count;
    g_autofree kq_view *views = g_new(kq_view, count);
    if (json_array_size(kq_attr(call, "out_types")) != step->output_count)
        kq_refuse_attr(call, "out_types", "a dtype and shape for each name in \"out\"");
    for (size_t i = 0; i < count; i++) {
        if (i >= step->input_count) {
            views[i] = new_output(call, i - step->input_count);
            kq_set_output(call, i - step->input_count, views[i]);
            continue;
        }
        kq_view x = kq_input_at(call, i);
        views[i] = is_aligned(call->build, x) ? x : aligned_copy(call->build, x);
    }
    kq_node *node = kq_new_node(call->build, kind, (kq_shape){0});
    for (size_t i = 0; i < count; i++)
        kq_node_add_operand(node, views[i], i >= step->input_count);
    return node;
}

static void check_identifier(kq_op_call *call, const char *attr)
{
    const char *name = json_string_value(kq_attr(call, attr));
    if (!name || !*name || name[strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_")])
        kq_refuse_attr(call, attr, "a name of letters, digits and \"_\"");
}

static void check_sources(kq_op_call *call)
{
    const json_t *sources = json_object_get(call->build->plan->pipeline->root, "sources");
    const json_t *headers = kq_attr(call, "headers");
    bool headers_fit = !headers || json_is_array(headers);
    if (!json_is_string(json_object_get(sources, json_string_value(kq_attr(call, "source")))))
        kq_refuse_attr(call, "source", "the path of a CUDA file");
    for (size_t i = 0; i < json_array_size(headers); i++) {
        const char *path = json_string_value(json_array_get(headers, i));
        headers_fit &= json_is_string(json_object_get(sources, path));
    }
    if (!headers_fit)
        kq_refuse_attr(call, "headers", "a list of paths");
}

static void read_geometry(kq_op_call *call, kq_kernel *kernel)
{
    kq_integers threads = kq_attr_integers(call, "threads");
    kq_integers block = kq_attr_integers(call, "block");
    if (threads.count < 1 || threads.count > 3)
        kq_refuse_attr(call, "threads", "1 to 3 counts");
    if (block.count != threads.count)
        kq_refuse_attr(call, "block", "as many sizes as \"threads\" has");
    kernel->rank = threads.count;
    int64_t room = MAX_BLOCK_THREADS;
    for (int axis = 0; axis < 3 && !call->build->failed; axis++) {
        int64_t size = axis < block.count ? block.at[axis] : 1;
        int64_t count = axis < threads.count ? threads.at[axis] : 1;
        int64_t most = axis == 0 ? KQ_MAX_ELEMENTS : MAX_GRID_HEIGHT * CLAMP(size, 1, room);
        if (size < 1 || size > room || (axis == 2 && size > MAX_BLOCK_DEPTH)) {
            kq_refuse_attr(call, "block", "1 to 1024 threads in all, and at most 64 in z");
        } else if (count < 0 || count > most) {
            kq_build_error(call->build, "attrs: threads: expected 0 to %" PRId64 ", got %" PRId64,
                           most, count);
        } else {
            room /= size;
            kernel->block[axis] = (unsigned)size;
            kernel->grid[axis] = (unsigned)((count + size - 1) / size);
        }
    }
}

static int read_integer(kq_op_call *call, const char *attr, const json_t *value, int64_t least,
                        int64_t most)
{
    kq_error problem;
    int64_t number = 0;
    if (!kq_expression_value(value, &call->build->scope, &number, &problem))
        kq_build_error(call->build, "attrs: %s: %s", attr, problem.message);
    else if (number < least || number > most)
        kq_build_error(call->build, "attrs: %s: expected %" PRId64 " to %" PRId64 ", got %" PRId64,
                       attr, least, most, number);
    return call->build->failed ? 0 : (int)number;
}

static int find_operand(const kq_op_call *call, const char *name)
{
    const kq_step *step = call->step;
    for (size_t i = 0; name && i < step->input_count + step->output_count; i++) {
        int value = i < step->input_count ? step->inputs[i] : step->outputs[i - step->input_count];
        if (value != KQ_OMITTED &&
            g_str_equal(kq_graph_value(call->build->plan->pipeline, value)->name, name))
            return (int)i;
    }
    return -1;
}

static kq_kernel_arg read_arg(kq_op_call *call, const kq_node *node, const json_t *arg)
{
    const char *name = json_string_value(arg);
    int operand = find_operand(call, name);
    if (operand >= 0) {
        const kq_operand *found = &node->operands[operand];
        bool by_value = !found->written && found->view.shape.rank == 0;
        return (kq_kernel_arg){by_value ? KQ_ARG_SCALAR : KQ_ARG_POINTER, operand};
    }
    if (g_strcmp0(name, "$seed") == 0)
        return (kq_kernel_arg){KQ_ARG_SEED, 0};
    const char *context = "args (each a tensor of this step, $seed or an integer)";
    return (kq_kernel_arg){KQ_ARG_INTEGER, read_integer(call, context, arg, INT32_MIN, INT32_MAX)};
}

void kq_lower_kernel(kq_op_call *call)
{
    check_sources(call);
    check_identifier(call, "entry");
    kq_node *node = connect_tensors(call, KQ_NODE_KERNEL);
    kq_kernel *kernel = &node->kernel;
    read_geometry(call, kernel);
    const json_t *shared = kq_attr(call, "shared_bytes");
    if (shared)
        kernel->shared_bytes = read_integer(call, "shared_bytes", shared, 0, MAX_SHARED_BYTES);
    const json_t *args = kq_attr(call, "args");
    if (!json_is_array(args) || json_array_size(args) > MAX_KERNEL_ARGS) {
        kq_refuse_attr(call, "args", "a list of at most 128 arguments");
        return;
    }
    kernel->arg_count = json_array_size(args);
    node->args = g_new(kq_kernel_arg, kernel->arg_count);
    for (size_t i = 0; i < kernel->arg_count; i++)
        node->args[i] = read_arg(call, node, json_array_get(args, i));
}

void kq_lower_plugin(kq_op_call *call)
{
    check_identifier(call, "plugin");
    if (kq_attr(call, "batch") && !json_is_boolean(kq_attr(call, "batch")))
        kq_refuse_attr(call, "batch", "true or false");
    connect_tensors(call, KQ_NODE_PLUGIN);
}
