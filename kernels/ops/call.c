#include <inttypes.h>
#include <math.h>

#include "kernels/ops/op.h"

static void refuse_kind(kq_op_call *call, kq_dtype dtype)
{
    g_autoptr(GString) accepted = g_string_new(NULL);
    for (int other = KQ_DTYPE_COUNT - 1; other >= 0; other--)
        if (strchr(call->step->op->kinds, kq_dtype_kind((kq_dtype)other)))
            g_string_append_printf(accepted, "%s%s", accepted->len ? "|" : "",
                                   kq_dtype_name((kq_dtype)other));
    kq_build_error(call->build, "expected an input of %s, got %s", accepted->str,
                   kq_dtype_name(dtype));
}

bool kq_op_lower(kq_op_call *call)
{
    const kq_op *op = call->step->op;
    call->build->origin = call->step;
    if (op->kinds && !strchr(op->kinds, kq_dtype_kind(kq_input_at(call, 0).dtype)))
        refuse_kind(call, kq_input_at(call, 0).dtype);
    else
        op->lower(call);
    return !call->build->failed;
}

bool kq_has_input(const kq_op_call *call, size_t index)
{
    return index < call->step->input_count && call->step->inputs[index] != KQ_OMITTED;
}

kq_view kq_input_at(const kq_op_call *call, size_t index)
{
    return call->values[call->step->inputs[index]];
}

bool kq_has_output(const kq_op_call *call, size_t index)
{
    return index < call->step->output_count && call->step->outputs[index] != KQ_OMITTED;
}

/* A known number needs no work at run time. */
void kq_set_output(kq_op_call *call, size_t index, kq_view x)
{
    kq_number number;
    if (!kq_has_output(call, index))
        return;
    if (!call->step->op->is_ours && kq_known_number(call->build, x, &number) && !isnan(number))
        x = kq_expand(call->build, kq_scalar(x.dtype, number), x.shape);
    call->values[call->step->outputs[index]] = x;
}

const kq_step *kq_maker(const kq_op_call *call, int value, const char *op, size_t uses)
{
    const kq_symbol *symbol = kq_graph_value(call->build->plan->pipeline, value);
    bool matches =
        symbol->maker && symbol->uses == uses && g_str_equal(symbol->maker->op->name, op);
    return matches ? symbol->maker : NULL;
}

bool kq_expect_shape(kq_op_call *call, kq_view x, kq_shape shape)
{
    return kq_shape_equal(&x.shape, &shape) ||
           kq_refuse(call->build, "expected an input of shape %s, got %s",
                     kq_shape_text(&shape).text, kq_shape_text(&x.shape).text);
}

bool kq_expect_dtype(kq_op_call *call, kq_view x, kq_dtype dtype)
{
    return x.dtype == dtype || kq_refuse(call->build, "expected an input of %s, got %s",
                                         kq_dtype_name(dtype), kq_dtype_name(x.dtype));
}

bool kq_expect_rank(kq_op_call *call, kq_view x, int least, int most)
{
    if (x.shape.rank >= least && x.shape.rank <= most)
        return true;
    return kq_refuse(call->build, "expected an input of rank %s%d, got shape %s",
                     least == most ? "" : "at least ", least, kq_shape_text(&x.shape).text);
}

static int read_known(kq_op_call *call, size_t index, char kind, kq_number numbers[KQ_MAX_KNOWN])
{
    if (!kq_has_input(call, index))
        return 0;
    kq_view x = kq_input_at(call, index);
    int64_t count = kq_shape_count(&x.shape);
    bool is_known = kq_known_numbers(call->build, x, numbers);
    if (is_known && (!kind || kq_dtype_kind(x.dtype) == kind))
        return (int)count;
    kq_build_error(
        call->build, "\"%s\" decides a shape: expected a constant of up to %d %s, got %s%s %s",
        kq_graph_value(call->build->plan->pipeline, call->step->inputs[index])->name, KQ_MAX_KNOWN,
        kind ? "integers" : "numbers", is_known || count > KQ_MAX_KNOWN ? "" : "a variable of ",
        kq_dtype_name(x.dtype), kq_shape_text(&x.shape).text);
    return 0;
}

int kq_known_reals(kq_op_call *call, size_t index, kq_number numbers[KQ_MAX_KNOWN])
{
    return read_known(call, index, 0, numbers);
}

