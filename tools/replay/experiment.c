#include "tools/replay/experiment.h"

#include "client/convert.h"
#include "tools/replay/gap.h"

typedef struct {
    kq_tensor tensor;
    bool is_default;
    uint64_t element; /* of a number */
} argument;

static bool take_change(const kernq_input *change, kq_dtype dtype, argument *taken, kq_error *err)
{
    if (change->kind == KERNQ_OUTPUT)
        return kq_fail(err, KQ_ERR_INVALID, "expected a number or a .npy file");
    if (change->kind == KERNQ_TENSOR) {
        *taken = (argument){kq_client_import_tensor(&change->tensor)};
        return true;
    }
    *taken = (argument){{.dtype = dtype, .data = {&taken->element, kq_dtype_size(dtype)}}};
    kq_number number = change->kind == KERNQ_REAL ? change->real : (kq_number)change->integer;
    return kq_number_store(number, dtype, &taken->element, err);
}

static bool take_changes(const kq_signature *signature, const kq_cli_inputs *changes,
                         argument *arguments, kq_error *err)
{
    for (size_t i = 0; changes && i < changes->items->len; i++) {
        const kernq_input *change = &g_array_index(changes->items, kernq_input, i);
        size_t at = 0;
        while (at < signature->input_count &&
               !g_str_equal(signature->inputs[at].name, change->name))
            at++;
        if (at == signature->input_count)
            return kq_fail(err, KQ_ERR_INVALID, "--set: %s has no input \"%s\"", signature->name,
                           change->name);
        if (!take_change(change, signature->inputs[at].dtype, &arguments[at], err))
            return kq_fail_in(err, "--set %s", change->name);
    }
    return true;
}

static argument recorded_argument(const kq_trial *trial, const kq_input *input)
{
    const kq_port *port = kq_find_port(&trial->variant->layout->inputs, input->name);
    if (port)
        return (argument){kq_port_tensor(port, trial->inputs.data)};
    return (argument){{.dtype = input->dtype, .data = input->fallback}, .is_default = true};
}

bool kq_experiment_recast(kq_trial *trial, kq_edition *edition, const kq_cli_inputs *changes,
                          kq_buffer *room, kq_error *err)
{
    const kq_signature *signature = edition->signature;
    argument arguments[KQ_MAX_PORTS];
    const kq_shape *shapes[KQ_MAX_PORTS];
    for (size_t i = 0; i < signature->input_count; i++)
        arguments[i] = recorded_argument(trial, &signature->inputs[i]);
    if (!take_changes(signature, changes, arguments, err))
        return false;

    room->size = 0;
    for (size_t i = 0; i < signature->input_count; i++) {
        const kq_input *input = &signature->inputs[i];
        const kq_tensor *tensor = &arguments[i].tensor;
        if (tensor->dtype != input->dtype)
            return kq_fail(err, KQ_ERR_INVALID, "input \"%s\": expected %s, got %s", input->name,
                           kq_dtype_name(input->dtype), kq_dtype_name(tensor->dtype));
        shapes[i] = arguments[i].is_default ? NULL : &tensor->shape;
        kq_buffer_append(room, tensor->data.data, tensor->data.size);
    }
    kq_dims dims;
    if (!kq_pipeline_bind(edition->pipeline, shapes, &dims, err))
        return false;
    trial->inputs = kq_buffer_bytes(room);
    trial->variant = kq_edition_variant(edition, &dims, err);
    return trial->variant != NULL;
}
