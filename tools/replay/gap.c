#include "tools/replay/gap.h"

#include <glib.h>
#include <math.h>

static const char *element_at(const kq_tensor *tensor, size_t index)
{
    return (const char *)tensor->data.data + index * kq_dtype_size(tensor->dtype);
}

static kq_number distance(kq_number expected, kq_number actual)
{
    if (expected == actual || (isnan(expected) && isnan(actual)))
        return 0;
    return isfinite(expected) && isfinite(actual) ? fabsl(actual - expected) : INFINITY;
}

static bool is_tolerated(kq_number error, kq_number expected, const kq_tolerance *tolerance)
{
    if (!tolerance || isinf(error))
        return false;
    return error == 0 || error <= tolerance->absolute + tolerance->relative * fabsl(expected);
}

static void add_element(kq_gap *gap, const char *name, size_t index, kq_number expected,
                        kq_number actual, const kq_tolerance *tolerance)
{
    kq_number error = distance(expected, actual);
    kq_number relative_error = error == 0 || isinf(error) ? error : error / fabsl(expected);
    gap->changed++;
    gap->largest_error = MAX(gap->largest_error, (double)error);
    gap->largest_relative_error = MAX(gap->largest_relative_error, (double)relative_error);
    if (is_tolerated(error, expected, tolerance) || gap->exceeding++ > 0)
        return;
    gap->name = name;
    gap->element = index;
    gap->expected = expected;
    gap->actual = actual;
}

static void add_misshapen(kq_gap *gap, const char *name, size_t count)
{
    if (gap->exceeding == 0) {
        gap->name = name;
        gap->is_misshapen = true;
    }
    gap->changed += count;
    gap->exceeding += count;
    gap->largest_error = INFINITY;
    gap->largest_relative_error = INFINITY;
}

void kq_gap_add(kq_gap *gap, const char *name, const kq_tensor *expected, const kq_tensor *actual,
                const kq_tolerance *tolerance)
{
    size_t count = kq_shape_count(&expected->shape);
    if (!actual || !kq_shape_equal(&expected->shape, &actual->shape)) {
        add_misshapen(gap, name, MAX(count, 1));
        return;
    }
    bool is_same_dtype = expected->dtype == actual->dtype;
    if (is_same_dtype && kq_bytes_equal(expected->data, actual->data))
        return;
    for (size_t i = 0; i < count; i++) {
        const char *was = element_at(expected, i);
        const char *is = element_at(actual, i);
        if (!is_same_dtype || memcmp(was, is, kq_dtype_size(actual->dtype)) != 0)
            add_element(gap, name, i, kq_number_load(expected->dtype, was),
                        kq_number_load(actual->dtype, is), tolerance);
    }
}

const kq_port *kq_find_port(const kq_ports *ports, const char *name)
{
    for (size_t i = 0; i < ports->count; i++)
        if (g_str_equal(ports->ports[i].name, name))
            return &ports->ports[i];
    return NULL;
}

kq_gap kq_gap_between(const kq_ports *expected_ports, const void *expected,
                      const kq_ports *actual_ports, const void *actual,
                      const kq_tolerance *tolerance)
{
    kq_gap gap = {0};
    for (size_t i = 0; i < expected_ports->count; i++) {
        const kq_port *port = &expected_ports->ports[i];
        const kq_port *twin = kq_find_port(actual_ports, port->name);
        kq_tensor was = kq_port_tensor(port, expected);
        kq_tensor is = twin ? kq_port_tensor(twin, actual) : was;
        kq_gap_add(&gap, port->name, &was, twin ? &is : NULL, tolerance);
    }
    return gap;
}

char *kq_gap_describe(const kq_gap *gap)
{
    if (gap->is_misshapen)
        return g_strdup_printf("%s is gone or has another shape", gap->name);
    return g_strdup_printf("element %zu of %s was %.9Lg, and is now %.9Lg (off by %.3Lg)",
                           gap->element, gap->name, gap->expected, gap->actual,
                           distance(gap->expected, gap->actual));
}

kq_census kq_census_of(const kq_tensor *tensor)
{
    kq_census census = {.min = INFINITY, .max = -INFINITY};
    kq_number sum = 0;
    size_t count = kq_shape_count(&tensor->shape);
    for (size_t i = 0; i < count; i++) {
        kq_number number = kq_number_load(tensor->dtype, element_at(tensor, i));
        census.nan_count += isnan(number) != 0;
        census.inf_count += isinf(number) != 0;
        if (!isfinite(number))
            continue;
        census.finite_count++;
        census.min = MIN(census.min, number);
        census.max = MAX(census.max, number);
        sum += number;
    }
    census.mean = census.finite_count ? sum / census.finite_count : 0;
    return census;
}

/* A float is not finite if all bits of its exponent are set. They lie in its last two bytes. */
static bool is_finite(const kq_port *port, const char *packed)
{
    static const uint16_t exponents[KQ_DTYPE_COUNT] = {[KQ_FLOAT16] = 0x7c00,
                                                       [KQ_BFLOAT16] = 0x7f80,
                                                       [KQ_FLOAT32] = 0x7f80,
                                                       [KQ_FLOAT64] = 0x7ff0};
    uint16_t exponent = exponents[port->dtype];
    size_t element_bytes = kq_dtype_size(port->dtype);
    for (size_t end = element_bytes; exponent && end <= port->size; end += element_bytes) {
        uint16_t top;
        memcpy(&top, packed + port->offset + end - sizeof top, sizeof top);
        if ((top & exponent) == exponent)
            return false;
    }
    return true;
}

const kq_port *kq_find_not_finite(const kq_ports *ports, const void *packed)
{
    for (size_t i = 0; i < ports->count; i++)
        if (!is_finite(&ports->ports[i], packed))
            return &ports->ports[i];
    return NULL;
}