kq_integers kq_known_integers(kq_op_call *call, size_t index)
{
    kq_number numbers[KQ_MAX_KNOWN];
    kq_integers integers = {.count = read_known(call, index, 'i', numbers)};
    for (int i = 0; i < integers.count; i++)
        integers.at[i] = (int64_t)numbers[i];
    return integers;
}

int64_t kq_known_integer(kq_op_call *call, size_t index, int64_t fallback)
{
    kq_integers integers = kq_known_integers(call, index);
    if (kq_has_input(call, index) && integers.count != 1)
        kq_build_error(call->build, "input %zu: expected one integer, got %d", index + 1,
                       integers.count);
    return integers.count == 1 ? integers.at[0] : fallback;
}

kq_shape kq_shape_from(kq_op_call *call, const kq_integers *dims)
{
    kq_shape shape = {.rank = MIN(dims->count, KQ_MAX_RANK)};
    if (dims->count > KQ_MAX_RANK)
        kq_build_error(call->build, "expected at most %d axes, got %d", KQ_MAX_RANK, dims->count);
    memcpy(shape.dims, dims->at, shape.rank * sizeof shape.dims[0]);
    return shape;
}

int kq_axis(kq_op_call *call, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    kq_build_error(call->build, "expected an axis of a tensor of rank %d, got %" PRId64, rank,
                   axis);
    return 0;
}

unsigned kq_axes_mask(kq_op_call *call, const kq_integers *axes, int rank)
{
    unsigned mask = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = kq_axis(call, axes->at[i], rank);
        if (mask >> axis & 1)
            kq_build_error(call->build, "expected distinct axes, got %d twice", axis);
        mask |= 1U << axis;
    }
    return mask;
}

const json_t *kq_attr(const kq_op_call *call, const char *name)
{
    return json_object_get(call->step->attrs, name);
}

void kq_refuse_attr(kq_op_call *call, const char *name, const char *expected)
{
    kq_error problem;
    kq_json_mismatch(kq_attr(call, name), expected, &problem);
    kq_build_error(call->build, "attrs: %s: %s", name, problem.message);
}

int64_t kq_attr_integer(kq_op_call *call, const char *name, int64_t fallback)
{
    const json_t *value = kq_attr(call, name);
    if (value && !json_is_integer(value))
        kq_refuse_attr(call, name, "an integer");
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

bool kq_attr_flag(kq_op_call *call, const char *name, bool fallback)
{
    const json_t *value = kq_attr(call, name);
    if (json_is_boolean(value))
        return json_is_true(value);
    int64_t number = kq_attr_integer(call, name, fallback);
    if (number != 0 && number != 1)
        kq_refuse_attr(call, name, "0 or 1");
    return number != 0;
}

double kq_attr_number(kq_op_call *call, const char *name, double fallback)
{
    const json_t *value = kq_attr(call, name);
    if (value && !json_is_number(value))
        kq_refuse_attr(call, name, "a number");
    return json_is_number(value) ? json_number_value(value) : fallback;
}

kq_integers kq_attr_integers(kq_op_call *call, const char *name)
{
    const json_t *list = kq_attr(call, name);
    kq_integers integers = {0};
    if (!json_is_array(list) || json_array_size(list) > KQ_MAX_KNOWN) {
        kq_refuse_attr(call, name, "a list of integers");
        return integers;
    }
    kq_error problem;
    integers.count = (int)json_array_size(list);
    for (int i = 0; i < integers.count; i++)
        if (!kq_expression_value(json_array_get(list, i), &call->build->scope, &integers.at[i],
                                 &problem))
            kq_build_error(call->build, "attrs: %s: %s", name, problem.message);
    return integers;
}

kq_dtype kq_attr_dtype(kq_op_call *call, const char *name, kq_dtype fallback)
{
    const json_t *value = kq_attr(call, name);
    kq_error problem;
    if (value && !kq_dtype_parse(kq_text(json_string_value(value)), &fallback, &problem))
        kq_refuse_attr(call, name, "a dtype's name, such as \"float32\"");
    return fallback;
}

int kq_attr_choice(kq_op_call *call, const char *name, const char *const *choices)
{
    const json_t *value = kq_attr(call, name);
    for (int i = 0; choices[i]; i++)
        if (!value || g_strcmp0(json_string_value(value), choices[i]) == 0)
            return i;
    g_autofree char *expected = g_strjoinv(" or ", (char **)choices);
    kq_refuse_attr(call, name, expected);
    return 0;
}
