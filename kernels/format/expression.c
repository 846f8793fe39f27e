#include "kernels/format/expression.h"

#include <glib.h>

enum {
    MAX_EXPRESSION_BYTES = 256
};

typedef struct {
    const char *next;
    const kq_scope *scope;
    const char *problem; /* the first one */
} reader;

int kq_scope_find(const kq_scope *scope, kq_bytes name)
{
    for (size_t i = 0; i < scope->count; i++)
        if (kq_bytes_is(name, scope->names[i]))
            return (int)i;
    return -1;
}

static int64_t give_up(reader *in, const char *problem)
{
    in->problem = in->problem ? in->problem : problem;
    return 0;
}

/* Consumes and returns the next character if it is one of `symbols`. */
static char take(reader *in, const char *symbols)
{
    while (*in->next == ' ')
        in->next++;
    return *in->next && strchr(symbols, *in->next) ? *in->next++ : '\0';
}

static int64_t combine(reader *in, char symbol, int64_t left, int64_t right)
{
    int64_t result = 0;
    if (symbol == '/' || symbol == '%') {
        if (right <= 0)
            return give_up(in, "a divisor must be positive");
        bool below = left % right < 0;
        return symbol == '/' ? left / right - below : left % right + below * right;
    }
    bool overflows = symbol == '+'   ? __builtin_add_overflow(left, right, &result)
                     : symbol == '-' ? __builtin_sub_overflow(left, right, &result)
                                     : __builtin_mul_overflow(left, right, &result);
    return overflows ? give_up(in, "the value overflows") : result;
}

static int64_t read_sum(reader *in);

static int64_t read_factor(reader *in)
{
    if (take(in, "-"))
        return combine(in, '-', 0, read_factor(in));
    if (take(in, "(")) {
        int64_t inner = read_sum(in);
        return take(in, ")") ? inner : give_up(in, "a \")\" is missing");
    }
    const char *start = in->next;
    int64_t number = 0;
    for (; g_ascii_isdigit(*in->next); in->next++)
        number = combine(in, '+', combine(in, '*', number, 10), *in->next - '0');
    if (in->next > start)
        return number;
    while (g_ascii_isalnum(*in->next) || *in->next == '_')
        in->next++;
    int dim = kq_scope_find(in->scope, (kq_bytes){start, in->next - start});
    if (dim < 0)
        return give_up(in, "expected a number or a name declared in \"dims\"");
    return in->scope->dims.values[dim];
}

static int64_t read_product(reader *in)
{
    int64_t product = read_factor(in);
    for (char symbol; (symbol = take(in, "*/%"));)
        product = combine(in, symbol, product, read_factor(in));
    return product;
}

static int64_t read_sum(reader *in)
{
    int64_t sum = read_product(in);
    for (char symbol; (symbol = take(in, "+-"));)
        sum = combine(in, symbol, sum, read_product(in));
    return sum;
}

bool kq_expression_value(const json_t *value, const kq_scope *scope, int64_t *result, kq_error *err)
{
    *result = json_integer_value(value);
    if (json_is_integer(value))
        return true;
    if (!json_is_string(value) || json_string_length(value) > MAX_EXPRESSION_BYTES)
        return kq_json_expected(value, "an integer or an expression of up to 256 bytes", err);
    reader in = {.next = json_string_value(value), .scope = scope};
    *result = read_sum(&in);
    if (*in.next)
        give_up(&in, "expected one of + - * / %");
    return !in.problem ||
           kq_fail(err, KQ_ERR_INVALID, "in \"%s\": %s", json_string_value(value), in.problem);
}

bool kq_shape_check(const kq_shape *shape, kq_error *err)
{
    kq_shape filled = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return kq_fail(err, KQ_ERR_INVALID, "expected no negative dimension, got %s",
                           kq_shape_text(shape).text);
        filled.dims[axis] = MAX(shape->dims[axis], 1);
    }
    int64_t count = kq_shape_count(&filled);
    if (count < 0 || count > KQ_MAX_ELEMENTS)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "expected a tensor of at most %d elements, got %s",
                       KQ_MAX_ELEMENTS, kq_shape_text(shape).text);
    return true;
}

bool kq_expression_shape(const json_t *list, const kq_scope *scope, kq_shape *shape, kq_error *err)
{
    if (!json_is_array(list) || json_array_size(list) > KQ_MAX_RANK)
        return kq_json_expected(list, "a list of at most 8 dimensions", err);
    *shape = (kq_shape){.rank = (int)json_array_size(list)};
    for (int axis = 0; axis < shape->rank; axis++)
        if (!kq_expression_value(json_array_get(list, axis), scope, &shape->dims[axis], err))
            return false;
    return kq_shape_check(shape, err);
}

bool kq_expression_type(const json_t *object, const kq_scope *scope, kq_dtype *dtype,
                        kq_shape *shape, kq_error *err)
{
    if (!kq_json_dtype(object, dtype, err))
        return false;
    return kq_expression_shape(json_object_get(object, "shape"), scope, shape, err) ||
           kq_fail_in(err, "shape");
}
